"""`log_mel` under PyTorch, as for the other feature operators."""

from dynops.ops.audio.features.gradient.torch import derivative_of
from dynops.ops.audio.log_mel import op

LOG_MEL = derivative_of(op.LOG_MEL, op.LOG_MEL_GRADIENT)
