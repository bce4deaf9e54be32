"""The convolution of signals with kernels."""
