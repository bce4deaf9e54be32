"""`log_mel` on a GPU, as for the other feature operators."""

from dynops.ops.audio.features.cuda import FEATURES as LOG_MEL  # noqa: F401
