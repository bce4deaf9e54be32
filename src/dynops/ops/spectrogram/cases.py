"""Sample calls that reach each path, and calls that must be refused."""

from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec


def _case(shape: tuple[int, ...], dtype: str = "float32", *more: Any, **attributes: Any) -> Case:
    return Case((Spec(shape, dtype), *more), attributes)


def _mel(
    shape: tuple[int, ...] = (999,), dtype: str = "float32", *more: Any, **attributes: Any
) -> Case:
    return _case(shape, dtype, *more, **{"sample_rate": 16_000} | attributes)


SPECTROGRAM_CASES = (
    _case((2, 6000), "float32", "hann", n_fft=400, hop_length=160),  # from the lanes
    _case((2, 9000), "float32", "hann", n_fft=2048, power=1.0),  # by rows
    _case((3, 700), "float16", n_fft=20, onesided=False, power=0.6),
    _case((2, 1500), "float64", n_fft=74, normalized=True),
)
SPECTROGRAM_REFUSALS = (
    Refusal(_case((99,), n_fft=8, power=0), InvalidValueError, "power=0.0 must be"),
    Refusal(_case((3,), n_fft=8), InvalidValueError, "at least 5"),
)

LOG_MEL_CASES = (
    _mel((3, 7000), preset="whisper"),
    _mel((2, 12_000), n_fft=2048, n_mels=50, mel_scale="htk", log="db", dynamic_range=20),
    _mel((2, 900), "float64", None, None, Spec((7, 38), "float32"), n_fft=74, log="none"),
)
LOG_MEL_REFUSALS = (
    Refusal(_case((999,)), MissingArgumentError, "sample_rate is required"),
    Refusal(_mel(dtype="complex64"), InvalidTypeError, "x has dtype complex64"),
    Refusal(_mel(preset="whisper", sample_rate=44_100), InvalidValueError, "Resample"),
    Refusal(_mel(preset="whisper", n_mels=64), InvalidValueError, "80 or 128"),
    Refusal(_mel(preset="whisper", n_fft=512), InvalidValueError, "fixes n_fft"),
    Refusal(_mel(f_max=8001), InvalidValueError, "half the sample rate"),
    Refusal(_mel(floor=-1), InvalidValueError, "0 or more"),
    Refusal(
        _mel((999,), "float32", None, None, Spec((201, 9), "f4")), InvalidValueError, "filters.T"
    ),
    Refusal(
        _mel((999,), "float32", None, None, Spec((9, 201), "f4"), n_mels=9),
        InvalidValueError,
        "your own",
    ),
)

SPECTROGRAM_WORKLOADS = (_case((16, 160_000), "float32", "hann", n_fft=400, hop_length=160),)
LOG_MEL_WORKLOADS = (_mel((4, 480_000), preset="whisper"),)
