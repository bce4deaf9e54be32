"""Kaldi's filterbank features of a signal that comes in chunks."""

from dynops.ops.audio.fbank.op import FBANK
from dynops.ops.audio.features.streaming import FeatureStream


class StreamingFbank(FeatureStream):
    """Kaldi's filterbank features of a signal that comes in chunks, with frames before mels.

    It works as `StreamingStft` does, and takes the arguments of `fbank` and `dtype`.
    """

    _operator, _is_by_frame = FBANK, True
