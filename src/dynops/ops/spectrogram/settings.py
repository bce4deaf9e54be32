"""Calls of `spectrogram` and `log_mel`, with their presets and defaults resolved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.stft import settings as stft

LOG_FACTORS = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 0.0}
MEL_DESIGN = ("n_mels", "f_min", "f_max", "mel_scale", "mel_norm")

WHISPER = {
    **{"n_fft": 400, "hop_length": 160, "window": "hann", "center": True, "pad_mode": "reflect"},
    **{"normalized": False, "power": 2.0, "f_min": 0.0, "mel_scale": "slaney", "mel_norm": True},
    **{"log": "log10", "floor": 1e-10, "offset": 0.0, "dynamic_range": 8.0},
}
WHISPER_RATE, WHISPER_MELS = 16_000, (80, 128)
WHISPER_RESCALING = (4.0, 0.25)
OF_THE_STFT = dict.fromkeys(("align_to_window", "onesided")) | {"return_complex": True}


@dataclass(frozen=True)
class MelDesign:
    sample_rate: float
    n_fft: int
    n_mels: int
    f_min: float
    f_max: float
    mel_scale: str
    mel_norm: bool


@dataclass(frozen=True)
class Features:
    stft: stft.StftSettings
    power: float
    filters: MelDesign | Spec | None = None
    log: str = "none"
    floor: float = 0
    offset: float = 0
    dynamic_range: float | None = None
    rescaling: tuple[float, float] = (0, 1)  # what is added at the very end, and then the factor

    @property
    def rows(self) -> int:
        """Of the result."""
        if isinstance(self.filters, Spec):
            return self.filters.shape[0]
        return self.filters.n_mels if self.filters else self.stft.bins


def stft_attributes(call: Call) -> dict[str, Any]:
    """The call's attributes with its preset applied, and those of an STFT that it lacks."""
    own = {**OF_THE_STFT, **call.attributes}
    if "preset" not in own:
        return own
    if own["preset"] is None:
        return {"window": "hann", **own}
    if (rate := own["sample_rate"]) != WHISPER_RATE:
        raise InvalidValueError(
            f"log_mel: preset='whisper' needs sample_rate={WHISPER_RATE}, but got {rate:g}. "
            "Resample the signal first."
        )
    if own["n_mels"] not in WHISPER_MELS:
        raise InvalidValueError(f"log_mel: n_mels={own['n_mels']}, but Whisper has 80 or 128.")
    allowed = WHISPER | {name: own[name] for name in ("preset", "sample_rate", "n_mels")}
    conflicts = [name for name, value in call.given.items() if value != allowed.get(name)]
    for name in [*conflicts, *sorted(call.inputs.keys() & {"window", "filters"})]:
        raise InvalidValueError(f"log_mel: preset='whisper' fixes {name}. Leave one of them out.")
    return own | WHISPER


def _filters(call: Call, given: Mapping[str, Any], bins: int) -> MelDesign | Spec:
    if own := call.inputs.get("filters"):
        for name in (name for name in MEL_DESIGN if name in call.given):
            raise InvalidValueError(
                f"log_mel: {name} designs filters, so it cannot go with your own."
            )
        if own.shape[1] != bins:
            raise InvalidValueError(
                f"log_mel: filters has shape {own.shape}, but must be (mels, {bins}) for "
                f"n_fft={given['n_fft']}.{' Pass filters.T.' * (own.shape[0] == bins)}"
            )
        return own
    nyquist = given["sample_rate"] / 2
    f_min, f_max = given["f_min"], given["f_max"] or nyquist
    if not f_min < f_max <= nyquist:
        raise InvalidValueError(
            f"log_mel: f_min={f_min:g} and f_max={f_max:g} must rise, and stay within half the "
            f"sample rate, {nyquist:g}."
        )
    names = ("sample_rate", "n_fft", *MEL_DESIGN)
    return MelDesign(**{name: given[name] for name in names} | {"f_max": f_max})


def resolve(call: Call) -> Features:
    given = stft_attributes(call)
    operator = "log_mel" if "preset" in call.attributes else "spectrogram"
    frames = stft.resolve(Call(call.inputs, given), operator)
    if operator == "spectrogram":
        return Features(frames, given["power"])
    features = Features(
        frames,
        given["power"],
        _filters(call, given, frames.bins),
        *(given[name] for name in ("log", "floor", "offset", "dynamic_range")),
    )
    if call.attributes["preset"] is None:
        return features
    # Whisper drops the last frame.
    fewer = replace(frames, covered=frames.covered + frames.hop, frames=max(0, frames.frames - 1))
    return replace(features, stft=fewer, rescaling=WHISPER_RESCALING)
