"""Linear systems on a GPU."""

from functools import partial

from dynops.core.operator import Implementation
from dynops.ops.linalg.solve.cuda.gradient_tiling import tile_gradient
from dynops.ops.linalg.solve.cuda.tiling import tile

INV, SOLVE, SOLVE_TRIANGULAR = (
    Implementation(partial(tile, name)) for name in ("inv", "solve", "solve_triangular")
)
LOGDET_GRADIENT = Implementation(tile_gradient)
