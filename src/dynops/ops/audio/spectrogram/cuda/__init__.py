"""Spectrograms and log-mel features on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.spectrogram.cuda.tiling import tile
from dynops.ops.fourier.cuda.schedule import CHOICES

SPECTROGRAM = LOG_MEL = FBANK = MFCC = Implementation(tile, choices=CHOICES)
