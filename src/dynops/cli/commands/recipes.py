"""Turning the options of `dynops stft` into an operator and its arguments."""

from collections.abc import Mapping

import dynops
from dynops.cli.commands.analysis import Recipe
from dynops.cli.commands.options import DEFAULT_N_FFT
from dynops.core.errors import InvalidValueError
from dynops.ops.audio.features.presets import FIX_N_FFT, WHISPER, WHISPER_RATE
from dynops.ops.audio.framing.chunking import ENDLESS, check_call
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.audio.stft.op import STFT
from dynops.runtime.registry import find_operator

DEFAULTS = {"window": "hann", "center": True, "pad_mode": "reflect"}
DEFAULTS |= {"normalized": False, "snip_edges": True, "mel_norm": True, "align_to_window": False}
FRAMING = "n_fft", "hop_length", "win_length", "window", "center", "pad_mode", "normalized"
MELS: tuple[str, ...] = *FRAMING, "power", "n_mels", "mel_scale", "f_min", "f_max", "log", "floor"
MELS += "offset", "mel_norm", "preemphasis", "align_to_window"
KALDI = "n_mels", "f_min", "f_max", "frame_length", "frame_shift", "snip_edges"
READING = "resample", "mono", "pad_to"  # they change the samples, and not the operator
MOST_PADDED_SECONDS = 86_400
KALDI_NAMES = {"f_min": "low_freq", "f_max": "high_freq"}
KALDI_MFCC = "mfcc --preset kaldi"

# Each kind's operator, and the options that it takes.
KINDS = {
    "complex": ("stft", FRAMING),
    "magnitude": ("spectrogram", FRAMING),
    "power": ("spectrogram", (*FRAMING, "power")),
    "log-mel": ("log_mel", MELS),
    "fbank": ("fbank", KALDI),
    "mfcc": ("mfcc", (*MELS, "n_mfcc")),
    KALDI_MFCC: ("mfcc", (*KALDI, "n_mfcc")),
}
PRESET_KINDS = {"whisper": ("log-mel",), "kaldi": ("mfcc", "fbank")}


def flag_for(name: str, value: object) -> str:
    """The flag that sets an option to this value, such as `--n-fft` or `--no-center`."""
    return f"--{'no-' * (value is False)}{name.replace('_', '-')}"


def _kind(given: str, preset: str, options: Mapping[str, object]) -> str:
    """Choose a key of `KINDS`, and refuse any option that does not belong to that kind."""
    usual = PRESET_KINDS[preset][0] if preset else "power" if "power" in options else "complex"
    kind = given or usual
    if preset and kind not in PRESET_KINDS[preset]:
        raise InvalidValueError(f"--preset needs --kind {usual}, for {preset}.")
    kind = KALDI_MFCC if (kind, preset) == ("mfcc", "kaldi") else kind
    for name in (name for name in options if name not in KINDS[kind][1]):
        kinds = (each for each, (_, names) in KINDS.items() if name in names)
        flag = flag_for(name, options[name])
        without = ", without --preset" * (kind == KALDI_MFCC and name in KINDS["mfcc"][1])
        raise InvalidValueError(f"{flag} needs --kind {' or '.join(kinds)}{without}.")
    return kind


def recipe_for(every: Mapping[str, object]) -> Recipe:
    """Make the recipe, and check its options, so that a wrong one is reported before any file."""
    options = {name: x for name, x in every.items() if x is not None and x != DEFAULTS.get(name)}
    given, preset = (str(options.pop(key, "")) for key in ("kind", "preset"))
    resample, _, pad_to = (options.pop(key, None) for key in READING)
    if isinstance(pad_to, float) and not 0 < pad_to <= MOST_PADDED_SECONDS:
        raise InvalidValueError(
            f"--pad-to {pad_to:g} must be in seconds: above 0, and at most {MOST_PADDED_SECONDS}."
        )
    name, _ = KINDS[kind := _kind(given, preset, options)]
    if preset == "whisper":  # the operator knows what contradicts it
        no_clips, rate = dynops.Spec((0, WHISPER_RATE), "float32"), resample or WHISPER_RATE
        dynops.plan(name, no_clips, sample_rate=rate, preset=preset, **options)  # type: ignore[arg-type]
        own = {key: WHISPER[key] for key in ("n_fft", "hop_length", "log")}
        return Recipe(name, options | own, is_whisper=True)
    may_grow = kind in ("log-mel", "mfcc") and not options.keys() & FIX_N_FFT
    if kind not in ("fbank", KALDI_MFCC):
        options = {"n_fft": DEFAULT_N_FFT, "window": "hann"} | options
        options |= {"power": 1.0} if kind == "magnitude" else {}
        resolve(check_call(STFT, "stft", ENDLESS, {n: options.get(n) for n in FRAMING})[0])
        if may_grow:  # the recipe then finds it for each rate
            del options["n_fft"]
    else:
        options = {KALDI_NAMES.get(key, key): value for key, value in options.items()}
        options |= {"preset": "kaldi"} if name == "mfcc" else {}
    recipe = Recipe(name, options, fits_n_fft=may_grow)
    any_rate = {"sample_rate": 1} if recipe.has_filters else {}
    check_call(find_operator(name), name, ENDLESS, options | any_rate)  # all that needs no rate
    return recipe
