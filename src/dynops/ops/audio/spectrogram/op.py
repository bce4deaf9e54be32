"""The power or magnitude spectrogram."""

from __future__ import annotations

from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.errors import InvalidValueError
from dynops.core.operator import Refusal, Samples
from dynops.core.prototype import POSITIVE, Attribute
from dynops.ops.audio.features.parameters import AMOUNT, NO_POWER
from dynops.ops.audio.features.record import records_of
from dynops.ops.audio.framing.parameters import (
    N_FFT,
    PAD_MODE,
    SIGNAL,
    Hop,
    Lengths,
    Padding,
    Window,
    WinLength,
)
from dynops.ops.audio.framing.reference import case_of
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike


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
    padding: Padding = None,
    epsilon: Annotated[float, AMOUNT] = 0.0,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`abs(stft(x, ...)) ** power`, without the complex spectra ever reaching memory.

    Args:
        padding: Pad each end by so many samples, whatever `center` says.
        epsilon: With `power=1`, it is added under the root of each magnitude.

    The other arguments are those of `stft`. The result has shape (..., bins, frames), in float32,
    or in float64 for a float64 or complex128 signal.
    """


def samples() -> Samples:
    cases = (
        case_of((2, 6000), "hann", n_fft=400, hop_length=160),  # the FFT leaves columns
        case_of((2, 9000), "hann", n_fft=2048, power=1.0),  # it leaves rows
        case_of((2, 3000), "hann", n_fft=1024, power=1.0, epsilon=0.5, padding=384),
        case_of((3, 700), dtype="float16", n_fft=20, onesided=False, power=0.6),
        case_of((2, 1500), dtype="float64", n_fft=74, normalized=True),
    )
    refusals = (
        Refusal(case_of(99, n_fft=8, power=0), InvalidValueError, "power=0.0 must be"),
        Refusal(case_of(3, n_fft=8), InvalidValueError, "at least 5"),
    )
    workloads = (case_of((16, 160_000), "hann", n_fft=400, hop_length=160),)
    return Samples(cases, refusals, workloads)


SPECTROGRAM, SPECTROGRAM_GRADIENT = records_of(spectrogram, samples)
