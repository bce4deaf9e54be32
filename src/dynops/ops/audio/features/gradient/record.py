"""The operator that gives a feature operator's gradient, and its reference in NumPy."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.operator import InFolder, OpDef
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec, spec_of
from dynops.ops.audio.features.filters import MelDesign, matrix_of
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.preparation import prepared
from dynops.ops.audio.framing.reference import cut_frames, spectra_of, weights_of
from dynops.ops.audio.framing.settings import StftSettings


def has_kernel(s: StftSettings) -> bool:
    """Whether the fused pass takes these frames: real ones, with one side of their spectra."""
    return s.is_real and s.onesided


def infer(call: Call) -> tuple[Spec, ...]:
    """The result has the shape of the signal, and the dtype of the features."""
    f, grad = resolve(call), call.inputs["grad"]
    s = f.stft
    fits = f.by_rows(grad).shape == (*s.batch, f.rows, s.frames) and grad.dtype == s.real
    if not (fits and has_kernel(s) and grad.size):
        raise InvalidValueError(f"{call.operator}: {grad} is no gradient that the kernels take.")
    return (Spec(s.signal.shape, s.real),)


def _by_frames(f: Features, s: StftSettings, inputs: Mapping[str, Array], grad: Array) -> Array:
    """The gradient for each frame's samples, of shape (..., frames, samples)."""
    p, raw = s.preparation, cut_frames(s, inputs["x"])
    raw, frames = prepared(p, raw) if p else (raw, raw)
    spectra, weights = spectra_of(s, inputs, frames), weights_of(s, inputs, frames).real
    sizes = np.sqrt(abs(spectra) ** 2 + f.epsilon) if f.epsilon else abs(spectra)
    by_levels = grad[..., int(f.is_energy_first) :, :][..., : f.mels, :]
    if f.filters:
        matrix = matrix_of(f.filters) if isinstance(f.filters, MelDesign) else inputs["filters"]
        matrix = matrix.astype(grad.dtype)
        if f.log != "none":
            mels = matrix @ sizes**f.power + f.offset
            by_levels = LOG_FACTORS[f.log] * by_levels / np.where(mels <= f.floor, np.inf, mels)
        by_levels = matrix.T @ by_levels
    sizes = np.where(sizes == 0, 1, sizes)
    by_spectra = spectra / sizes * (by_levels * f.power * sizes ** (f.power - 1))
    gain = s.n_fft**0.5 if s.normalized else s.n_fft
    inverse = np.fft.ifft(by_spectra.swapaxes(-1, -2), s.n_fft).real.astype(grad.dtype)
    by_frames: Array = inverse[..., : s.width] * (gain * weights)
    if not p:
        return by_frames
    by_raw = 0
    if p.energy:
        counted = raw if p.energy.is_raw else frames * weights
        energy = (counted**2).sum(-1, keepdims=True)
        energy = np.where(energy <= p.energy.floor, np.inf, energy)
        by_counted = 2 * counted * grad[..., f.energy_row, :, None] / energy
        by_raw = by_counted if p.energy.is_raw else 0
        by_frames += 0 if p.energy.is_raw else by_counted * weights
    by_earlier = -p.preemphasis * by_frames
    by_frames[..., :-1] += by_earlier[..., 1:]
    by_frames[..., 0] += by_earlier[..., 0]
    by_frames += by_raw
    return by_frames - by_frames.mean(-1, keepdims=True) if p.removes_dc else by_frames


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    f = resolve(call)
    s, grad = f.stft, inputs["grad"].swapaxes(-1, -2) if f.is_by_frame else inputs["grad"]
    result = np.zeros(s.signal.shape, grad.dtype)
    for index in np.ndindex(s.batch):
        known = int(inputs["lengths"][index]) if s.lengths else s.length
        x = inputs["x"][index][:known].astype(grad.dtype)
        x = np.pad(x, (0, s.length - known)) if s.is_silenced else x
        frames = min(s.frames, int(s.count_frames(np.asarray(len(x)))))
        alone = replace(s, signal=spec_of(x), lengths=None, frames=frames)
        if frames:
            by_frames = _by_frames(f, alone, {**inputs, "x": x}, grad[index][:, :frames])
            # Framing the samples' numbers, from 1 on, shows which one each place has copied.
            numbers = cut_frames(replace(alone, preemphasis=0), np.arange(1, len(x) + 1))
            by_x = np.zeros(len(x) + 2, grad.dtype)
            np.add.at(by_x, numbers, by_frames)
            result[index][:known] = (by_x[1:-1] - s.preemphasis * by_x[2:])[:known]
    return (result,)


def gradient_of(operator: OpDef) -> OpDef:
    """The operator that takes a call's arguments and `grad`, and gives the gradient for `x`.

    `grad` is for the filtered rows, which come before any clamp, cosine transform or normalisation.
    """
    own, grad = operator.prototype, Operand(("float32", "float64"), min_rank=2, name="grad")
    return OpDef(
        replace(own, name=f"{own.name}_gradient", inputs=(*own.inputs, grad)),
        infer,
        reference,
        flops=lambda call: 2 * operator.flops(call),
        implementations=InFolder(__package__, lambda module: module.GRADIENT),
        bindings=InFolder(__package__, lambda module: module.GRADIENT),
    )
