"""`mfcc` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.torch import FEATURES as MFCC  # noqa: F401
