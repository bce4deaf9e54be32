"""`solve_triangular` under PyTorch."""

from dynops.ops.linalg.substitution.torch import SOLVE_TRIANGULAR as SOLVE_TRIANGULAR
