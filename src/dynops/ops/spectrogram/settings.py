"""Calls of `spectrogram` and `log_mel`, with their presets and defaults resolved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.stft import settings as stft

DEFAULTS = {
    **{"n_fft": 400, "window": "hann", "center": True, "pad_mode": "reflect", "normalized": False},
    **{"n_mels": 80, "f_min": 0.0, "mel_scale": "slaney", "mel_norm": True, "power": 2.0},
    **{"log": "ln", "floor": 1e-10, "offset": 0.0},
}
LOG_FACTORS = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 0.0}
MEL_DESIGN = ("n_mels", "f_min", "f_max", "mel_scale", "mel_norm")

WHISPER = {"hop_length": 160, "log": "log10", "dynamic_range": 8.0}  # where it is not the default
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
    stft: stft.Settings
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


def _check_sign(
    operator: str, given: Mapping[str, Any], *names: str, may_be_zero: bool = False
) -> None:
    for name in names:
        value = given[name]
        if value is not None and not (0 < value < math.inf or (may_be_zero and value == 0)):
            rule = "0 or more" if may_be_zero else "positive"
            raise InvalidValueError(f"{operator}: {name}={value} must be finite, and {rule}.")


def resolve_spectrogram(call: Call) -> Features:
    _check_sign("spectrogram", call.attributes, "power")
    frames = stft.resolve(Call(call.inputs, {**OF_THE_STFT, **call.attributes}), "spectrogram")
    return Features(frames, call.attributes["power"])


def with_defaults(call: Call) -> dict[str, Any]:
    given = {name: value for name, value in call.attributes.items() if value is not None}
    blank = dict.fromkeys(call.attributes)
    if given.pop("preset", None) is None:
        return blank | DEFAULTS | given
    if (rate := given["sample_rate"]) != WHISPER_RATE:
        raise InvalidValueError(
            f"log_mel: preset='whisper' needs sample_rate={WHISPER_RATE}, but got {rate:g}. "
            "Resample the signal first."
        )
    if given.get("n_mels", WHISPER_MELS[0]) not in WHISPER_MELS:
        raise InvalidValueError(f"log_mel: n_mels={given['n_mels']}, but Whisper has 80 or 128.")
    own = (
        blank
        | DEFAULTS
        | WHISPER
        | {"sample_rate": rate, "n_mels": given.get("n_mels", WHISPER_MELS[0])}
    )
    conflicts = [name for name, value in given.items() if value != own[name]]
    for name in [*conflicts, *sorted(call.inputs.keys() & {"window", "filters"})]:
        raise InvalidValueError(f"log_mel: preset='whisper' fixes {name}. Leave one of them out.")
    return own


def _filters(call: Call, given: Mapping[str, Any], bins: int) -> MelDesign | Spec:
    if own := call.inputs.get("filters"):
        for name in (name for name in MEL_DESIGN if call.attributes[name] is not None):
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


def resolve_log_mel(call: Call) -> Features:
    _check_sign("log_mel", call.attributes, "sample_rate", "power", "f_max")
    _check_sign(
        "log_mel", call.attributes, "f_min", "floor", "offset", "dynamic_range", may_be_zero=True
    )
    given = with_defaults(call)
    frames = stft.resolve(Call(call.inputs, {**OF_THE_STFT, **given}), "log_mel")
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
