"""Spectrograms and log-mel features on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.spectrogram.cpu.launches import kernels
from dynops.ops.spectrogram.cpu.tiling import tile

SPECTROGRAM = LOG_MEL = FBANK = MFCC = Implementation(tile, kernels)
