"""Determinants on a GPU."""

from functools import partial

from dynops.core.operator import Implementation
from dynops.ops.linalg.logdet.cuda.tiling import CHOICES, RESULTS, tile

LOGDET, SLOGDET, DET = (Implementation(partial(tile, name), choices=CHOICES) for name in RESULTS)
