"""The inverse STFT on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.istft.cpu.launches import kernels
from dynops.ops.audio.istft.cpu.tiling import tile

ISTFT = STFT_ADJOINT = Implementation(tile, kernels)
