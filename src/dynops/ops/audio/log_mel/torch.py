"""`log_mel` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.torch import FEATURES as LOG_MEL  # noqa: F401
