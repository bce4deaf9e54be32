"""Determinants on a CPU: a file for each strategy."""

from functools import partial

from dynops.core.operator import Implementation
from dynops.ops.linalg.logdet.cpu.determinant import OPERATORS
from dynops.ops.linalg.logdet.cpu.launches import kernels
from dynops.ops.linalg.logdet.cpu.tiling import tile

LOGDET, SLOGDET, DET = (Implementation(partial(tile, name), kernels) for name in OPERATORS)
