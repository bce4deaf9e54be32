"""The inverse STFT: the forward FFT on conjugated spectra, then window and overlap-add."""
