"""Linear systems on a CPU."""

from functools import partial

from dynops.core.operator import Implementation
from dynops.ops.linalg.solve.cpu.launches import kernels
from dynops.ops.linalg.solve.cpu.tiling import tile

INV, SOLVE, SOLVE_TRIANGULAR, LOGDET_GRADIENT = (
    Implementation(partial(tile, name), kernels)
    for name in ("inv", "solve", "solve_triangular", "logdet_gradient")
)
