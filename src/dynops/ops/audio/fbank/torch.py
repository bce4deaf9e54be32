"""`fbank` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.fbank import op
from dynops.ops.audio.features.gradient.torch import derivative_of

FBANK = derivative_of(op.FBANK, op.FBANK_GRADIENT)
