"""The features of a signal that comes in chunks."""

from dataclasses import replace

from dynops.core.errors import InvalidValueError
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.chunking import ENDLESS, check_call
from dynops.ops.audio.framing.streaming import FrameStream

WAYS_OUT = {
    "whisper": "Pass hop_length=160 and log='log10' in its place, and clamp the frames yourself.",
    "librosa": "Pass dynamic_range=math.inf.",
    "nemo": "Pass norm_vars=False, as NeMo's streaming models do.",
}


class FeatureStream(FrameStream):
    """The base of the streams of features. It refuses options that need a whole clip."""

    def __init__(
        self, sample_rate: float | None = None, *, dtype: object = "float32", **options: object
    ) -> None:
        name = type(self).__name__
        for key in ("lengths", "pad_value"):
            if options.get(key) is not None:
                raise InvalidValueError(
                    f"{name}: {key} is for a batch of whole clips. Leave it out."
                )
        keywords = {"sample_rate": sample_rate, **options}
        call, inputs = check_call(self._operator, name, ENDLESS, keywords)
        f, preset = resolve(call), options.get("preset")
        if option := f.whole_clip_option:
            way_out = "Leave it out."
            if option not in call.given:
                option, way_out = f"the {option} of preset={preset!r}", WAYS_OUT[str(preset)]
            raise InvalidValueError(f"{name}: {option} needs the whole clip. {way_out}")
        self._open(replace(f.stft, operator=name), call, inputs, dtype)
