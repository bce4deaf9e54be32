"""The STFT on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.fourier.cuda.schedule import CHOICES
from dynops.ops.stft.cuda.tiling import tile

STFT = Implementation(tile, choices=CHOICES)
