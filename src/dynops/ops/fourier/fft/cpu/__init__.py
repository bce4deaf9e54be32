"""The transforms on a CPU: the FFT core's stages, with any that a call's arrays need around them.

An inverse is the forward transform of the conjugate, conjugated again as it is scaled.
"""

from dynops.core.operator import Implementation
from dynops.ops.fourier.fft.cpu.launches import kernels
from dynops.ops.fourier.fft.cpu.tiling import tile

FFT = IFFT = RFFT = IRFFT = Implementation(tile, kernels)
