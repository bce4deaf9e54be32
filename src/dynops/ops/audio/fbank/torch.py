"""`fbank` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.torch import FEATURES as FBANK  # noqa: F401
