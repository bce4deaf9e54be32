"""`mfcc` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.gradient.torch import derivative_of
from dynops.ops.audio.mfcc import op

MFCC = derivative_of(op.MFCC, op.MFCC_GRADIENT)
