"""The STFT on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.stft.cpu.launches import kernels
from dynops.ops.audio.stft.cpu.tiling import tile

STFT = Implementation(tile, kernels)
