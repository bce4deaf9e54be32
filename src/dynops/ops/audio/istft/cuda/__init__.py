"""The inverse STFT on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.istft.cuda.tiling import tile
from dynops.ops.fourier.cuda.schedule import CHOICES

ISTFT = Implementation(tile, choices=CHOICES)
STFT_ADJOINT = Implementation(tile)
