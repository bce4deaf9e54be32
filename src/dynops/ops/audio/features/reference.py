"""The features in plain NumPy."""

from collections.abc import Mapping

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.operator import Noise
from dynops.core.prototype import Call
from dynops.ops.audio.features.filters import MelDesign, matrix_of
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, LOG_FACTORS, Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.preparation import prepared
from dynops.ops.audio.framing.reference import clip_by_clip, cut_frames, spectra_of
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.windows import named_window


def _filtered(
    f: Features, s: StftSettings, inputs: Mapping[str, Array], noise: Noise | None
) -> Array:
    """The rows before any step on the whole clip: the filters' logarithms, and any energy."""
    x = inputs["x"]
    frames = cut_frames(s, x.astype(np.float64) if x.dtype.kind == "i" else x)
    raw, frames = prepared(s.preparation, frames) if s.preparation else (frames, frames)
    sizes: Array = np.abs(spectra_of(s, inputs, frames))
    if noise and sizes.size:
        # An FFT's error is relative to its whole frame. A logarithm magnifies that in a faint bin.
        usual = np.sqrt((sizes**2).mean(-2, keepdims=True))
        errors = np.random.default_rng(noise.seed).uniform(-noise.size, noise.size, sizes.shape)
        sizes = abs(sizes + usual * errors)
    levels = np.sqrt(sizes**2 + f.epsilon) if f.epsilon else sizes**f.power
    if f.filters:
        matrix = matrix_of(f.filters) if isinstance(f.filters, MelDesign) else inputs["filters"]
        levels = matrix.astype(levels.dtype) @ levels
    if f.log != "none":
        levels = LOG_FACTORS[f.log] * np.log(np.maximum(levels + f.offset, f.floor))
    if not f.energy:
        return levels
    window = named_window(str(s.window), s.width).astype(raw.dtype)
    samples = raw if f.energy.is_raw else frames * window
    energy = np.log(np.maximum((samples**2).sum(-1), f.energy.floor))[..., None, :]
    return np.concatenate([energy, levels] if f.is_energy_first else [levels, energy], -2)


def reference(
    call: Call, inputs: Mapping[str, Array], noise: Noise | None = None
) -> tuple[Array, ...]:
    f = resolve(call)

    def compute(s: StftSettings, own: Mapping[str, Array]) -> Array:
        rows = _filtered(f, s, own, noise)
        if f.dynamic_range is not None:
            peaks = rows.max((-2, -1), keepdims=True, initial=-np.inf)
            rows = np.maximum(rows, peaks - f.dynamic_range)
        rows = (rows + f.rescaling[0]) * f.rescaling[1]
        rows = matrix_of(f.cepstra).astype(rows.dtype) @ rows if f.cepstra else rows
        if (n := f.normalisation) and s.frames:
            shifted = rows - rows[..., :1]  # so that a constant row leaves no rounding to magnify
            centred = shifted - shifted.mean(-1, keepdims=True)
            variance = (centred**2).sum(-1, keepdims=True) / max(s.frames - n.ddof, 1)
            rows = centred if n.centres else rows
            deviation = np.sqrt(np.maximum(variance, LEAST_VARIANCE))
            rows = rows / (deviation + n.guard) if n.scales else rows
        return rows

    result = clip_by_clip(f.stft, inputs, compute, f.pad_value)
    return (result.swapaxes(-1, -2) if f.is_by_frame else result,)


def baseline(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """The reference in the result's precision, which for integer samples is float32."""
    x = inputs["x"]
    return reference(call, {**inputs, "x": x.astype(np.float32) if x.dtype.kind == "i" else x})
