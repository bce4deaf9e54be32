"""Log-determinants on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.logdet.cuda.tiling import CHOICES, tile, tile_gradient

LOGDET = SLOGDET = Implementation(tile, choices=CHOICES)
LOGDET_GRADIENT = Implementation(tile_gradient)
