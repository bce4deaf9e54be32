"""The features as compositions of PyTorch's operations, with `stft` and `matmul`.

Autograd takes from these what the fused backward pass does not give: second derivatives, and the
gradients of windows and filters. The products are ours, because PyTorch's would follow autocast.
"""

import math
import operator
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynops.core.spec import ceil_div
from dynops.core.tables import table
from dynops.ops.audio.features.filters import Cepstra, MelDesign, matrix_of
from dynops.ops.audio.features.parameters import default_n_fft
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, LOG_FACTORS, Features, Normalisation
from dynops.ops.audio.framing.preparation import Preparation
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.torch import (
    Options,
    as_constant,
    emphasised,
    live_frames,
    padded,
    prepared,
)
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.stft.op import stft
from dynops.ops.matmul.op import matmul

Inputs = Mapping[str, Tensor]  # by name, without those that are absent

_matrix_of = table(matrix_of)
_default_n_fft = torch.compiler.assume_constant_result(default_n_fft)


def _constant(value: object) -> object:
    """Make `torch.compile` specialise on a symbolic number, by a call that keeps its value."""
    if isinstance(value, int):
        return operator.index(value)
    return math.ldexp(value, 0) if isinstance(value, float) else value


def constant_n_fft(*values: object) -> int:
    """`default_n_fft` for `torch.compile`, which runs the search instead of tracing it."""
    return int(_default_n_fft(*[_constant(value) for value in values]))


def _spectra(s: StftSettings, x: Tensor, window: Tensor | None, lengths: Tensor | None) -> Tensor:
    """The complex spectra of a framing that has no pre-emphasis and no preparation."""
    options: Options = {"normalized": s.normalized, "onesided": s.onesided}
    options |= {"win_length": s.win_length, "window": s.window if window is None else window}
    is_centred = s.pad == s.n_fft // 2 and s.pad_after <= s.pad and s.covered < s.win_length
    if is_centred and not s.is_silenced:
        options |= {"pad_mode": s.pad_mode, "lengths": lengths}
        return stft(x, s.n_fft, s.hop, **options)[..., : s.frames]
    if s.pad or s.pad_after or lengths is not None:
        x = padded(s, x, lengths)
    return stft(x, s.n_fft, s.hop, center=False, **options)


def _cut_frames(s: StftSettings, signal: Tensor) -> Tensor:
    """Cut a padded signal into the shape (..., frames, samples), by slices of whole hops.

    The gradient of indexing would be summed in no fixed order, and that of `unfold` has no `vmap`.
    """
    depth = ceil_div(s.width, s.hop)
    hops = pad(signal, (0, depth * s.hop - s.width)).unflatten(-1, (-1, s.hop))
    return torch.cat([hops.narrow(-2, n, s.frames) for n in range(depth)], -1)[..., : s.width]


