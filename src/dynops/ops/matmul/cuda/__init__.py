"""The matrix product on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.matmul.cuda.tiling import CHOICES, tile

MATMUL = Implementation(tile, choices=CHOICES)
