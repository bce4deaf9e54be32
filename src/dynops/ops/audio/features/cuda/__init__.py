"""Spectrograms and log-mel features on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.features.cuda.tiling import tile
from dynops.ops.fourier.cuda.schedule import CHOICES

FEATURES = Implementation(tile, choices=CHOICES)
