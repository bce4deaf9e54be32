"""The records of spectrogram and log_mel."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dynops.core.device import Device
from dynops.core.dtypes import REALS, Array, compute_dtype
from dynops.core.operator import Operator
from dynops.core.prototype import Attribute, Call, Operand, Prototype
from dynops.core.spec import Spec, c_strides
from dynops.ops.spectrogram import cases
from dynops.ops.spectrogram.filters import warn_of_empty_filters
from dynops.ops.spectrogram.launches import kernels
from dynops.ops.spectrogram.reference import features_of
from dynops.ops.spectrogram.settings import (
    LOG_FACTORS,
    Features,
    MelDesign,
    resolve_log_mel,
    resolve_spectrogram,
)
from dynops.ops.spectrogram.tiling import FeatureTiling, tile
from dynops.ops.stft import op as stft

MAX_MELS = 1 << 16
SIGNAL, WINDOW, LENGTHS = stft.PROTOTYPE.inputs
LEVELS = (Operand("out", ("float32", "float64")),)
FRAMING = ("n_fft", "hop_length", "win_length", "center", "pad_mode", "normalized")

SPECTROGRAM_PROTOTYPE = Prototype(
    "spectrogram",
    (SIGNAL, WINDOW, LENGTHS),
    LEVELS,
    (*stft.attributes(*FRAMING, "onesided", "align_to_window"), Attribute("power", float, 2.0)),
    for_none=(("power", "For complex spectra, call stft."),),
)

# No defaults here: a preset must be able to tell what the caller has set.
LOG_MEL_PROTOTYPE = Prototype(
    "log_mel",
    (
        *(replace(operand, dtypes=REALS) for operand in (SIGNAL, WINDOW)),
        LENGTHS,
        Operand("filters", REALS, min_rank=2, max_rank=2, required=False),
    ),
    LEVELS,
    (
        Attribute("sample_rate", float, required=True),
        Attribute("preset", str, choices=("whisper",)),
        *(replace(each, default=None, required=False) for each in stft.attributes(*FRAMING)),
        Attribute("n_mels", int, minimum=1, maximum=MAX_MELS),
        Attribute("mel_scale", str, choices=("slaney", "htk")),
        Attribute("mel_norm", bool),
        Attribute("log", str, choices=(*LOG_FACTORS,)),
        *(
            Attribute(name, float)
            for name in ("f_min", "f_max", "power", "floor", "offset", "dynamic_range")
        ),
    ),
    for_none=(
        ("window", "For no window, pass window='boxcar'."),
        ("power", "For magnitudes, pass power=1; for complex spectra, call stft."),
        ("mel_norm", "For filters that are not normalised, pass mel_norm=False."),
        ("log", "For no logarithm, pass log='none'."),
    ),
)


def _operator(
    prototype: Prototype, resolve: Callable[[Call], Features], **samples: Any
) -> Operator:
    def infer(call: Call) -> tuple[Spec, ...]:
        """Bins are stored frame by frame, as the STFT's; mels in C order, as models take them."""
        features = resolve(call)
        s, real = features.stft, compute_dtype(features.stft.signal.dtype)
        if isinstance(features.filters, MelDesign):
            warn_of_empty_filters(features.filters)
        *batch, frame, row = c_strides((*s.batch, s.frames, features.rows), real.itemsize)
        return (
            Spec(
                (*s.batch, features.rows, s.frames),
                real,
                None if features.filters else (*batch, row, frame),
            ),
        )

    def tiling(call: Call, outputs: tuple[Spec, ...], device: Device) -> FeatureTiling:
        return tile(resolve(call), outputs[0], device)

    def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        return (features_of(resolve(call), inputs),)

    def flops(call: Call) -> int:
        return stft.flops(resolve(call).stft)

    return Operator(prototype, infer, tiling, kernels, reference, flops, **samples)


SPECTROGRAM = _operator(
    SPECTROGRAM_PROTOTYPE,
    resolve_spectrogram,
    cases=cases.SPECTROGRAM_CASES,
    refusals=cases.SPECTROGRAM_REFUSALS,
    workloads=cases.SPECTROGRAM_WORKLOADS,
)
LOG_MEL = _operator(
    LOG_MEL_PROTOTYPE,
    resolve_log_mel,
    cases=cases.LOG_MEL_CASES,
    refusals=cases.LOG_MEL_REFUSALS,
    workloads=cases.LOG_MEL_WORKLOADS,
)
