"""Spectrograms and log-mel features on a CPU."""

from dynops.core.operator import Implementation
from dynops.ops.audio.spectrogram.cpu.launches import kernels
from dynops.ops.audio.spectrogram.cpu.tiling import tile

SPECTROGRAM = LOG_MEL = FBANK = MFCC = Implementation(tile, kernels)
