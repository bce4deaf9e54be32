"""Determinants and their gradient on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.linalg.det.cuda.gradient_tiling import tile_gradient
from dynops.ops.linalg.det.cuda.tiling import CHOICES, tile

LOGDET = SLOGDET = DET = Implementation(tile, choices=CHOICES)
LOGDET_GRADIENT = Implementation(tile_gradient)
