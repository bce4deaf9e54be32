"""`solve` under PyTorch."""

from dynops.ops.linalg.substitution.torch import SOLVE as SOLVE
