"""Spectrograms and log-mel features."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.dtypes import REALS
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal, Samples
from dynops.core.prototype import NUMBER_OR_NAME, POSITIVE, Attribute, Operand, Rule
from dynops.core.spec import Spec
from dynops.ops.audio.spectrogram.features import LOG_FACTORS
from dynops.ops.audio.spectrogram.filters import (
    MEL_FILTERS,
    N_MELS,
    RATE,
    FMax,
    FMin,
    MelDesign,
    MelNorm,
    MelScale,
    fitting_n_fft,
)
from dynops.ops.audio.spectrogram.kaldi import AMOUNT, Amount, Off, On
from dynops.ops.audio.spectrogram.presets import PRESETS, no_dynamic_range, unless_preset
from dynops.ops.audio.spectrogram.reference import record_of
from dynops.ops.audio.stft import windows
from dynops.ops.audio.stft.op import (
    N_FFT,
    PAD_MODE,
    SIGNAL,
    WINDOW,
    Hop,
    Lengths,
    Window,
    WinLength,
)
from dynops.ops.audio.stft.settings import SILENCE
from dynops.ops.fourier.radices import MAX_LENGTH
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike, is_compiling

NO_WINDOW = unless_preset("For no window, pass window='boxcar'.")
NO_POWER = unless_preset("For magnitudes, pass power=1; for complex spectra, call stft.")
NO_LOG = unless_preset("For no logarithm, pass log='none'.")
DEFAULT_N_FFT, DEFAULT_N_MELS = 400, 80
IMMUTABLE = {int, float, str, type(None)}


def default_n_fft(rate: object, n_mels: object, f_min: object, f_max: object, scale: object) -> int:
    """The `n_fft` that a call will get, from arguments that have not been checked yet."""
    values = rate or 0, DEFAULT_N_FFT, n_mels or DEFAULT_N_MELS, f_min, f_max, scale, False
    try:
        checked = [*map(MEL_FILTERS.check_attribute, MEL_FILTERS.attributes, values)]
        return fitting_n_fft("", MelDesign.checked("", *checked))  # type: ignore[arg-type]
    except Error:
        return 1  # the call's own checks then report the fault, under the operator's name


_cached_n_fft = functools.lru_cache(64, typed=True)(default_n_fft)


def _spelled(window: object, arguments: Mapping[str, object]) -> object:
    """A callable needs the frame's length, which may be a default."""
    if not callable(window) or arguments["win_length"] or arguments["n_fft"]:
        return windows.spelled(window, arguments)
    if arguments["preset"] or arguments["filters"] is not None:
        n_fft = PRESETS["log_mel"].get(str(arguments["preset"]), {}).get("n_fft", DEFAULT_N_FFT)
    else:
        band = arguments["f_min"], arguments["f_max"], arguments["mel_scale"]
        design = arguments["sample_rate"], arguments["n_mels"], *band
        if is_compiling():
            from dynops.ops.audio.spectrogram.torch import constant_n_fft

            n_fft = constant_n_fft(*design)
        else:
            is_immutable = IMMUTABLE.issuperset(map(type, design))
            n_fft = (_cached_n_fft if is_immutable else default_n_fft)(*design)
    return windows.spelled(window, {"n_fft": n_fft})


def _has_log(attributes: Mapping[str, object]) -> bool:
    return attributes["log"] != "none"


