"""`log_mel` on a CPU, as for the other feature operators."""

from dynops.ops.audio.features.cpu import FEATURES as LOG_MEL  # noqa: F401
