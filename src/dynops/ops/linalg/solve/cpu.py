"""`solve` on a CPU."""

from dynops.ops.linalg.substitution.cpu import SOLVE as SOLVE
