"""The features in operations that ONNX has."""

import numpy as np
import torch
from torch import Tensor

from dynops.bindings.torch.onnx import Inputs, refuse
from dynops.core.prototype import Call
from dynops.ops.audio.features.filters import MelDesign, matrix_of
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.features.torch import finished, floored_logs
from dynops.ops.audio.framing.onnx import (
    cut_frames,
    endless,
    live,
    table,
    traced,
    transform,
    windowed,
)
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.torch import prepared


def _plus(x: Tensor, number: float, count: int) -> Tensor:
    """Add a number along a last axis of `count`. The optimiser would take a tiny scalar for 0."""
    return x + table(np.full(count, number), x) if number else x


def _filtered(f: Features, s: StftSettings, inputs: Inputs) -> Tensor:
    """The filters' logarithms and any energy, of shape (..., frames, rows)."""
    raw = frames = cut_frames(s, inputs)
    if p := s.preparation:
        if p.dither:
            refuse(f"{s.operator}: dither={p.dither:g}", "Pass dither=0, as for inference.")
        raw, frames = prepared(p, frames)
    real, imag = transform(s, frames := windowed(s, frames, inputs))
    rows = _plus(real * real + imag * imag, f.epsilon, s.bins)
    rows = rows if f.power == 2 else rows.sqrt() if f.power == 1 else rows ** (f.power / 2)
    if isinstance(f.filters, MelDesign):
        rows = rows @ table(matrix_of(f.filters).T, rows)
    elif f.filters:
        rows = rows @ inputs["filters"].to(rows.dtype).t()
    if f.log != "none":
        # Silence must not meet the runtime's logarithm, whose last bit may vary along a row.
        floor = max(f.floor, f.offset) if isinstance(f.filters, MelDesign) else f.floor
        rows = floored_logs(_plus(rows, f.offset, f.mels), floor, LOG_FACTORS[f.log])
    if not f.energy:
        return rows
    samples = raw if f.energy.is_raw else frames
    energy = floored_logs((samples * samples).sum(-1, keepdim=True), f.energy.floor, 1)
    return torch.cat([energy, rows] if f.is_energy_first else [rows, energy], -1)


def features(call: Call, inputs: Inputs) -> Tensor:
    """The result of `spectrogram`, `log_mel`, `fbank` or `mfcc`."""
    f = resolve(endless(call))
    s = traced(f.stft, inputs["x"])
    rows = _filtered(f, s, inputs).transpose(-1, -2)
    return finished(f, rows, live(s, inputs, rows))


FEATURES = features
