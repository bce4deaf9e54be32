"""Kaldi's filterbank features."""

from __future__ import annotations

from typing import Annotated

from dynops.bindings.functions import one_call
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Refusal, Samples
from dynops.ops.audio.features import kaldi
from dynops.ops.audio.features import parameters as mel
from dynops.ops.audio.features.filters import N_MELS, RATE
from dynops.ops.audio.features.parameters import PCM, Amount, Off, On
from dynops.ops.audio.features.record import mel_case, records_of
from dynops.ops.audio.framing.parameters import Lengths
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike


@one_call
def fbank(
    x: Annotated[ArrayT | NumpyLike, PCM],
    sample_rate: Annotated[float, RATE],
    *,
    n_mels: Annotated[int, N_MELS] = 23,
    lengths: Lengths = None,
    frame_length: kaldi.FrameLength = None,
    frame_shift: kaldi.FrameShift = None,
    snip_edges: On = None,
    dither: Amount = None,
    seed: kaldi.Seed = None,
    remove_dc_offset: On = None,
    preemphasis_coefficient: kaldi.Preemphasis = None,
    window_type: kaldi.WindowType = None,
    blackman_coeff: kaldi.BlackmanCoeff = None,
    round_to_power_of_two: On = None,
    low_freq: kaldi.LowFreq = None,
    high_freq: kaldi.HighFreq = None,
    use_energy: Off = None,
    raw_energy: On = None,
    energy_floor: kaldi.EnergyFloor = None,
    htk_compat: Off = None,
    use_power: On = None,
    use_log_fbank: On = None,
    norm_means: mel.NormMeans = None,
    norm_vars: mel.NormVars = None,
    ddof: mel.Ddof = None,
    pad_value: mel.PadValue = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """Kaldi's log-mel filterbank features, in one pass. The defaults are Kaldi's, but for `dither`.

    Args:
        x: Shape (..., time), or `Clips`. Samples are taken as they are, so for Kaldi's own numbers
            pass int16, or floats with a full scale of 32768.
        sample_rate: In Hz.
        n_mels: How many filters.
        frame_length, frame_shift: In milliseconds. Defaults 25 and 10.
        snip_edges: Take only the frames that fit (the default). Otherwise mirror the ends.
        dither, seed: The standard deviation of noise that is added to each frame. Default 0. The
            noise depends on `seed` and on the frame's number in its clip, and on nothing else.
        remove_dc_offset, preemphasis_coefficient: For each frame. Defaults True and 0.97.
        window_type: "povey" (the default), "hamming", "hanning", "sine", "rectangular" or
            "blackman", whose `blackman_coeff` defaults to 0.42. Those are symmetric, and "hann" is
            periodic, as in kaldi-native-fbank.
        round_to_power_of_two: Pad each frame with zeros to such a length. Default True.
        low_freq, high_freq: The filters' band. Defaults 20 and 0. Up to 0, it is from Nyquist.
        use_energy: Add each frame's log energy: first, or with `htk_compat` last. Default False.
        raw_energy, energy_floor: Take it before the pre-emphasis (the default); its least value.
        use_power, use_log_fbank: If False: filter the magnitudes; take no logarithm.
        lengths, norm_means, norm_vars, ddof, pad_value, out: As for `log_mel`.

    Returns:
        Shape (..., frames, mels), which has no frames if `x` is too short for one.
    """


def samples() -> Samples:
    cases = (
        mel_case((3, 7000)),
        mel_case((2, 4000), n_mels=80),
        mel_case((2, 5000), use_log_fbank=False, use_power=False, norm_vars=True, norm_means=False),
        mel_case((2, 3000), dtype="int16", snip_edges=False, use_energy=True, dither=1),
        mel_case(5000, dtype="float64", sample_rate=22_050, use_energy=True, raw_energy=False),
    )
    refusals = (
        Refusal(mel_case(dtype="int32"), InvalidTypeError, "x has dtype int32"),
        Refusal(mel_case(frame_length=0.025), InvalidValueError, "is in milliseconds"),
        Refusal(mel_case(high_freq=-7990), InvalidValueError, "must rise"),
        Refusal(mel_case(num_mel_bins=80), InvalidTypeError, "it is called n_mels"),
        Refusal(
            mel_case(sample_rate=22_050, round_to_power_of_two=False), InvalidValueError, "an even"
        ),
    )
    return Samples(cases, refusals, (mel_case((16, 160_000), n_mels=80),))


FBANK, FBANK_GRADIENT = records_of(fbank, samples)
