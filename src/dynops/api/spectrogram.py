"""Spectrograms and log-mel features, each in one call."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from dynops.api.planning import call
from dynops.core.operator import Operator
from dynops.ops.spectrogram.op import LOG_MEL, SPECTROGRAM
from dynops.runtime.arrays import is_compiling

P = ParamSpec("P")
R = TypeVar("R")


def _warning_of_nones(operator: Operator) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Inside the function, a None that was written cannot be told from one that was left out."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            if not is_compiling():  # a warning would break the graph
                operator.prototype.warn_of_nones(keywords)
            return function(*arguments, **keywords)

        return checked

    return decorate


@_warning_of_nones(SPECTROGRAM)
def spectrogram(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    *,
    power: float = 2.0,
    align_to_window: bool | None = None,
    lengths: Any = None,
    out: Any = None,
) -> Any:
    """`abs(stft(x, ...)) ** power`, without the complex spectra ever reaching memory.

    The other arguments are those of `stft`. The result has shape (..., bins, frames), in float32,
    or in float64 for a float64 or complex128 signal.
    """
    attributes = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    attributes |= {"center": center, "normalized": normalized, "onesided": onesided}
    others = {"pad_mode": pad_mode, "power": power, "align_to_window": align_to_window}
    return call(SPECTROGRAM, (x, window, lengths), attributes | others, out)


@_warning_of_nones(LOG_MEL)
def log_mel(
    x: Any,
    sample_rate: float,
    *,
    preset: str | None = None,
    n_fft: int | None = None,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool | None = None,
    pad_mode: str | None = None,
    normalized: bool | None = None,
    power: float | None = None,
    n_mels: int | None = None,
    f_min: float | None = None,
    f_max: float | None = None,
    mel_scale: str | None = None,
    mel_norm: bool | None = None,
    filters: Any = None,
    log: str | None = None,
    floor: float | None = None,
    offset: float | None = None,
    dynamic_range: float | None = None,
    lengths: Any = None,
    out: Any = None,
) -> Any:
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
    attributes: dict[str, Any] = {"sample_rate": sample_rate, "preset": preset, "power": power}
    attributes |= {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    attributes |= {"center": center, "pad_mode": pad_mode, "normalized": normalized}
    attributes |= {"n_mels": n_mels, "f_min": f_min, "f_max": f_max}
    attributes |= {"mel_scale": mel_scale, "mel_norm": mel_norm, "log": log}
    attributes |= {"floor": floor, "offset": offset, "dynamic_range": dynamic_range}
    return call(LOG_MEL, (x, window, lengths, filters), attributes, out)
