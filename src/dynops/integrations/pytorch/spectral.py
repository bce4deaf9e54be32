"""The gradients of the STFT and of what is built on it. They run on the STFT and its adjoint."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad

from dynops.core.dtypes import Array
from dynops.core.prototype import Call
from dynops.core.tables import table
from dynops.integrations.pytorch import magnitudes
from dynops.integrations.pytorch.binding import bound
from dynops.integrations.pytorch.padding import live_frames, padded, unpadded
from dynops.ops.istft import adjoint
from dynops.ops.istft import settings as inverse
from dynops.ops.matmul.op import MATMUL
from dynops.ops.spectrogram import settings as features
from dynops.ops.spectrogram.filters import mel_matrix
from dynops.ops.stft.op import STFT
from dynops.ops.stft.settings import Settings, resolve
from dynops.ops.stft.windows import named_window
from dynops.runtime.arrays import is_traced

Tensors = Sequence[Any]


_mel_matrix = table(mel_matrix)


def _constant(array: Array, like: torch.Tensor) -> torch.Tensor:
    """Real, in the precision and on the device of `like`."""
    return torch.tensor(array, dtype=like.dtype.to_real(), device=like.device)


def _weights(window: Any, name: Any, length: int, n_fft: int, like: Any) -> Any:
    """The window in the middle of a frame, in the precision of a complex tensor."""
    real = like.dtype.to_real()
    window = _constant(named_window(name, length), like) if window is None else window
    start = (n_fft - length) // 2
    return pad(
        window.to(like.dtype if window.is_complex() else real), (start, n_fft - length - start)
    )


def _by_window(signal: Any, spectra: Any, n_fft: int, hop: int, **options: Any) -> Any:
    """Of a frame's `n_fft` weights. With a hop of `n_fft`, the adjoint lays frames side by side."""
    frames = bound(adjoint.STFT_ADJOINT)(spectra, n_fft=n_fft, hop_length=n_fft, **options)
    products = signal.unfold(-1, n_fft, hop).conj() * frames.unflatten(
        -1, (spectra.shape[-1], n_fft)
    )
    return products.flatten(0, -2).sum(0)


def _through_stft(s: Settings, inputs: Tensors, grad: Any, needs: Any) -> list[Any]:
    """From a gradient for the complex spectra to those for the signal and the window."""
    x, window, lengths = inputs[:3]
    if 0 in grad.shape:
        return [None if each is None else torch.zeros_like(each) for each in (x, window)]
    if lengths is not None:
        grad = torch.where(live_frames(s, lengths, grad.shape[-1]), grad, 0)
    options = {"normalized": s.normalized, "return_complex": not s.onesided}
    by_x = by_window = None
    if needs[0]:
        weights = _weights(window, s.window, s.win_length, s.n_fft, grad)
        whole = bound(adjoint.STFT_ADJOINT)(
            grad, weights, n_fft=s.n_fft, hop_length=s.hop, **options
        )
        by_x = unpadded(s, whole, lengths)
    if needs[1]:
        signal = padded(s, x, lengths, s.n_fft + s.hop * (grad.shape[-1] - 1))
        by_window = _by_window(signal, grad, s.n_fft, s.hop, **options).narrow(
            0, s.window_start, s.win_length
        )
    return [by_x, by_window]


def stft(call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any) -> Tensors:
    s, (grad,) = resolve(call), grads
    return _through_stft(
        s, inputs, grad if s.return_complex else torch.complex(*grad.unbind(-1)), needs
    )


def stft_adjoint(
    call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any
) -> Tensors:
    (spectra, window), (grad,), given = inputs, grads, call.attributes
    n_fft, hop = given["n_fft"], given["hop_length"]
    options = {"normalized": given["normalized"], "return_complex": given["return_complex"]}
    by_spectra = bound(STFT)(
        grad, window, n_fft=n_fft, hop_length=hop, center=False, normalized=given["normalized"]
    )
    return by_spectra, _by_window(grad, spectra, n_fft, hop, **options) if needs[1] else None


