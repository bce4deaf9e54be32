"""`mfcc` on a CPU, as for the other feature operators."""

from dynops.ops.audio.features.cpu import FEATURES as MFCC  # noqa: F401
