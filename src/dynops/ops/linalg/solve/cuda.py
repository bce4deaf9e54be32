"""`solve` on a GPU."""

from dynops.ops.linalg.substitution.cuda import SOLVE as SOLVE
