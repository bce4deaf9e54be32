"""Kaldi's options, under Kaldi's names, and the features that they stand for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np

from dynops.core.errors import InvalidValueError
from dynops.core.prototype import NOT_NEGATIVE, POSITIVE, Attribute, Call, Rule
from dynops.ops.audio.spectrogram.features import Features
from dynops.ops.audio.spectrogram.filters import MelDesign
from dynops.ops.audio.stft import settings as stft
from dynops.ops.audio.stft.preparation import SEEDS, Energy, Preparation
from dynops.ops.fourier.radices import MAX_LENGTH

FLOOR = float(np.finfo(np.float32).eps)
# Kaldi's windows are symmetric. kaldi-native-fbank adds "hann", which is periodic.
WINDOWS = {"hanning": "hann_symmetric", "hann": "hann"} | {
    name: f"{name}_symmetric" for name in ("povey", "hamming", "sine", "rectangular", "blackman")
}
FINITE = Rule(math.isfinite, "finite")
FRACTION = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")

FrameLength = Annotated[
    float | None, Attribute(default=25.0, rule=POSITIVE, known_as=("frame_length_ms",))
]
FrameShift = Annotated[
    float | None, Attribute(default=10.0, rule=POSITIVE, known_as=("frame_shift_ms",))
]
AMOUNT = Attribute(default=0.0, rule=NOT_NEGATIVE)
Amount = Annotated[float | None, AMOUNT]
SEED = Attribute(default=0, minimum=0, maximum=SEEDS - 1, is_length=True)
Seed = Annotated[int | None, replace(SEED, is_used=lambda given: bool(given["dither"]))]
Preemphasis = Annotated[
    float | None, Attribute(default=0.97, rule=FRACTION, known_as=("preemph_coeff", "preemphasis"))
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
On = Annotated[bool | None, Attribute(default=True)]
Off = Annotated[bool | None, Attribute(default=False)]


def _samples(operator: str, given: Mapping[str, float], name: str, least: int) -> int:
    count = given["sample_rate"] * 0.001 * given[name]  # rounded as Kaldi does
    if not least <= count <= MAX_LENGTH:
        raise InvalidValueError(
            f"{operator}: {name}={given[name]:g} is in milliseconds, which at "
            f"{given['sample_rate']:g} Hz is {count:.4g} samples. They must be from {least} to "
            f"{MAX_LENGTH}."
        )
    return int(count)


def _framing(call: Call, operator: str) -> stft.StftSettings:
    given, signal = call.attributes, call.inputs["x"]
    width = _samples(operator, given, "frame_length", 2)
    hop = _samples(operator, given, "frame_shift", 1)
    n_fft = 1 << (width - 1).bit_length() if given["round_to_power_of_two"] else width
    if n_fft % 2:
        raise InvalidValueError(
            f"{operator}: round_to_power_of_two=False needs an even frame, but it has {width} "
            "samples. Change frame_length."
        )
    pad, covered = (0, width) if given["snip_edges"] else (width // 2 - hop // 2, hop - hop // 2)
    window = WINDOWS[given["window_type"]]
    if given["window_type"] == "blackman":
        first = given["blackman_coeff"]
        window = f"general_cosine_symmetric {first!r} 0.5 {0.5 - first!r}"
    energy = Energy(given["raw_energy"], max(FLOOR, given["energy_floor"]))
    return stft.StftSettings(
        operator,
        signal,
        window,
        stft.lengths_of(call, operator),
        n_fft,
        hop,
        width,
        pad,
        stft.SYMMETRIC,
        covered,
        shortest=0,  # too short a clip has no frames
        frames=max(0, (signal.shape[-1] - covered) // hop + 1),
        is_real=True,
        onesided=True,
        normalized=False,
        return_complex=True,
        preparation=Preparation(
            given["dither"],
            given["seed"],
            given["remove_dc_offset"],
            given["preemphasis_coefficient"],
            energy if given["use_energy"] else None,
        ),
        is_silenced=given["pad_value"] == stft.SILENCE and "lengths" in call.inputs,
        ragged_frames=given.get("ragged_frames"),
    )


def features(call: Call, operator: str) -> Features:
    given, s = call.attributes, _framing(call, operator)
    stft.check_time_is_last(s, "x", s.signal.shape)
    if s.is_silenced and given["dither"]:
        raise InvalidValueError(
            f"{operator}: with dither, no two silent frames are alike, so pad_value cannot be "
            "'silence'. Pad x with zeros, and leave lengths out."
        )
    rate, high = given["sample_rate"], given["high_freq"]
    band = given["low_freq"], high if high > 0 else rate / 2 + high
    filters = MelDesign.checked(
        operator,
        rate,
        s.n_fft,
        given["n_mels"],
        *band,
        "kaldi",
        False,
        names=("low_freq", "high_freq"),
    )
    return Features(
        s,
        power=2.0 if given.get("use_power", True) else 1.0,
        filters=filters,
        log="ln" if given.get("use_log_fbank", True) else "none",
        floor=FLOOR,
        is_energy_first=operator == "fbank" and not given["htk_compat"],
        is_by_frame=True,
    )
