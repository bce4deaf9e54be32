"""Log-mel features."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.dtypes import REALS
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Refusal, Samples
from dynops.core.prototype import Attribute
from dynops.core.spec import Spec
from dynops.ops.audio.features import parameters as mel
from dynops.ops.audio.features.filters import RATE, FMax, FMin, MelNorm, MelScale
from dynops.ops.audio.features.parameters import Amount, Off, On
from dynops.ops.audio.features.presets import PRESETS, no_dynamic_range
from dynops.ops.audio.features.record import mel_case, records_of
from dynops.ops.audio.framing.parameters import SIGNAL, Hop, Lengths, Padding, WinLength
from dynops.ops.audio.framing.reference import case_of
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

DynamicRange = Annotated[float | None, replace(mel.RANGE, for_none=no_dynamic_range("log_mel"))]


@one_call
def log_mel(
    x: Annotated[ArrayT | NumpyLike, replace(SIGNAL, dtypes=REALS)],
    sample_rate: Annotated[float, RATE],
    *,
    preset: Annotated[str | None, Attribute(choices=(*PRESETS["log_mel"],))] = None,
    n_fft: mel.MelFft = None,
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: mel.MelWindow = None,
    lengths: Lengths = None,
    center: On = None,
    pad_mode: mel.PadMode = None,
    normalized: Off = None,
    power: mel.Power = None,
    n_mels: mel.NMels = None,
    f_min: FMin = None,
    f_max: FMax = None,
    mel_scale: MelScale = None,
    mel_norm: MelNorm = None,
    filters: mel.Filters = None,
    log: mel.Log = None,
    floor: mel.Floor = None,
    offset: mel.LogOffset = None,
    dynamic_range: DynamicRange = None,
    padding: Padding = None,
    epsilon: Amount = None,
    norm_means: mel.NormMeans = None,
    norm_vars: mel.NormVars = None,
    ddof: mel.Ddof = None,
    pad_value: mel.PadValue = None,
    preemphasis: mel.Preemphasis = None,
    align_to_window: Off = None,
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
            "nemo" gives the features of Parakeet and its relatives: `samples // 160` frames, with
            each row normalised.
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
        preemphasis: Before any padding, take this share of each sample from the next. Default 0.
        align_to_window: With `center=False`, start the first window, not the first frame, at 0.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., mels, frames): a tensor if `x` is one, else a NumPy array.
    """


def samples() -> Samples:
    cases = (
        mel_case((3, 7000), preset="whisper"),
        mel_case((2, 12_000), n_fft=2048, n_mels=50, mel_scale="htk", log="db", dynamic_range=20),
        mel_case((2, 5000), preset="nemo", log="none", norm_vars=False),
        mel_case((2, 5000), preset="hifigan", log="none", norm_vars=True, norm_means=False),
        mel_case(
            (2, 900), None, None, Spec((7, 38), "float32"), dtype="float64", n_fft=74, log="none"
        ),
    )
    refusals = (
        Refusal(case_of(999), MissingArgumentError, "sample_rate is required"),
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
            mel_case(999, None, None, Spec((201, 9), "f4")),
            InvalidValueError,
            "filters.T",
        ),
        Refusal(
            mel_case(999, None, None, Spec((9, 201), "f4"), n_mels=9),
            InvalidValueError,
            "your own",
        ),
    )
    workloads = (mel_case((4, 480_000), preset="whisper"),)
    return Samples(cases, refusals, workloads)


LOG_MEL, LOG_MEL_GRADIENT = records_of(log_mel, samples)
