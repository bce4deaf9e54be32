"""The matrix product on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.matmul.cuda.tiling import tile

MATMUL = Implementation(tile)
