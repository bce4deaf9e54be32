"""The FFT on a CPU."""
