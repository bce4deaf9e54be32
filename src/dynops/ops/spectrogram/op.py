"""Spectrograms and log-mel features."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import REALS, Array, compute_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import NOT_NEGATIVE, POSITIVE, Attribute, Call, Operand
from dynops.core.spec import Spec, c_strides
from dynops.ops.spectrogram.filters import mel_matrix, warn_of_empty_filters
from dynops.ops.spectrogram.settings import LOG_FACTORS, MelDesign, resolve
from dynops.ops.stft import op as stft
from dynops.ops.stft.op import (
    N_FFT,
    PAD_MODE,
    SIGNAL,
    WINDOW,
    Lengths,
    Span,
    Window,
    clip_by_clip,
    spectra_of,
)
from dynops.ops.stft.settings import StftSettings
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

MAX_MELS = 1 << 16
LEVELS = Operand(("float32", "float64"))
NO_WINDOW = "For no window, pass window='boxcar'."
NO_POWER = "For complex spectra, call stft."
NO_MEL_POWER = "For magnitudes, pass power=1; for complex spectra, call stft."
NO_NORM = "For filters that are not normalised, pass mel_norm=False."
NO_LOG = "For no logarithm, pass log='none'."


@one_call
def spectrogram(
    x: Annotated[ArrayT | NumpyLike, SIGNAL],
    n_fft: Annotated[int, N_FFT],
    hop_length: Span = None,
    win_length: Span = None,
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


# The signature leaves each default as None, so that a preset can tell what the caller has set.
@one_call
def log_mel(
    x: Annotated[ArrayT | NumpyLike, replace(SIGNAL, dtypes=REALS)],
    sample_rate: Annotated[float, Attribute(rule=POSITIVE)],
    *,
    preset: Annotated[str | None, Attribute(choices=("whisper",))] = None,
    n_fft: Annotated[int | None, replace(N_FFT, default=400)] = None,
    hop_length: Span = None,
    win_length: Span = None,
    window: Annotated[Window, replace(WINDOW, dtypes=REALS, for_none=NO_WINDOW)] = None,
    lengths: Lengths = None,
    center: Annotated[bool | None, Attribute(default=True)] = None,
    pad_mode: Annotated[str | None, replace(PAD_MODE, default="reflect")] = None,
    normalized: Annotated[bool | None, Attribute(default=False)] = None,
    power: Annotated[
        float | None, Attribute(default=2.0, rule=POSITIVE, for_none=NO_MEL_POWER)
    ] = None,
    n_mels: Annotated[int | None, Attribute(default=80, minimum=1, maximum=MAX_MELS)] = None,
    f_min: Annotated[float | None, Attribute(default=0.0, rule=NOT_NEGATIVE)] = None,
    f_max: Annotated[float | None, Attribute(rule=POSITIVE)] = None,
    mel_scale: Annotated[str | None, Attribute(default="slaney", choices=("slaney", "htk"))] = None,
    mel_norm: Annotated[bool | None, Attribute(default=True, for_none=NO_NORM)] = None,
    filters: Annotated[ArrayLike | None, Operand(REALS, min_rank=2, max_rank=2)] = None,
    log: Annotated[
        str | None, Attribute(default="ln", choices=(*LOG_FACTORS,), for_none=NO_LOG)
    ] = None,
    floor: Annotated[float | None, Attribute(default=1e-10, rule=NOT_NEGATIVE)] = None,
    offset: Annotated[float | None, Attribute(default=0.0, rule=NOT_NEGATIVE)] = None,
    dynamic_range: Annotated[float | None, Attribute(rule=NOT_NEGATIVE)] = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`log(max(filters @ spectrogram(x) + offset, floor))`, in one pass over the signal.

    Args:
        x: Real signals of shape (..., time).
        sample_rate: In Hz.
        preset: "whisper" gives that model's features, for 16000 Hz and 80 or 128 `n_mels`:
            `samples // 160` frames, clamped and rescaled for each clip. It fixes all else.
        n_fft, hop_length, win_length, window, center, pad_mode, normalized, power, lengths: As
            for `spectrogram`, except that `n_fft` defaults to 400 and `window` to "hann".
        n_mels: How many filters. Default 80.
        f_min, f_max: The band that they cover. Default: from 0 to half the sample rate.
        mel_scale: "slaney" (the default) or "htk".
        mel_norm: Give every filter the same area (the default), not the same height.
        filters: Your own, of shape (mels, n_fft // 2 + 1), in place of those five.
        log: "ln" (the default), "log10", "db" (10 log10), or "none" for the filters' own output.
        floor, offset: Keep the logarithm finite. Defaults 1e-10 and 0.
        dynamic_range: Raise each clip's results to within this of its greatest.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., mels, frames): a tensor if `x` is one, else a NumPy array.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    """Bins are stored frame by frame, as the STFT's; mels in C order, as models take them."""
    f = resolve(call)
    s, real = f.stft, compute_dtype(f.stft.signal.dtype)
    if isinstance(f.filters, MelDesign):
        warn_of_empty_filters(f.filters)
    *batch, frame, row = c_strides((*s.batch, s.frames, f.rows), real.itemsize)
    return (Spec((*s.batch, f.rows, s.frames), real, None if f.filters else (*batch, row, frame)),)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    f = resolve(call)

    def compute(s: StftSettings, own: Mapping[str, Array]) -> Array:
        levels: Array = np.abs(spectra_of(s, own)) ** f.power
        if f.filters:
            matrix = mel_matrix(f.filters) if isinstance(f.filters, MelDesign) else own["filters"]
            levels = matrix.astype(levels.dtype) @ levels
        if f.log != "none":
            levels = LOG_FACTORS[f.log] * np.log(np.maximum(levels + f.offset, f.floor))
        if f.dynamic_range is not None:
            peaks = levels.max((-2, -1), keepdims=True, initial=-np.inf)
            levels = np.maximum(levels, peaks - f.dynamic_range)
        return (levels + f.rescaling[0]) * f.rescaling[1]

    return (clip_by_clip(f.stft, inputs, compute),)


