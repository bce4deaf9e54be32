"""The inverse STFT and the adjoint under PyTorch."""

import torch
from torch.nn.functional import pad

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.core.operator import Derivative
from dynops.ops.audio.framing.torch import Options, frame_weights, lengths_on, window_gradient
from dynops.ops.audio.istft.op import stft_adjoint
from dynops.ops.audio.istft.settings import resolve
from dynops.ops.audio.stft.op import stft


def adjoint_backward(given: Backward) -> Gradients:
    """The gradients of the adjoint. That for its spectra is an STFT."""
    s, (spectra, window), (grad,) = resolve(given.call), given.inputs, given.grads
    n_fft, hop = s.overlap.n_fft, s.overlap.hop
    by_spectra = stft(grad, n_fft, hop, window=window, center=False, normalized=s.normalized)
    if not given.needs[1]:
        return [by_spectra]
    options = {"normalized": s.normalized, "return_complex": s.return_complex}
    return by_spectra, window_gradient(grad, spectra, n_fft, hop, **options)


def backward(given: Backward) -> Gradients:
    """The gradients of `istft`, which is `adjoint(share * spectra, window) / envelope`.

    The envelope is the overlap-add of the window's squared magnitudes.
    """
    s, (spectra, window, lengths), (grad,) = resolve(given.call), given.inputs, given.grads
    o = s.overlap
    weights = frame_weights(window, s.window, o.win_length, o.n_fft, spectra)
    framing: Options = {"n_fft": o.n_fft, "hop_length": o.hop}
    bins = torch.arange(s.bins, device=grad.device)[:, None]
    gain = o.n_fft**0.5 if s.normalized else o.n_fft
    # `share` is each bin's factor in the inverse FFT: twice as much if it stands for its mirror.
    has_mirror = (bins > 0) & (2 * bins != o.n_fft) & (not s.is_complex)
    share = (1 + has_mirror.to(spectra.dtype.to_real())) / gain

    # The envelope is the overlap-add of frames of ones, which are spectra with only a DC bin.
    constant = (bins[: o.n_fft // 2 + 1] == 0).to(spectra.dtype).expand(-1, o.frames)
    if lengths is not None:
        ends = lengths_on(lengths, grad.device)[..., None]
        grad = torch.where(torch.arange(o.length, device=grad.device) < ends, grad, 0)
        starts = torch.arange(o.frames, device=grad.device) * o.hop
        live = ((starts + o.covered <= ends) & (ends > 0))[..., None, :]
        constant, share, spectra = constant * live, share * live, torch.where(live, spectra, 0)
    envelope = stft_adjoint(constant, (weights.conj() * weights).real, **framing)
    envelope = torch.where(envelope > 0, envelope, 1)
    kept = grad[..., : o.span - o.start].contiguous()  # PyTorch's quotients depend on the strides
    scaled = pad(kept, (o.start, o.span - o.start - kept.shape[-1])) / envelope

    by_spectra = share * stft(scaled, window=weights, center=False, **framing)
    by_spectra, by_window = pad(by_spectra, (0, 0, 0, spectra.shape[-2] - s.bins)), None
    if given.needs[1]:  # The window acts twice: on each frame, and through the envelope.
        shared, kind = share * spectra[..., : s.bins, :], Options(return_complex=s.is_complex)
        signal = stft_adjoint(shared, weights, **framing, **kind) / envelope
        by_frame = (scaled.conj() * signal).real.unfold(-1, o.n_fft, o.hop)
        by_envelope = (by_frame if lengths is None else by_frame * live.mT).contiguous()
        by_envelope = by_envelope.flatten(0, -2).sum(0)
        by_window = window_gradient(scaled, shared, o.n_fft, o.hop, **kind)
        by_window = by_window - 2 * weights * by_envelope
        by_window = by_window.narrow(0, o.window_start, o.win_length)
    return by_spectra, by_window


ISTFT = Derivative(backward, batched=("spec", "lengths"))
STFT_ADJOINT = Derivative(adjoint_backward, batched=("spec",))
