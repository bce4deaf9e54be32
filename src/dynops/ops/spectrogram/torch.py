"""Spectrograms and log-mel features under PyTorch."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.core.operator import Derivative
from dynops.core.tables import table
from dynops.ops.matmul.op import matmul
from dynops.ops.spectrogram import magnitudes
from dynops.ops.spectrogram.filters import mel_matrix
from dynops.ops.spectrogram.settings import LOG_FACTORS, MelDesign, resolve, stft_attributes
from dynops.ops.stft.op import STFT, stft
from dynops.ops.stft.torch import Options, as_constant, live_frames, through_stft
from dynops.runtime.arrays import is_traced
from dynops.runtime.devices import is_on_card

_mel_matrix = table(mel_matrix)


def _spectra(given: Backward) -> Tensor:
    """Computed again, which is faster than keeping them."""
    own, (x, window, lengths) = stft_attributes(given.call), given.inputs[:3]
    attributes: Options = {each.name: own.get(each.name) for each in STFT.prototype.attributes}
    return stft(
        x, window=own.get("window") if window is None else window, lengths=lengths, **attributes
    )


def _through_levels(spectra: Tensor, levels: Tensor, power: float, grad: Tensor) -> Tensor:
    """Where a level is 0 it has no direction, and gets no gradient."""
    is_plain = not (any(map(is_traced, (spectra, levels, grad))) or is_on_card(grad))
    if power in (1, 2) and grad.numel() and is_plain:
        return magnitudes.scaled(spectra, grad, levels if power == 1 else None)
    if power != 2:
        safe = torch.where(levels == 0, torch.inf if power < 2 else 0, levels)
        grad = grad / safe if power == 1 else grad * safe ** (1 - 2 / power)
    return spectra * (grad if power == 1 else power * grad)


def spectrogram_backward(given: Backward) -> Gradients:
    f, levels = resolve(given.call), given.outputs[0] if given.outputs else None
    grad = _through_levels(_spectra(given), levels, f.power, given.grads[0])
    return through_stft(f.stft, given.inputs, grad, given.needs)


def log_mel_backward(given: Backward) -> Gradients:
    call, inputs, _, (grad,), needs = given
    f, lengths = resolve(call), inputs[2]
    spectra = _spectra(given)[..., : grad.shape[-1]]
    levels = spectra.real**2 + spectra.imag**2 if f.power == 2 else spectra.abs() ** f.power
    if isinstance(f.filters, MelDesign):
        filters = as_constant(_mel_matrix(f.filters), grad)
    else:
        filters = inputs[3].to(grad.dtype)
    live = (
        grad.new_ones((), dtype=torch.bool)
        if lengths is None
        else live_frames(f.stft, lengths, grad)
    )

    # Our product, because the gradient of PyTorch's would follow autocast.
    grad, mels = torch.where(live, grad, 0) * f.rescaling[1], matmul(filters, levels)
    factor, shifted = LOG_FACTORS[f.log], mels + f.offset
    if f.dynamic_range is not None and 0 not in grad.shape:  # what was raised follows the peak
        values = factor * shifted.detach().clamp(min=f.floor).log() if factor else mels.detach()
        values = torch.where(live, values, -torch.inf)
        peaks = values.amax((-2, -1), keepdim=True)
        is_peak, is_raised = values == peaks, values < peaks - f.dynamic_range
        lost = (grad * is_raised).sum((-2, -1), keepdim=True)
        grad = grad * ~is_raised + is_peak * lost / is_peak.sum((-2, -1), keepdim=True).clamp(min=1)
    if factor:
        grad = factor * grad / torch.where(shifted > f.floor, shifted, torch.inf)

    by_spectra = _through_levels(spectra, levels, f.power, matmul(grad.mT, filters).mT)
    by_filters = matmul(grad, levels.mT).sum_to_size(filters.shape) if needs[3] else None
    return [*through_stft(f.stft, inputs, by_spectra, needs), None, by_filters]


LOG_MEL = Derivative(log_mel_backward, batched=("x", "lengths"))
SPECTROGRAM = Derivative(
    spectrogram_backward, lambda attributes: attributes["power"] not in (2, None), LOG_MEL.batched
)
