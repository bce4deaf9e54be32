"""Log-determinants on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.logdet.cuda.tiling import tile

LOGDET = SLOGDET = Implementation(tile)
