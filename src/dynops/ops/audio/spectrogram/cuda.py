"""`spectrogram` on a GPU, as for the other feature operators."""

from dynops.ops.audio.features.cuda import FEATURES as SPECTROGRAM  # noqa: F401
