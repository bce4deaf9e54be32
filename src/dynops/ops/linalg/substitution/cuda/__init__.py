"""Linear systems on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.substitution.cuda.tiling import tile

INV = SOLVE = SOLVE_TRIANGULAR = LOGDET_GRADIENT = Implementation(tile)
