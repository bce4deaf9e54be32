"""The STFT on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.stft.cuda.tiling import tile

STFT = Implementation(tile)