def _case(
    shape: tuple[int, ...], dtype: str = "float32", *more: Spec | str | None, **attributes: object
) -> Case:
    return Case((Spec(shape, dtype), *more), attributes)


def _mel(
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
        _mel((3, 7000), preset="whisper"),
        _mel((2, 12_000), n_fft=2048, n_mels=50, mel_scale="htk", log="db", dynamic_range=20),
        _mel((2, 900), "float64", None, None, Spec((7, 38), "float32"), n_fft=74, log="none"),
    )
    refusals = (
        Refusal(_case((999,)), MissingArgumentError, "sample_rate is required"),
        Refusal(_mel(dtype="complex64"), InvalidTypeError, "x has dtype complex64"),
        Refusal(_mel(preset="whisper", sample_rate=44_100), InvalidValueError, "Resample"),
        Refusal(_mel(preset="whisper", n_mels=64), InvalidValueError, "80 or 128"),
        Refusal(_mel(preset="whisper", n_fft=512), InvalidValueError, "fixes n_fft"),
        Refusal(_mel(f_max=8001), InvalidValueError, "half the sample rate"),
        Refusal(_mel(floor=-1), InvalidValueError, "0 or more"),
        Refusal(
            _mel((999,), "float32", None, None, Spec((201, 9), "f4")),
            InvalidValueError,
            "filters.T",
        ),
        Refusal(
            _mel((999,), "float32", None, None, Spec((9, 201), "f4"), n_mels=9),
            InvalidValueError,
            "your own",
        ),
    )
    workloads = (_mel((4, 480_000), preset="whisper"),)
    return Samples(cases, refusals, workloads)


_SHARED = {"infer": infer, "reference": reference, "flops": lambda c: stft.flops(resolve(c).stft)}
SPECTROGRAM = OpDef.built_in(spectrogram, LEVELS, make_samples=spectrogram_samples, **_SHARED)
LOG_MEL = OpDef.built_in(log_mel, LEVELS, make_samples=log_mel_samples, **_SHARED)
