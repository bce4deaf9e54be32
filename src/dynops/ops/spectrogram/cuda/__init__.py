"""Spectrograms and log-mel features on a GPU."""

from dynops.core.operator import Implementation
from dynops.ops.fourier.cuda.schedule import CHOICES
from dynops.ops.spectrogram.cuda.tiling import tile

SPECTROGRAM = LOG_MEL = FBANK = MFCC = Implementation(tile, choices=CHOICES)
