"""The inverse STFT on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.istft.cuda.tiling import tile

ISTFT = Implementation(tile)
