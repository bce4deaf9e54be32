"""Other libraries' defaults. A caller's own arguments override them, except for Whisper's."""

from collections.abc import Mapping
from dataclasses import replace

from dynops.core.errors import InvalidValueError
from dynops.core.prototype import AttributeValue, Call, NoneRule
from dynops.ops.audio.framing.settings import REFLECT_TWICE

Settings = dict[str, AttributeValue]

# With any of these, or with the caller's own filters, a default n_fft does not grow.
FIX_N_FFT = "n_fft", "preset", "win_length"

WHISPER_RANGE = 8.0
WHISPER: Settings = {
    **{"n_fft": 400, "hop_length": 160, "window": "hann", "center": True, "pad_mode": "reflect"},
    **{"normalized": False, "power": 2.0, "f_min": 0.0, "mel_scale": "slaney", "mel_norm": True},
    **{"log": "log10", "floor": 1e-10, "offset": 0.0, "dynamic_range": WHISPER_RANGE},
}
WHISPER_IMPLIES: Settings = {"win_length": 400, "padding": 200, "f_max": 8000.0, "epsilon": 0.0}
WHISPER_IMPLIES |= {"preemphasis": 0.0, "align_to_window": False}
WHISPER_RATE, WHISPER_MELS = 16_000, (80, 128)
WHISPER_RESCALING = (4.0, 0.25)
WHISPER_ALLOWS = "preset", "sample_rate", "n_mels", "pad_value", "norm_means", "norm_vars", "ddof"

LIBROSA: Settings = {"n_fft": 2048, "hop_length": 512, "n_mels": 128, "pad_mode": "constant"}
LIBROSA |= {"log": "db", "dynamic_range": 80.0}
TORCHAUDIO: Settings = {"n_mels": 128, "mel_scale": "htk", "mel_norm": False, "log": "db"}
HIFIGAN: Settings = {"n_fft": 1024, "hop_length": 256, "center": False, "power": 1.0}
HIFIGAN |= {"floor": 1e-5}
HIFIGAN_F_MAX, HIFIGAN_EPSILON = 8000.0, 1e-9
NEMO: Settings = {"n_fft": 512, "hop_length": 160, "win_length": 400, "window": "hann_symmetric"}
NEMO |= {"pad_mode": "constant", "preemphasis": 0.97, "offset": 2.0**-24}
NEMO |= {"norm_vars": True, "ddof": 1}
NEMO_GUARD = 1e-5  # added to each standard deviation

PRESETS: dict[str, dict[str, Settings]] = {
    "log_mel": {
        "whisper": WHISPER,
        "librosa": LIBROSA,
        "torchaudio": TORCHAUDIO,
        "hifigan": HIFIGAN,
        "nemo": NEMO,
    },
    "mfcc": {
        "librosa": LIBROSA,
        "torchaudio": TORCHAUDIO | {"n_mfcc": 40, "dynamic_range": 80.0},
        "kaldi": {"n_mfcc": 13, "n_mels": 23},
    },
}


def unless_preset(way_out: str) -> NoneRule:
    """The rule for a None that is ambiguous, except where it stands for a preset's own value."""
    return lambda keywords: "" if keywords.get("preset") else way_out


def no_dynamic_range(operator: str) -> NoneRule:
    """The rule for `dynamic_range=None`, which is ambiguous where the preset has a range."""

    def way_out(keywords: Mapping[str, object]) -> str:
        preset = keywords.get("preset")
        if preset == "whisper":
            return "Whisper's features always have a limit."
        has_range = "dynamic_range" in PRESETS[operator].get(str(preset), {})
        is_ambiguous = has_range and keywords.get("log") != "none"
        return "For no limit, pass dynamic_range=math.inf." if is_ambiguous else ""

    return way_out


def _check_whisper(call: Call) -> None:
    """Refuse any argument that contradicts Whisper's features."""
    own = call.attributes
    if (rate := own["sample_rate"]) != WHISPER_RATE:
        raise InvalidValueError(
            f"log_mel: preset='whisper' needs sample_rate={WHISPER_RATE}, but got {rate:g}. "
            "Resample the signal first."
        )
    if own["n_mels"] not in WHISPER_MELS:
        raise InvalidValueError(f"log_mel: n_mels={own['n_mels']}, but Whisper has 80 or 128.")
    fixed = (name for name in call.given if name not in (*WHISPER_ALLOWS, "ragged_frames"))
    whispers = WHISPER | WHISPER_IMPLIES
    conflicts = [name for name in fixed if call.given[name] != whispers.get(name)]
    if conflicts := conflicts + sorted(call.inputs.keys() & {"window", "filters"}):
        raise InvalidValueError(
            f"log_mel: preset='whisper' fixes {conflicts[0]}. Leave one of them out."
        )


def _hifigan_padding(call: Call) -> Settings:
    """The attributes for HiFi-GAN's padding: half the frames' overlap, and `center` on top."""
    own = call.attributes
    n_fft, hop = own["n_fft"], own["hop_length"]
    if hop > n_fft + 1:
        raise InvalidValueError(
            f"log_mel: preset='hifigan' pads by (n_fft - hop_length) / 2, which is negative for "
            f"n_fft={n_fft} and hop_length={hop}. Use a shorter hop, or pass padding."
        )
    inner = max(0, n_fft - hop) // 2
    if not own["center"]:
        return {"padding": inner}
    mode = REFLECT_TWICE if inner and own["pad_mode"] == "reflect" else own["pad_mode"]
    return {"padding": inner + n_fft // 2, "pad_mode": mode}


def _dependent_defaults(preset: str, own: Mapping[str, int]) -> Settings:
    """A preset's defaults that depend on other arguments."""
    if preset == "torchaudio":
        hop = max(1, (own["win_length"] or own["n_fft"]) // 2)
        return {"hop_length": hop, "f_max": own["sample_rate"] // 2}
    if preset == "hifigan":
        f_max, epsilon = min(HIFIGAN_F_MAX, own["sample_rate"] / 2), HIFIGAN_EPSILON
        return {"f_max": f_max, "epsilon": epsilon * (own["power"] == 1)}
    return {}


def with_preset(call: Call) -> Call:
    """The call with its preset's value for each attribute that the caller did not set."""
    if (preset := call.attributes["preset"]) == "whisper":
        _check_whisper(call)
    defaults = PRESETS[call.operator].get(preset, {})
    own = {"window": "hann", **call.attributes, **defaults, **call.given}
    if own["log"] == "none" and "dynamic_range" not in call.given:
        own["dynamic_range"] = None
    own |= _dependent_defaults(preset, own) | {**call.given}
    own["align_to_window"] = own["align_to_window"] or None  # `stft` refuses False with `center`
    if preset == "hifigan" and own["padding"] is None:
        own |= _hifigan_padding(replace(call, attributes=own))
    return replace(call, attributes=own)
