"""Linear systems on a CPU: an LU, then substitution while its factors are still in the cache."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.substitution.cpu.launches import kernels
from dynops.ops.linalg.substitution.cpu.tiling import tile

INV = SOLVE = LOGDET_GRADIENT = Implementation(tile, kernels)