def _kaldi_spectra(
    s: StftSettings, p: Preparation, x: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The complex spectra of Kaldi's frames, and the samples that each one's energy counts."""
    raw, ready = prepared(p, _cut_frames(s, padded(s, x, lengths)))
    windowed = ready * as_constant(named_window(str(s.window), s.width), x)
    side_by_side = pad(windowed, (0, s.n_fft - s.width)).flatten(-2)
    return stft(side_by_side, s.n_fft, s.n_fft, center=False), raw if p.has_raw_energy else windowed


def matrix(design: MelDesign | Cepstra, like: Tensor) -> Tensor:
    """The filters or the cosine transform, in the precision and on the device of `like`."""
    return as_constant(_matrix_of(design), like)


def only(live: Tensor | None, values: Tensor, otherwise: float = 0) -> Tensor:
    """The values in the live frames, and a number in the rest. With no mask, all are live."""
    return values if live is None else torch.where(live, values, otherwise)


def _levels(f: Features, spectra: Tensor) -> Tensor:
    """Each bin's magnitude to the power. A bin of 0 passes no gradient on."""
    if f.power == 2 or f.epsilon:
        squares = spectra.real**2 + spectra.imag**2
        return (squares + f.epsilon).sqrt() if f.epsilon else squares
    is_zero = spectra == 0
    return torch.where(is_zero, 0, torch.where(is_zero, 1, spectra).abs() ** f.power)


def floored_logs(values: Tensor, floor: float, factor: float) -> Tensor:
    """The scaled logarithm above a floor. A value at the floor passes no gradient on."""
    is_low, least = values <= floor, factor * math.log(floor) if floor else -math.inf
    return torch.where(is_low, least, factor * torch.where(is_low, 1, values).log())


def filtered_rows(f: Features, inputs: Inputs) -> Tensor:
    """The pipeline up to its filtered rows: (..., rows, frames), with zeros past each clip."""
    x, window, lengths = inputs["x"], inputs.get("window"), inputs.get("lengths")
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    s, x, own_lengths = emphasised(f.stft, x, lengths)
    if s.has_unit_window:
        if window is None:
            window = as_constant(named_window(str(s.window), s.win_length), x)
        window = window.to(x.dtype) / torch.linalg.vector_norm(window.to(x.dtype))
    if s.preparation:
        spectra, counted = _kaldi_spectra(s, s.preparation, x, own_lengths)
    else:
        spectra = _spectra(s, x, window, own_lengths)
    rows = _levels(f, spectra)
    if isinstance(f.filters, MelDesign):
        rows = matmul(matrix(f.filters, x), rows)
    elif f.filters:
        rows = matmul(inputs["filters"].to(x.dtype), rows)
    if f.log != "none":
        rows = floored_logs(rows + f.offset, f.floor, LOG_FACTORS[f.log])
    if f.energy:
        energies = floored_logs(counted.square().sum(-1)[..., None, :], f.energy.floor, 1)
        rows = torch.cat([energies, rows] if f.is_energy_first else [rows, energies], -2)
    return rows if lengths is None else only(live_frames(f.stft, lengths, rows), rows)


def unnormalised(f: Features, rows: Tensor, live: Tensor | None) -> Tensor:
    """Take filtered rows through any clamp, rescaling and cosine transform."""
    if f.dynamic_range is not None:
        peaks = only(live, rows, -math.inf).amax((-2, -1), keepdim=True)
        rows = rows.clamp(min=peaks - f.dynamic_range)
    rows = rows if f.rescaling == (0, 1) else (rows + f.rescaling[0]) * f.rescaling[1]
    return matmul(matrix(f.cepstra, rows), rows) if f.cepstra else rows


def count_live(rows: Tensor, live: Tensor | None) -> Tensor:
    """How many live frames each clip has, or 1 if it has none."""
    if live is None:
        return rows.new_ones(rows.shape[-1]).sum()
    return live.sum(-1, keepdim=True).clamp(min=1).to(rows.dtype)


def centred(rows: Tensor, live: Tensor | None) -> Tensor:
    """Each row less its mean over the live frames, with zeros in the rest."""
    return only(live, rows - only(live, rows).sum(-1, keepdim=True) / count_live(rows, live))


def distances_from_mean(rows: Tensor, live: Tensor | None) -> Tensor:
    """Each row less its mean, and exactly 0 if it is constant: scaling would magnify rounding."""
    # The sum gives the axis a fixed length of 1. To an exporter, the slice might be empty.
    first = rows[..., :1].sum(-1, keepdim=True)
    return centred(rows - first.detach(), live)


def variance_of(n: Normalisation, distances: Tensor, live: Tensor | None) -> tuple[Tensor, Tensor]:
    """The variance of each centred row, and its divisor."""
    divisor = (count_live(distances, live) - n.ddof).clamp(min=1)
    return distances.square().sum(-1, keepdim=True) / divisor, divisor


def finished(f: Features, rows: Tensor, live: Tensor | None) -> Tensor:
    """Take filtered rows through the rest of the pipeline, to the operator's result."""
    rows = unnormalised(f, rows, live)
    if n := f.normalisation:
        distances = distances_from_mean(rows, live)
        rows = distances if n.centres else rows
        deviation = variance_of(n, distances, live)[0].clamp(min=LEAST_VARIANCE).sqrt()
        rows = rows / (deviation + n.guard) if n.scales else rows
    rows = only(live, rows, f.pad_value)
    return rows.transpose(-1, -2) if f.is_by_frame else rows  # ONNX has no `mT`