# The signatures leave each default as None, so that a preset can tell what the caller has set.
MelFft = Annotated[int | None, replace(N_FFT, default=DEFAULT_N_FFT)]
MelWindow = Annotated[Window, replace(WINDOW, dtypes=REALS, for_none=NO_WINDOW, spelling=_spelled)]
PadMode = Annotated[str | None, replace(PAD_MODE, default="reflect")]
Power = Annotated[float | None, Attribute(default=2.0, rule=POSITIVE, for_none=NO_POWER)]
NMels = Annotated[int | None, replace(N_MELS, default=DEFAULT_N_MELS)]
Filters = Annotated[ArrayLike | None, Operand(REALS, min_rank=2, max_rank=2)]
Log = Annotated[str | None, Attribute(default="ln", choices=(*LOG_FACTORS,), for_none=NO_LOG)]
Floor = Annotated[
    float | None, replace(AMOUNT, default=1e-10, known_as=("amin",), is_used=_has_log)
]
Offset = Annotated[float | None, replace(AMOUNT, is_used=_has_log)]
RANGE = Attribute(rule=Rule(lambda value: value >= 0, "0 or more"), known_as=("top_db",))
DynamicRange = Annotated[float | None, replace(RANGE, for_none=no_dynamic_range("log_mel"))]
Padding = Annotated[int | None, Attribute(minimum=0, maximum=MAX_LENGTH)]
NormMeans = Annotated[bool | None, Attribute(known_as=("subtract_mean", "normalize_means"))]
NormVars = Annotated[bool | None, Attribute(default=False, known_as=("normalize_vars",))]
Ddof = Annotated[
    int | None,
    Attribute(default=0, minimum=0, maximum=1, is_used=lambda given: bool(given["norm_vars"])),
]
PadValue = Annotated[
    float | str | None,
    Attribute(type=NUMBER_OR_NAME, default=0.0, choices=(SILENCE,), known_as=("padding_value",)),
]


