"""Turning the options of `dynops stft` into an operator and its arguments."""

from dataclasses import dataclass, field

import dynops
from dynops.cli.commands.options import DEFAULT_N_FFT
from dynops.cli.io.record import Options
from dynops.core.dtypes import Array, DType
from dynops.core.errors import InvalidValueError
from dynops.core.spec import spec_of
from dynops.ops.audio.features import settings
from dynops.ops.audio.features.filters import MelDesign, fitting_n_fft
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.features.presets import FIX_N_FFT, WHISPER, WHISPER_RATE
from dynops.ops.audio.framing.chunking import ENDLESS, check_call
from dynops.runtime.registry import find_operator

# The options, by their names in Python.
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
PRESET_KINDS = {"whisper": ("log-mel",), "nemo": ("log-mel",), "kaldi": ("mfcc", "fbank")}
PRESET_RATES = {"whisper": WHISPER_RATE, "nemo": 16_000}  # those that their models were trained on
# The arguments that turn off a preset's last step, which needs the whole recording.
WITHOUT_LAST_STEP: dict[str, Options] = {
    "whisper": {"preset": None, "hop_length": WHISPER["hop_length"], "log": WHISPER["log"]},
    "nemo": {"norm_vars": False},
}


def _resolved(name: str, arguments: Options) -> Features:
    """Check an operator's arguments, and resolve them for a signal of any length."""
    return settings.resolve(check_call(find_operator(name), name, ENDLESS, arguments)[0])


@dataclass
class Recipe:
    """An operator and its arguments, which are the same for every file of a run."""

    name: str
    options: Options
    fits_n_fft: bool = False  # whether `n_fft` grows, for each rate, until no mel filter is empty
    rate: int | None = None  # the one that every recording is resampled to, for a preset
    _features: dict[int | None, Features] = field(default_factory=dict)
    _compiled: set[tuple[int | None, DType]] = field(default_factory=set)

    @property
    def has_filters(self) -> bool:
        return self.name not in ("stft", "spectrogram")

    def _at_rate(self, rate: int | None) -> dict[str, object]:
        """The options, and the sample rate if the operator takes one."""
        if self.has_filters and not rate:
            raise InvalidValueError("mel filters need the file's rate. Pass --sample-rate.")
        return {**self.options, "sample_rate": rate} if self.has_filters else {**self.options}

    def features(self, rate: int | None) -> Features:
        """The operator's resolved settings for a recording of this rate."""
        if rate not in self._features:
            arguments = self._at_rate(rate)
            if self.fits_n_fft:
                design = _resolved(self.name, arguments).filters
                assert isinstance(design, MelDesign)
                arguments["n_fft"] = fitting_n_fft(self.name, design)
            self._features[rate] = _resolved(self.name, arguments)
        return self._features[rate]

    def arguments(self, rate: int | None) -> dict[str, object]:
        """The operator's keyword arguments for a block. They leave out `whole_clip.last_step`."""
        arguments, framing = self._at_rate(rate), self.features(rate).stft
        arguments |= WITHOUT_LAST_STEP.get(str(self.options.get("preset")), {})
        return arguments if framing.preparation else arguments | {"n_fft": framing.n_fft}

    def compile(self, rate: int | None, x: Array, arguments: Options) -> None:
        """Compile the kernels for this rate and dtype once, so that no timing includes that."""
        if (rate, x.dtype) not in self._compiled:
            self.plan(x, arguments)
            self._compiled.add((rate, x.dtype))

    def plan(self, x: Array, arguments: Options) -> "dynops.Plan":
        return dynops.plan(self.name, spec_of(x), **arguments)  # type: ignore[arg-type]


def flag_for(name: str, value: object) -> str:
    """The flag that sets an option to this value, such as `--n-fft` or `--no-center`."""
    return f"--{'no-' * (value is False)}{name.replace('_', '-')}"


def _kind(given: str, preset: str, options: Options) -> str:
    """Choose a key of `KINDS`, and refuse any option that does not belong to that kind."""
    usual = PRESET_KINDS[preset][0] if preset else "power" if "power" in options else "complex"
    kind = given or usual
    if preset and kind not in PRESET_KINDS[preset]:
        raise InvalidValueError(f"--preset {preset} needs --kind {usual}, and not {kind}.")
    kind = KALDI_MFCC if (kind, preset) == ("mfcc", "kaldi") else kind
    for name in (name for name in options if name not in KINDS[kind][1]):
        kinds = (each for each, (_, names) in KINDS.items() if name in names)
        flag = flag_for(name, options[name])
        without = ", without --preset" * (kind == KALDI_MFCC and name in KINDS["mfcc"][1])
        raise InvalidValueError(f"{flag} needs --kind {' or '.join(kinds)}{without}.")
    return kind


def recipe_for(chosen: Options) -> Recipe:
    """Make the recipe, and check its options, so that a wrong one is reported before any file."""
    options = {**chosen}
    given, preset = (str(options.pop(key, "")) for key in ("kind", "preset"))
    resample, _, pad_to = (options.pop(key, None) for key in READING)
    if isinstance(pad_to, float) and not 0 < pad_to <= MOST_PADDED_SECONDS:
        raise InvalidValueError(
            f"--pad-to {pad_to:g} must be in seconds: above 0, and at most {MOST_PADDED_SECONDS}."
        )
    name, _ = KINDS[kind := _kind(given, preset, options)]
    if preset in PRESET_RATES:
        rate = resample if isinstance(resample, int) else PRESET_RATES[preset]
        recipe = Recipe(name, options | {"preset": preset}, rate=rate)
        recipe.features(rate)  # the operator knows what contradicts a preset
        return recipe
    if kind in ("fbank", KALDI_MFCC):
        options = {KALDI_NAMES.get(key, key): value for key, value in options.items()}
        recipe = Recipe(name, options | {"preset": "kaldi"} if name == "mfcc" else options)
    else:
        may_grow = kind in ("log-mel", "mfcc") and not options.keys() & FIX_N_FFT
        options = {"n_fft": DEFAULT_N_FFT, "window": "hann"} | options
        _resolved("stft", {key: options.get(key) for key in FRAMING})
        options |= {"power": 1.0} if kind == "magnitude" else {}
        recipe = Recipe(name, options, fits_n_fft=may_grow)
    any_rate = {"sample_rate": 1} if recipe.has_filters else {}
    check_call(find_operator(name), name, ENDLESS, {**recipe.options, **any_rate})
    return recipe
