"""The STFT on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.stft.cpu.launches import kernels
from dynops.ops.stft.cpu.tiling import tile

STFT = Implementation(tile, kernels)
