"""The parameters that the feature operators have in common. Kaldi's own are in `kaldi.py`."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from dynops.core.dtypes import REALS
from dynops.core.errors import Error
from dynops.core.prototype import NOT_NEGATIVE, NUMBER_OR_NAME, POSITIVE, Attribute, Operand, Rule
from dynops.ops.audio.features.filters import MEL_FILTERS, N_MELS, MelDesign, fitting_n_fft
from dynops.ops.audio.features.pipeline import LOG_FACTORS
from dynops.ops.audio.features.presets import PRESETS, unless_preset
from dynops.ops.audio.framing import windows
from dynops.ops.audio.framing.parameters import N_FFT, PAD_MODE, SIGNAL, WINDOW, Window
from dynops.ops.audio.framing.settings import SILENCE
from dynops.runtime.arrays import ArrayLike, is_compiling

PCM = replace(SIGNAL, dtypes=(*REALS, "int16"), dtype_hint="")
AMOUNT = Attribute(default=0.0, rule=NOT_NEGATIVE)
Amount = Annotated[float | None, AMOUNT]
On = Annotated[bool | None, Attribute(default=True)]
Off = Annotated[bool | None, Attribute(default=False)]
FRACTION = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")
Preemphasis = Annotated[float | None, Attribute(default=0.0, rule=FRACTION, known_as=("preemph",))]

NO_WINDOW = unless_preset("For no window, pass window='boxcar'.")
NO_POWER = unless_preset("For magnitudes, pass power=1; for complex spectra, call stft.")
NO_LOG = unless_preset("For no logarithm, pass log='none'.")
DEFAULT_N_FFT, DEFAULT_N_MELS = 400, 80
IMMUTABLE = {int, float, str, type(None)}


def default_n_fft(rate: object, n_mels: object, f_min: object, f_max: object, scale: object) -> int:
    """The `n_fft` that a call will get, from arguments that have not been checked yet."""
    values = rate or 0, DEFAULT_N_FFT, n_mels or DEFAULT_N_MELS, f_min, f_max, scale, False
    try:
        checked = [*map(MEL_FILTERS.check_attribute, MEL_FILTERS.attributes, values)]
        return fitting_n_fft("", MelDesign.checked("", *checked))  # type: ignore[arg-type]
    except Error:
        return 1  # the call's own checks then report the fault, under the operator's name


_cached_n_fft = functools.lru_cache(64, typed=True)(default_n_fft)


def _spelled(window: object, arguments: Mapping[str, object]) -> object:
    """Spell a window as `stft` does, but give a callable the default `n_fft` if it needs one."""
    preset = PRESETS["log_mel"].get(str(arguments.get("preset")), {})
    if callable(window) and (length := arguments["win_length"] or preset.get("win_length")):
        return windows.spelled(window, {"win_length": length})
    if not callable(window) or arguments["n_fft"]:
        return windows.spelled(window, arguments)
    if arguments["preset"] or arguments["filters"] is not None:
        n_fft = preset.get("n_fft", DEFAULT_N_FFT)
    else:
        band = arguments["f_min"], arguments["f_max"], arguments["mel_scale"]
        design = arguments["sample_rate"], arguments["n_mels"], *band
        if is_compiling():
            from dynops.ops.audio.features.torch import constant_n_fft

            n_fft = constant_n_fft(*design)
        else:
            is_immutable = IMMUTABLE.issuperset(map(type, design))
            n_fft = (_cached_n_fft if is_immutable else default_n_fft)(*design)
    return windows.spelled(window, {"n_fft": n_fft})


def _has_log(attributes: Mapping[str, object]) -> bool:
    return attributes["log"] != "none"


def _may_scale(attributes: Mapping[str, object]) -> bool:
    return bool(attributes["norm_vars"]) or attributes.get("preset") == "nemo"


# The signatures leave each default as None, so that a preset can tell what the caller has set.
MelFft = Annotated[int | None, replace(N_FFT, default=DEFAULT_N_FFT)]
MelWindow = Annotated[Window, replace(WINDOW, dtypes=REALS, for_none=NO_WINDOW, spelling=_spelled)]
PadMode = Annotated[str | None, replace(PAD_MODE, default="reflect")]
Power = Annotated[float | None, Attribute(default=2.0, rule=POSITIVE, for_none=NO_POWER)]
NMels = Annotated[int | None, replace(N_MELS, default=DEFAULT_N_MELS)]
Filters = Annotated[ArrayLike | None, Operand(REALS, min_rank=2, max_rank=2)]
Log = Annotated[str | None, Attribute(default="ln", choices=(*LOG_FACTORS,), for_none=NO_LOG)]
Floor = Annotated[
    float | None, replace(AMOUNT, default=1e-10, known_as=("amin",), is_used=_has_log)
]
LogOffset = Annotated[float | None, replace(AMOUNT, is_used=_has_log)]
RANGE = Attribute(rule=Rule(lambda value: value >= 0, "0 or more"), known_as=("top_db",))
NormMeans = Annotated[bool | None, Attribute(known_as=("subtract_mean", "normalize_means"))]
NormVars = Annotated[bool | None, Attribute(default=False, known_as=("normalize_vars",))]
Ddof = Annotated[int | None, Attribute(default=0, minimum=0, maximum=1, is_used=_may_scale)]
PadValue = Annotated[
    float | str | None,
    Attribute(type=NUMBER_OR_NAME, default=0.0, choices=(SILENCE,), known_as=("padding_value",)),
]