def istft(call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any) -> Tensors:
    """The signal is `adjoint(share * spectra, w) / envelope`, whose envelope sums |w|^2."""
    s, (spectra, window), (grad,) = inverse.resolve(call), inputs, grads
    o, weights = (
        s.overlap,
        _weights(window, s.window, s.overlap.win_length, s.overlap.n_fft, spectra),
    )
    framing = {"n_fft": o.n_fft, "hop_length": o.hop}
    bins = torch.arange(s.bins, device=grad.device)[:, None]
    has_mirror = (bins > 0) & (2 * bins != o.n_fft) & (not s.is_complex)
    share = (1 + has_mirror.to(spectra.dtype.to_real())) / (
        o.n_fft**0.5 if s.normalized else o.n_fft
    )

    constant = (bins[: o.n_fft // 2 + 1] == 0).to(spectra.dtype).expand(-1, o.frames)
    envelope = bound(adjoint.STFT_ADJOINT)(constant, (weights.conj() * weights).real, **framing)
    envelope = torch.where(envelope > 0, envelope, 1)
    kept = grad[..., : o.span - o.start]
    scaled = pad(kept, (o.start, o.span - o.start - kept.shape[-1])) / envelope

    by_spectra = share * bound(STFT)(scaled, weights, center=False, **framing)
    by_spectra, by_window = pad(by_spectra, (0, 0, 0, spectra.shape[-2] - s.bins)), None
    if needs[1]:
        shared, kind = share * spectra[..., : s.bins, :], {"return_complex": s.is_complex}
        signal = bound(adjoint.STFT_ADJOINT)(shared, weights, **framing, **kind) / envelope
        through_envelope = (
            (scaled.conj() * signal).real.unfold(-1, o.n_fft, o.hop).flatten(0, -2).sum(0)
        )
        by_window = (
            _by_window(scaled, shared, o.n_fft, o.hop, **kind) - 2 * weights * through_envelope
        )
        by_window = by_window.narrow(0, o.window_start, o.win_length)
    return by_spectra, by_window


def _spectra(s: Settings, call: Call, inputs: Tensors) -> Any:
    """Computed again, which is faster than keeping them."""
    given = features.with_defaults(call) if "preset" in call.attributes else call.attributes
    return bound(STFT)(
        *inputs[:3],
        **{name: given.get(name) for name in ("center", "pad_mode", "align_to_window")},
        n_fft=s.n_fft,
        hop_length=given.get("hop_length"),
        win_length=s.win_length,
        normalized=s.normalized,
        onesided=s.onesided,
        window=s.window if isinstance(s.window, str) else None,
    )


def _through_levels(spectra: Any, levels: Any, power: float, grad: Any) -> Any:
    """Where a level is 0 it has no direction, and gets no gradient."""
    if power in (1, 2) and grad.numel() and not any(map(is_traced, (spectra, levels, grad))):
        return magnitudes.scaled(spectra, grad, levels if power == 1 else None)
    if power != 2:
        safe = torch.where(levels == 0, torch.inf if power < 2 else 0, levels)
        grad = grad / safe if power == 1 else grad * safe ** (1 - 2 / power)
    return spectra * (grad if power == 1 else power * grad)


def spectrogram(
    call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any
) -> Tensors:
    f = features.resolve_spectrogram(call)
    grad = _through_levels(
        _spectra(f.stft, call, inputs), outputs[0] if outputs else None, f.power, grads[0]
    )
    return _through_stft(f.stft, inputs, grad, needs)


def log_mel(call: Call, inputs: Tensors, outputs: Tensors, grads: Tensors, needs: Any) -> Tensors:
    f, lengths, grad = features.resolve_log_mel(call), inputs[2], grads[0]
    spectra = _spectra(f.stft, call, inputs)[..., : grad.shape[-1]]
    levels = spectra.real**2 + spectra.imag**2 if f.power == 2 else spectra.abs() ** f.power
    if isinstance(f.filters, features.MelDesign):
        filters = _constant(_mel_matrix(f.filters), grad)
    else:
        filters = inputs[3].to(grad.dtype)
    live = (
        grad.new_ones((), dtype=torch.bool)
        if lengths is None
        else live_frames(f.stft, lengths, grad.shape[-1])
    )

    product = bound(MATMUL)  # not PyTorch's, whose own gradient would follow autocast
    grad, mels = torch.where(live, grad, 0) * f.rescaling[1], product(filters, levels)
    factor, shifted = features.LOG_FACTORS[f.log], mels + f.offset
    if f.dynamic_range is not None and 0 not in grad.shape:  # what was raised follows the peak
        values = factor * shifted.detach().clamp(min=f.floor).log() if factor else mels.detach()
        values = torch.where(live, values, -torch.inf)
        peaks = values.amax((-2, -1), keepdim=True)
        is_peak, is_raised = values == peaks, values < peaks - f.dynamic_range
        lost = (grad * is_raised).sum((-2, -1), keepdim=True)
        grad = grad * ~is_raised + is_peak * lost / is_peak.sum((-2, -1), keepdim=True).clamp(min=1)
    if factor:
        grad = factor * grad / torch.where(shifted > f.floor, shifted, torch.inf)

    by_spectra = _through_levels(spectra, levels, f.power, product(grad.mT, filters).mT)
    by_filters = product(grad, levels.mT).sum_to_size(filters.shape) if needs[3] else None
    return [*_through_stft(f.stft, inputs, by_spectra, needs), None, by_filters]
