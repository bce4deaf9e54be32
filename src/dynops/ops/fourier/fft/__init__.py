"""The discrete Fourier transforms, as in `numpy.fft`."""
