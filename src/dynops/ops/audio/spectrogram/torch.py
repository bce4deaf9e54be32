"""`spectrogram` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.gradient.torch import derivative_of
from dynops.ops.audio.spectrogram import op

SPECTROGRAM = derivative_of(op.SPECTROGRAM, op.SPECTROGRAM_GRADIENT)
