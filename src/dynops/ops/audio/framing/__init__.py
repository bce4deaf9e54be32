"""What all audio operators share: windows, padding, frames and their FFT."""
