"""Determinants and their gradient on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.det.cuda.tiling import CHOICES, tile
from dynops.ops.linalg.substitution.cuda import LOGDET_GRADIENT as LOGDET_GRADIENT

LOGDET = SLOGDET = DET = Implementation(tile, choices=CHOICES)
