"""Frames and their spectra in operations that ONNX has.

The transform is a product with the DFT matrix, or for long frames two products. ONNX has an STFT,
but ONNX Runtime's takes several times as long, and loses three digits unless `n_fft` is a power
of two.
"""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dynops.bindings.torch.binding import torch_dtype
from dynops.bindings.torch.onnx import Inputs, refuse
from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.settings import StftSettings, resolve
from dynops.ops.audio.framing.torch import emphasised, live_frames, padded
from dynops.ops.audio.framing.windows import named_window

ENDLESS = 1 << 40
MOST_DIRECT = 512  # points of a transform that is one product
MOST_POINTS = 4096  # of any product; its matrix then takes 128 MiB


def table(array: Array, like: Tensor) -> Tensor:
    """A constant like a tensor. It is rounded first, or the file would hold it in float64."""
    return torch.tensor(array.astype(f"f{like.dtype.itemsize}"), device=like.device)


def endless(call: Call) -> Call:
    """The call on a very long signal, so that no setting follows from the example's length."""
    x = call.inputs["x"]
    return replace(call, inputs={**call.inputs, "x": Spec((*x.shape[:-1], ENDLESS), x.dtype)})


def traced(s: StftSettings, x: Tensor) -> StftSettings:
    """The settings with the signal's shape and the count of frames as the exporter follows them."""
    reach = x.shape[-1] - s.covered + s.hop
    reach = reach.clamp(min=0) if isinstance(reach, Tensor) else torch.sym_max(reach, 0)
    signal = cast(Spec, SimpleNamespace(shape=tuple(x.shape), dtype=s.signal.dtype))
    return replace(s, signal=signal, frames=reach // s.hop)


def cut_frames(s: StftSettings, inputs: Inputs) -> Tensor:
    """Emphasise and pad the signal, and cut it into the shape (..., frames, samples)."""
    s, x, lengths = emphasised(s, inputs["x"].to(torch_dtype(s.real)), inputs.get("lengths"))
    run = math.gcd(s.hop, s.width)  # a runtime gathers whole runs of samples much faster
    s = replace(s, frames=(frames := s.frames) + 1)  # a spare one keeps each length above 0
    runs = padded(s, x, lengths).reshape(*s.batch, s.span // run, run)
    starts, steps = (torch.arange(n, device=x.device) for n in (frames, s.width // run))
    index = (starts[:, None] * (s.hop // run) + steps).flatten()
    return runs.index_select(-2, index).reshape(*s.batch, frames, s.width)


def windowed(s: StftSettings, frames: Tensor, inputs: Inputs) -> Tensor:
    """Multiply (..., frames, samples) by the window, with zeros around a short one."""
    if isinstance(s.window, str):
        window = table(named_window(s.window, s.win_length), frames)
    else:
        window = inputs["window"].to(frames.dtype)
    window = window / (window * window).sum().sqrt() if s.has_unit_window else window
    return frames * pad(window, (s.window_start, s.width - s.window_start - s.win_length))


def _roots(rows: int, columns: int, n: int) -> Array:
    """The first rows and columns of the DFT matrix of `n` points."""
    return np.asarray(np.exp(-2j * np.pi / n * (np.outer(range(rows), range(columns)) % n)))


def transform(s: StftSettings, frames: Tensor) -> tuple[Tensor, Tensor]:
    """The real and the imaginary parts of the frames' spectra, of shape (..., frames, bins)."""

    def parts(matrix: Array) -> tuple[Tensor, Tensor]:
        return table(matrix.real, frames), table(matrix.imag, frames)

    n, scale = s.n_fft, s.n_fft**-0.5 if s.normalized else 1
    outer = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0) if n > MOST_DIRECT else 1
    if (inner := n // outer) > MOST_POINTS:
        refuse(f"{s.operator}: n_fft={n}", f"Use a product of two factors up to {MOST_POINTS}.")
    if outer == 1:
        cosines, sines = parts(scale * _roots(s.width, s.bins, n))
        return frames @ cosines, frames @ sines

    # One step of Cooley and Tukey: transform every `outer`th sample, twiddle, transform across.
    batch, rows = frames.shape[:-1], (s.bins - 1) // inner + 1
    x = pad(frames, (0, n - s.width)).reshape(*batch, inner, outer).transpose(-1, -2)
    real, imag = (x @ part for part in parts(scale * _roots(inner, inner, inner)))
    cosines, sines = parts(_roots(outer, inner, n))
    x = torch.cat([real * cosines - imag * sines, real * sines + imag * cosines], -2)
    across = _roots(rows, outer, outer)
    halves = (part @ x for part in parts(np.hstack([across, 1j * across])))
    real, imag = (half.reshape(*batch, rows * inner)[..., : s.bins] for half in halves)
    return real, imag


def live(s: StftSettings, inputs: Inputs, rows: Tensor) -> Tensor | None:
    """Mark the frames of (..., frames) rows that lie within each clip. None means all do."""
    return live_frames(s, inputs["lengths"], rows) if s.lengths and not s.is_silenced else None


def spectra(call: Call, inputs: Inputs) -> Tensor:
    """The result of `stft`."""
    s = traced(resolve(endless(call)), inputs["x"])
    if s.return_complex and torch.jit.is_tracing():
        refuse("stft: with dynamo=False, a complex result", "Pass return_complex=False.")
    both = [x.transpose(-1, -2) for x in transform(s, windowed(s, cut_frames(s, inputs), inputs))]
    if (mask := live(s, inputs, both[0])) is not None:
        both = [torch.where(mask, x, 0) for x in both]
    pairs = torch.stack(both, -1)
    return torch.view_as_complex(pairs) if s.return_complex else pairs
