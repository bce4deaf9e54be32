"""The log-mel features of a signal that comes in chunks."""

from dynops.ops.audio.features.streaming import FeatureStream
from dynops.ops.audio.log_mel.op import LOG_MEL


class StreamingLogMel(FeatureStream):
    """Log-mel features of a signal that comes in chunks.

    It works as `StreamingStft` does, and takes the arguments of `log_mel` and `dtype`.
    """

    _operator = LOG_MEL
