"""The gradients of the features under PyTorch.

Each `through` function takes a gradient for one step's output, and returns that for its input.
"""

import math
import operator
from dataclasses import replace

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.core.operator import Derivative
from dynops.core.tables import table
from dynops.ops.audio.features import magnitudes
from dynops.ops.audio.features.filters import MelDesign, matrix_of
from dynops.ops.audio.features.kaldi_torch import Frames
from dynops.ops.audio.features.parameters import default_n_fft
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE, LOG_FACTORS, Features, Normalisation
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.framing.torch import (
    Options,
    as_constant,
    emphasised,
    live_frames,
    padded,
    through_emphasis,
    through_stft,
)
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.stft.op import stft
from dynops.ops.matmul.op import matmul
from dynops.runtime.arrays import is_traced
from dynops.runtime.devices import is_on_gpu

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


def recomputed_spectra(
    s: StftSettings, x: Tensor, window: Tensor | None, lengths: Tensor | None
) -> Tensor:
    """Compute the forward call's spectra again, which is faster than keeping them."""
    options: Options = {"normalized": s.normalized, "onesided": s.onesided}
    options |= {"win_length": s.win_length, "window": s.window if window is None else window}
    is_centred = s.pad == s.n_fft // 2 and s.pad_after <= s.pad and s.covered < s.win_length
    if is_centred and not s.is_silenced:
        options |= {"pad_mode": s.pad_mode, "lengths": lengths}
        return stft(x, s.n_fft, s.hop, **options)[..., : s.frames]
    if s.pad or s.pad_after or lengths is not None:
        x = padded(s, x, lengths)
    return stft(x, s.n_fft, s.hop, center=False, **options)


def through_levels(spectra: Tensor, levels: Tensor, power: float, grad: Tensor) -> Tensor:
    """The gradient for spectra, from one for their levels. A level of 0 passes none on."""
    is_plain = not (any(map(is_traced, (spectra, levels, grad))) or is_on_gpu(grad))
    if power in (1, 2) and grad.numel() and is_plain:
        return magnitudes.scaled(spectra, grad, levels if power == 1 else None)
    if power != 2:
        safe = torch.where(levels == 0, torch.inf if power < 2 else 0, levels)
        grad = grad / safe if power == 1 else grad * safe ** (1 - 2 / power)
    return spectra * (grad if power == 1 else power * grad)


def _logs(shifted: Tensor, floor: float, factor: float) -> Tensor:
    return factor * shifted.clamp(min=floor).log()


def _through_log(shifted: Tensor, floor: float, factor: float, grad: Tensor) -> Tensor:
    return factor * grad / torch.where(shifted > floor, shifted, torch.inf)


def _peaks(values: Tensor, live: Tensor) -> Tensor:
    """The greatest value in each clip's live frames."""
    return torch.where(live, values, -torch.inf).amax((-2, -1), keepdim=True)


def _through_clamp(values: Tensor, live: Tensor, dynamic_range: float, grad: Tensor) -> Tensor:
    """The gradient before the clamp. That of the values which were raised goes to the peak."""
    peaks = _peaks(values, live)
    is_peak, is_raised = (values == peaks) & live, values < peaks - dynamic_range
    lost = (grad * is_raised).sum((-2, -1), keepdim=True)
    return grad * ~is_raised + is_peak * lost / is_peak.sum((-2, -1), keepdim=True).clamp(min=1)


def _through_normalisation(n: Normalisation, values: Tensor, live: Tensor, grad: Tensor) -> Tensor:
    """The gradient for rows before their normalisation, which had these `values`."""
    count = live.expand_as(grad).sum(-1, keepdim=True).clamp(min=1)

    def centred(rows: Tensor) -> Tensor:
        return torch.where(live, rows - torch.where(live, rows, 0).sum(-1, keepdim=True) / count, 0)

    result = centred(grad) if n.centres else grad
    if not n.scales:
        return result
    distances, divisor = centred(values), (count - n.ddof).clamp(min=1)
    variance = distances.square().sum(-1, keepdim=True) / divisor
    scaled = distances if n.centres else torch.where(live, values, 0)
    along = (grad * scaled).sum(-1, keepdim=True)
    deviation = variance.clamp(min=LEAST_VARIANCE).sqrt()
    by_variance = along * (variance > LEAST_VARIANCE) / (divisor * deviation)
    return (result - distances * (by_variance / (deviation + n.guard))) / (deviation + n.guard)


