"""The short-time Fourier transform."""
