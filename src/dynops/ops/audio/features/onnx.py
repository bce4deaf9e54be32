"""The features in operations that ONNX has."""

import numpy as np
import torch
from torch import Tensor

from dynops.bindings.torch.onnx import Inputs, refuse
from dynops.core.prototype import Call
from dynops.ops.audio.features.filters import MelDesign, matrix_of
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, LOG_FACTORS, Features
from dynops.ops.audio.features.settings import resolve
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


def _plus(x: Tensor, number: float, count: int) -> Tensor:
    """Add a number along a last axis of `count`. The optimiser would take a tiny scalar for 0."""
    return x + table(np.full(count, number), x) if number else x


def _filtered(f: Features, s: StftSettings, inputs: Inputs) -> Tensor:
    """The filters' logarithms and any energy, of shape (..., frames, rows)."""
    raw = frames = cut_frames(s, inputs)
    if p := s.preparation:
        if p.dither:
            refuse(f"{s.operator}: dither={p.dither:g}", "Pass dither=0, as for inference.")
        raw = frames - frames.mean(-1, keepdim=True) if p.removes_dc else frames
        frames = raw - p.preemphasis * torch.cat([raw[..., :1], raw[..., :-1]], -1)
    real, imag = transform(s, frames := windowed(s, frames, inputs))
    rows = _plus(real * real + imag * imag, f.epsilon, s.bins)
    rows = rows if f.power == 2 else rows.sqrt() if f.power == 1 else rows ** (f.power / 2)
    if isinstance(f.filters, MelDesign):
        rows = rows @ table(matrix_of(f.filters).T, rows)
    elif f.filters:
        rows = rows @ inputs["filters"].to(rows.dtype).t()
    if f.log != "none":
        rows = LOG_FACTORS[f.log] * _plus(rows, f.offset, f.mels).clamp(min=f.floor).log()
    if not f.energy:
        return rows
    samples = raw if f.energy.is_raw else frames
    energy = (samples * samples).sum(-1, keepdim=True).clamp(min=f.energy.floor).log()
    return torch.cat([energy, rows] if f.is_energy_first else [rows, energy], -1)


def features(call: Call, inputs: Inputs) -> Tensor:
    """The result of `spectrogram`, `log_mel`, `fbank` or `mfcc`."""
    f = resolve(endless(call))
    s = traced(f.stft, inputs["x"])
    rows = _filtered(f, s, inputs).transpose(-1, -2)
    mask = live(s, inputs, rows)

    def within_clips(x: Tensor, otherwise: float) -> Tensor:
        return x if mask is None else torch.where(mask, x, otherwise)

    if f.dynamic_range is not None:
        peaks = within_clips(rows, -torch.inf).amax((-2, -1), keepdim=True)
        rows = torch.maximum(rows, peaks - f.dynamic_range)
    rows = rows if f.rescaling == (0, 1) else (rows + f.rescaling[0]) * f.rescaling[1]
    rows = table(matrix_of(f.cepstra), rows) @ rows if f.cepstra else rows
    if n := f.normalisation:
        count = within_clips(torch.ones_like(rows[..., :1, :]), 0).sum(-1, keepdim=True)
        centred = rows - within_clips(rows, 0).sum(-1, keepdim=True) / count
        squares = within_clips(centred * centred, 0).sum(-1, keepdim=True)
        deviation = (squares / (count - n.ddof).clamp(min=1)).clamp(min=LEAST_VARIANCE).sqrt()
        rows = centred if n.centres else rows
        rows = rows / (deviation + n.guard) if n.scales else rows
    rows = within_clips(rows, f.pad_value)
    return rows.transpose(-1, -2) if f.is_by_frame else rows
