"""The STFT on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.stft.cuda.tiling import tile
from dynops.ops.fourier.cuda.schedule import CHOICES

STFT = Implementation(tile, choices=CHOICES)
