"""The Cholesky factor on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.cholesky.cuda.tiling import tile

CHOLESKY = Implementation(tile)
