"""Kaldi's filterbank features of a signal that comes in chunks."""

from dynops.ops.audio.fbank.op import FBANK
from dynops.ops.audio.features.streaming import FeatureStream


class StreamingFbank(FeatureStream):
    """As `StreamingStft`, with the arguments of `fbank` and `dtype`. Frames come before mels."""

    _operator, _is_by_frame = FBANK, True
