"""Mel-frequency cepstral coefficients."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, get_args

from dynops.bindings.functions import one_call
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Refusal, Samples
from dynops.core.prototype import NOT_NEGATIVE, Attribute
from dynops.ops.audio.features import kaldi
from dynops.ops.audio.features import parameters as mel
from dynops.ops.audio.features.filters import MAX_MELS, RATE, FMax, FMin, MelNorm, MelScale
from dynops.ops.audio.features.parameters import PCM, Amount, Off, On
from dynops.ops.audio.features.presets import PRESETS, no_dynamic_range
from dynops.ops.audio.features.record import mel_case, records_of
from dynops.ops.audio.framing.parameters import Hop, Lengths, Padding, WinLength
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

N_MFCC = Attribute(default=20, minimum=1, maximum=MAX_MELS, known_as=("num_ceps",))

FILTER_NORM = replace(get_args(MelNorm)[-1], known_as=())  # the peers' `norm` is the DCT's
DynamicRange = Annotated[float | None, replace(mel.RANGE, for_none=no_dynamic_range("mfcc"))]


@one_call
def mfcc(
    x: Annotated[ArrayT | NumpyLike, PCM],
    sample_rate: Annotated[float, RATE],
    *,
    n_mfcc: Annotated[int | None, N_MFCC] = None,
    preset: Annotated[str | None, Attribute(choices=(*PRESETS["mfcc"],))] = None,
    n_mels: mel.NMels = None,
    norm_means: mel.NormMeans = None,
    norm_vars: mel.NormVars = None,
    ddof: mel.Ddof = None,
    pad_value: mel.PadValue = None,
    lifter: Amount = None,
    n_fft: mel.MelFft = None,
    hop_length: Hop = None,
    win_length: WinLength = None,
    window: mel.MelWindow = None,
    lengths: Lengths = None,
    center: On = None,
    padding: Padding = None,
    pad_mode: mel.PadMode = None,
    normalized: Off = None,
    power: mel.Power = None,
    f_min: FMin = None,
    f_max: FMax = None,
    mel_scale: MelScale = None,
    mel_norm: Annotated[bool | None, FILTER_NORM] = None,
    filters: mel.Filters = None,
    log: mel.Log = None,
    floor: mel.Floor = None,
    offset: mel.LogOffset = None,
    dynamic_range: DynamicRange = None,
    preemphasis: mel.Preemphasis = None,
    align_to_window: Off = None,
    frame_length: kaldi.FrameLength = None,
    frame_shift: kaldi.FrameShift = None,
    snip_edges: On = None,
    dither: Amount = None,
    seed: kaldi.Seed = None,
    remove_dc_offset: On = None,
    preemphasis_coefficient: Annotated[float | None, kaldi.PREEMPHASIS] = None,
    window_type: kaldi.WindowType = None,
    blackman_coeff: kaldi.BlackmanCoeff = None,
    round_to_power_of_two: On = None,
    low_freq: kaldi.LowFreq = None,
    high_freq: kaldi.HighFreq = None,
    use_energy: On = None,
    raw_energy: On = None,
    energy_floor: kaldi.EnergyFloor = None,
    htk_compat: Off = None,
    cepstral_lifter: Annotated[float | None, Attribute(default=22.0, rule=NOT_NEGATIVE)] = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The first rows of the orthonormal DCT-II of `log_mel`, or with Kaldi's preset of `fbank`.

    Args:
        n_mfcc: How many. Default 20; torchaudio's is 40, and Kaldi's 13.
        preset: "librosa", "torchaudio" or "kaldi": that library's defaults.
        lifter: Multiply row n by `1 + lifter / 2 * sin(pi * (n + 1) / lifter)`, as librosa does.
        cepstral_lifter: Kaldi's, which has n for n + 1. Default 22.
        use_energy: With Kaldi's preset, the log energy replaces row 0. Default True.

    The arguments from `frame_length` on are those of `fbank`, and need Kaldi's preset. Those from
    `lifter` up to there are those of `log_mel`, and but for `lengths` cannot go with it.

    Returns:
        Shape (..., n_mfcc, frames), or with Kaldi's preset (..., frames, n_mfcc).
    """


def samples() -> Samples:
    cases = (
        mel_case((2, 3000), lifter=22),
        mel_case((2, 12_000), preset="librosa", dynamic_range=20),
        mel_case((3, 4000), preset="kaldi", htk_compat=True, cepstral_lifter=0),
    )
    refusals = (
        Refusal(mel_case(dtype="int16"), InvalidTypeError, "needs preset='kaldi'"),
        Refusal(mel_case(dither=1), InvalidValueError, "dither is Kaldi's"),
        Refusal(mel_case(preset="kaldi", n_fft=512), InvalidValueError, "n_fft has no meaning"),
        Refusal(mel_case(n_mels=13), InvalidValueError, "at most the number of filters"),
    )
    return Samples(cases, refusals, (mel_case((16, 160_000), preset="kaldi"),))


MFCC, MFCC_GRADIENT = records_of(mfcc, samples)
