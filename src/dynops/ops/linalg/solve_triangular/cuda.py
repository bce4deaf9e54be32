"""`solve_triangular` on a GPU."""

from dynops.ops.linalg.substitution.cuda import SOLVE_TRIANGULAR as SOLVE_TRIANGULAR