@one_call
def spectrogram(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    n_fft: Annotated[int, N_FFT],
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: Window = None,
    center: bool = True,
    pad_mode: Annotated[str, PAD_MODE] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    *,
    power: Annotated[float, Attribute(rule=POSITIVE, for_none=NO_POWER)] = 2.0,
    align_to_window: bool | None = None,
    lengths: Lengths = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`abs(stft(x, ...)) ** power`, without the complex spectra ever reaching memory.

    The other arguments are those of `stft`. The result has shape (..., bins, frames), in float32,
    or in float64 for a float64 or complex128 signal.
    """


@one_call
def log_mel(
    x: Annotated[ArrayT | NumpyLike, replace(SIGNAL, dtypes=REALS)],
    sample_rate: Annotated[float, RATE],
    *,
    preset: Annotated[str | None, Attribute(choices=(*PRESETS["log_mel"],))] = None,
    n_fft: MelFft = None,
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: MelWindow = None,
    lengths: Lengths = None,
    center: On = None,
    pad_mode: PadMode = None,
    normalized: Off = None,
    power: Power = None,
    n_mels: NMels = None,
    f_min: FMin = None,
    f_max: FMax = None,
    mel_scale: MelScale = None,
    mel_norm: MelNorm = None,
    filters: Filters = None,
    log: Log = None,
    floor: Floor = None,
    offset: Offset = None,
    dynamic_range: DynamicRange = None,
    padding: Padding = None,
    epsilon: Amount = None,
    norm_means: NormMeans = None,
    norm_vars: NormVars = None,
    ddof: Ddof = None,
    pad_value: PadValue = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`log(max(filters @ spectrogram(x) + offset, floor))`, in one pass over the signal.

    Args:
        x: Real signals of shape (..., time), or `Clips`.
        sample_rate: In Hz.
        preset: "whisper" gives that model's features, for 16000 Hz and 80 or 128 `n_mels`:
            `samples // 160` frames, clamped and rescaled for each clip. It fixes the rest.
            "librosa", "torchaudio" and "hifigan" give that library's defaults, and its meaning
            to each argument that it shares: torchaudio's `normalized` is by the window's energy.
        n_fft, hop_length, win_length, window, center, pad_mode, normalized, power, lengths: As
            for `spectrogram`, except that `window` defaults to "hann" and `n_fft` to 400. If that
            would leave a filter empty, it is the first power of two that does not, unless there
            is a preset, `filters`, `win_length` or a window array.
        n_mels: How many filters. Default 80.
        f_min, f_max: The band that they cover. Default: from 0 to half the sample rate.
        mel_scale: "slaney" (the default), "htk", or "kaldi" for triangles that are such in mels.
        mel_norm: Give every filter the same area (the default), not the same height.
        filters: Your own, of shape (mels, n_fft // 2 + 1), in place of those five.
        log: "ln" (the default), "log10", "db" (10 log10), or "none" for the filters' own output.
        floor, offset: Keep the logarithm finite. Defaults 1e-10 and 0.
        dynamic_range: Raise each clip's results to within this of its greatest.
        padding: Pad each end by so many samples, whatever `center` says.
        epsilon: With `power=1`, it is added under the root of each magnitude.
        norm_means, norm_vars, ddof: Give each row of a clip a mean of 0, and a variance of 1 by
            the divisor `frames - ddof`. `norm_vars` implies `norm_means`, unless that is False.
        pad_value: What fills the frames past one of the `lengths`. Default 0. With "silence", zeros
            follow each clip up to the length of `x`, and the features are those of that signal.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., mels, frames): a tensor if `x` is one, else a NumPy array.
    """


def _case(
    shape: tuple[int, ...], dtype: str = "float32", *more: Spec | str | None, **attributes: object
) -> Case:
    return Case((Spec(shape, dtype), *more), attributes)


def mel_case(
    shape: tuple[int, ...] = (999,),
    dtype: str = "float32",
    *more: Spec | str | None,
    **attributes: object,
) -> Case:
    return _case(shape, dtype, *more, **{"sample_rate": 16_000} | attributes)


def spectrogram_samples() -> Samples:
    cases = (
        _case((2, 6000), "float32", "hann", n_fft=400, hop_length=160),  # from the lanes
        _case((2, 9000), "float32", "hann", n_fft=2048, power=1.0),  # by rows
        _case((3, 700), "float16", n_fft=20, onesided=False, power=0.6),
        _case((2, 1500), "float64", n_fft=74, normalized=True),
    )
    refusals = (
        Refusal(_case((99,), n_fft=8, power=0), InvalidValueError, "power=0.0 must be"),
        Refusal(_case((3,), n_fft=8), InvalidValueError, "at least 5"),
    )
    workloads = (_case((16, 160_000), "float32", "hann", n_fft=400, hop_length=160),)
    return Samples(cases, refusals, workloads)


def log_mel_samples() -> Samples:
    cases = (
        mel_case((3, 7000), preset="whisper"),
        mel_case((2, 12_000), n_fft=2048, n_mels=50, mel_scale="htk", log="db", dynamic_range=20),
        mel_case((2, 5000), preset="hifigan", log="none", norm_vars=True, norm_means=False),
        mel_case((2, 900), "float64", None, None, Spec((7, 38), "float32"), n_fft=74, log="none"),
    )
    refusals = (
        Refusal(_case((999,)), MissingArgumentError, "sample_rate is required"),
        Refusal(mel_case(dtype="complex64"), InvalidTypeError, "x has dtype complex64"),
        Refusal(mel_case(preset="whisper", sample_rate=44_100), InvalidValueError, "Resample"),
        Refusal(mel_case(preset="whisper", n_mels=64), InvalidValueError, "80 or 128"),
        Refusal(mel_case(preset="whisper", n_fft=512), InvalidValueError, "fixes n_fft"),
        Refusal(mel_case(f_max=8001), InvalidValueError, "half the sample rate"),
        Refusal(mel_case(epsilon=1), InvalidValueError, "needs power=1"),
        Refusal(mel_case(pad_value="zero"), InvalidValueError, "a number or 'silence'"),
        Refusal(mel_case(sr=8000), InvalidTypeError, "it is called sample_rate"),
        Refusal(mel_case(floor=-1), InvalidValueError, "0 or more"),
        Refusal(
            mel_case((999,), "float32", None, None, Spec((201, 9), "f4")),
            InvalidValueError,
            "filters.T",
        ),
        Refusal(
            mel_case((999,), "float32", None, None, Spec((9, 201), "f4"), n_mels=9),
            InvalidValueError,
            "your own",
        ),
    )
    workloads = (mel_case((4, 480_000), preset="whisper"),)
    return Samples(cases, refusals, workloads)


SPECTROGRAM = record_of(spectrogram, spectrogram_samples)
LOG_MEL = record_of(log_mel, log_mel_samples)