def _through_clip(f: Features, rows: Tensor, live: Tensor, grad: Tensor) -> Tensor:
    """The gradient for the filtered `rows`, back through normalisation, DCT and clamp."""
    cosines = as_constant(_matrix_of(f.cepstra), grad) if f.cepstra else None
    if f.normalisation:
        values = rows
        if f.dynamic_range is not None:
            values = torch.maximum(rows, _peaks(rows, live) - f.dynamic_range)
        values = (values + f.rescaling[0]) * f.rescaling[1]
        values = values if cosines is None else matmul(cosines, values)
        grad = _through_normalisation(f.normalisation, values, live, grad)
    grad = (grad if cosines is None else matmul(cosines.mT, grad)) * f.rescaling[1]
    if f.dynamic_range is None:
        return grad
    return _through_clamp(rows.detach(), live, f.dynamic_range, grad)


def backward(given: Backward) -> Gradients:
    """The gradients of `log_mel`, `fbank` and `mfcc`.

    The matrix products are ours, because the gradient of PyTorch's would follow autocast.
    """
    f, (grad,), needs = resolve(given.call), given.grads, given.needs
    s, inputs = f.stft, given.inputs
    x, window, lengths = (inputs[0], None, inputs[1]) if s.operator == "fbank" else inputs[:3]
    if 0 in grad.shape:
        return [None if each is None else torch.zeros_like(each) for each in inputs]
    grad, norm = grad.mT if f.is_by_frame else grad, None
    if s.has_unit_window:
        if window is None:
            window = as_constant(named_window(str(s.window), s.win_length), grad)
        norm = torch.linalg.vector_norm(window := window.to(grad.dtype))
        s, window = replace(s, has_unit_window=False), window / norm
    # Run the pipeline forwards again, as far as the filters.
    own_lengths, (s, x, lengths) = lengths, emphasised(s, x, lengths)
    frames = Frames.of(s, x.to(grad.dtype), lengths) if s.preparation else None
    spectra = frames.spectra() if frames else recomputed_spectra(s, x, window, lengths)
    if f.power == 2 or f.epsilon:
        levels = spectra.real**2 + spectra.imag**2
        levels = (levels + f.epsilon).sqrt() if f.epsilon else levels
    else:
        levels = spectra.abs() ** f.power
    if isinstance(f.filters, MelDesign):
        filters = as_constant(_matrix_of(f.filters), grad)
    else:
        filters = inputs[3].to(grad.dtype)
    factor, mels = LOG_FACTORS[f.log], matmul(filters, levels)
    energies = frames.energies() if frames and f.energy else None

    # Go backwards through the steps on whole clips, and through the logarithms.
    live = grad.new_ones((), dtype=torch.bool) if lengths is None else live_frames(s, lengths, grad)
    rows = mels
    if f.whole_clip_option:
        grad = grad.contiguous()
        rows = _logs(mels + f.offset, f.floor, factor) if factor else mels
        if f.energy:
            parts = [rows, _logs(energies, f.energy.floor, 1)]
            rows = torch.cat(parts[:: -1 if f.is_energy_first else 1], -2)
    grad, by_energy = _through_clip(f, rows, live, torch.where(live, grad, 0)), None
    if f.energy:
        by_log = grad.narrow(-2, f.energy_row, 1)
        by_energy = _through_log(energies, f.energy.floor, 1, by_log)
        grad = grad.narrow(-2, int(f.is_energy_first), f.mels)
    grad = _through_log(mels + f.offset, f.floor, factor, grad) if factor else grad

    # Go backwards through the filters, the levels and the transform.
    by_spectra = through_levels(spectra, levels, f.power, matmul(grad.mT, filters).mT)
    if frames:
        return [frames.backward(by_spectra, by_energy, lengths)]
    by_filters = matmul(grad, levels.mT).sum_to_size(filters.shape) if needs[3] else None
    by_x, by_window = through_stft(s, (x, window, lengths), by_spectra, needs)
    if norm is not None and by_window is not None:  # the window's own scale changes nothing
        by_window = (by_window - window * (window * by_window).sum()) / norm
    by_x = None if by_x is None else through_emphasis(f.stft, by_x, own_lengths)
    return [by_x, by_window, None, by_filters]


FEATURES = Derivative(backward, batched=("x", "lengths"))
