"""Kaldi's options, under Kaldi's names, and the features that they stand for."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from dynops.core.errors import InvalidValueError
from dynops.core.prototype import NOT_NEGATIVE, POSITIVE, Attribute, Call, Rule
from dynops.ops.audio.features.filters import MelDesign
from dynops.ops.audio.features.parameters import AMOUNT, FRACTION
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.framing import settings as stft
from dynops.ops.audio.framing.preparation import SEEDS, Energy, Preparation
from dynops.ops.fourier.radices import MAX_LENGTH

FLOOR = float(np.finfo(np.float32).eps)
# Kaldi's windows are symmetric. kaldi-native-fbank adds "hann", which is periodic.
WINDOWS = {"hanning": "hann_symmetric", "hann": "hann"} | {
    name: f"{name}_symmetric" for name in ("povey", "hamming", "sine", "rectangular", "blackman")
}
OPTIONS = {
    *("frame_length", "frame_shift", "snip_edges", "round_to_power_of_two", "dither", "seed"),
    *("remove_dc_offset", "preemphasis_coefficient", "window_type", "blackman_coeff", "low_freq"),
    *("high_freq", "use_energy", "raw_energy", "energy_floor", "htk_compat", "cepstral_lifter"),
}
FINITE = Rule(math.isfinite, "finite")

FrameLength = Annotated[
    float | None, Attribute(default=25.0, rule=POSITIVE, known_as=("frame_length_ms",))
]
FrameShift = Annotated[
    float | None, Attribute(default=10.0, rule=POSITIVE, known_as=("frame_shift_ms",))
]
SEED = Attribute(default=0, minimum=0, maximum=SEEDS - 1, is_length=True)
Seed = Annotated[int | None, replace(SEED, is_used=lambda given: bool(given["dither"]))]
PREEMPHASIS = Attribute(default=0.97, rule=FRACTION, known_as=("preemph_coeff",))
Preemphasis = Annotated[
    float | None, replace(PREEMPHASIS, known_as=(*PREEMPHASIS.known_as, "preemphasis"))
]
WindowType = Annotated[str | None, Attribute(default="povey", choices=(*WINDOWS,))]
BlackmanCoeff = Annotated[
    float | None,
    Attribute(
        default=0.42, rule=FRACTION, is_used=lambda given: given["window_type"] == "blackman"
    ),
]
EnergyFloor = Annotated[
    float | None, replace(AMOUNT, is_used=lambda given: bool(given["use_energy"]))
]
LowFreq = Annotated[float | None, Attribute(default=20.0, rule=NOT_NEGATIVE)]
HighFreq = Annotated[float | None, Attribute(default=0.0, rule=FINITE)]


def _samples(call: Call, name: str, least: int) -> int:
    """Convert the option `name` from milliseconds to samples, of which it needs `least`."""
    given = call.attributes
    count = given["sample_rate"] * 0.001 * given[name]  # rounded as Kaldi does
    if not least <= count <= MAX_LENGTH:
        raise InvalidValueError(
            f"{call.operator}: {name}={given[name]:g} is in milliseconds, which at "
            f"{given['sample_rate']:g} Hz is {count:.4g} samples. They must be from {least} to "
            f"{MAX_LENGTH}."
        )
    return int(count)


def _framing(call: Call) -> stft.StftSettings:
    """The frames that Kaldi's options describe."""
    given, signal = call.attributes, call.inputs["x"]
    width = _samples(call, "frame_length", 2)
    hop = _samples(call, "frame_shift", 1)
    n_fft = 1 << (width - 1).bit_length() if given["round_to_power_of_two"] else width
    if n_fft % 2:
        raise InvalidValueError(
            f"{call.operator}: round_to_power_of_two=False needs an even frame, but it has {width} "
            "samples. Change frame_length."
        )
    pad, covered = (0, width) if given["snip_edges"] else (width // 2 - hop // 2, hop - hop // 2)
    window = WINDOWS[given["window_type"]]
    if given["window_type"] == "blackman":
        first = given["blackman_coeff"]
        window = f"general_cosine_symmetric {first!r} 0.5 {0.5 - first!r}"
    energy = Energy(given["raw_energy"], max(FLOOR, given["energy_floor"]))
    return stft.StftSettings(
        operator=call.operator,
        signal=signal,
        window=window,
        lengths=stft.lengths_of(call),
        n_fft=n_fft,
        hop=hop,
        win_length=width,
        pad=pad,
        pad_mode=stft.SYMMETRIC,
        covered=covered,
        shortest=0,  # too short a clip has no frames
        frames=max(0, (signal.shape[-1] - covered) // hop + 1),
        preparation=Preparation(
            dither=given["dither"],
            seed=given["seed"],
            removes_dc=given["remove_dc_offset"],
            preemphasis=given["preemphasis_coefficient"],
            energy=energy if given["use_energy"] else None,
        ),
        is_silenced=given["pad_value"] == stft.SILENCE and "lengths" in call.inputs,
        ragged_frames=given.get("ragged_frames"),
    )


def features(call: Call) -> Features:
    """The pipeline of `fbank`, with which `mfcc` under Kaldi's preset begins."""
    given, s = call.attributes, _framing(call)
    stft.check_time_is_last(s, "x", s.signal.shape)
    if s.is_silenced and given["dither"]:
        raise InvalidValueError(
            f"{call.operator}: with dither, no two silent frames are alike, so pad_value cannot be "
            "'silence'. Pad x with zeros, and leave lengths out."
        )
    rate, high = given["sample_rate"], given["high_freq"]
    band = given["low_freq"], high if high > 0 else rate / 2 + high
    design = rate, s.n_fft, given["n_mels"], *band, "kaldi", False
    filters = MelDesign.checked(call.operator, *design, names=("low_freq", "high_freq"))
    # `mfcc` leaves its energy last, where the cosine transform takes it from.
    leads = call.operator == "fbank" and not given["htk_compat"]
    return Features(
        s,
        power=2.0 if given.get("use_power", True) else 1.0,
        filters=filters,
        log="ln" if given.get("use_log_fbank", True) else "none",
        floor=FLOOR,
        is_energy_first=leads and given["use_energy"],
        is_by_frame=True,
    )
