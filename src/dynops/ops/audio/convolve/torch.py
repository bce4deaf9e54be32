"""The convolution under PyTorch."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn.functional import pad

from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import multilinear
from dynops.core.operator import Derivative
from dynops.core.spec import ceil_div
from dynops.ops.audio.blocks.settings import Filtering, transform_width
from dynops.ops.audio.convolve.op import convolve, resolve
from dynops.ops.fourier.fft.op import fft, ifft, irfft, rfft


def _by_signal(f: Filtering, x: Tensor, kernel: Tensor, grad: Tensor) -> Tensor:
    """Correlate the gradient with the kernel."""
    full = convolve(grad.unsqueeze(-2), kernel.flip(-1).conj().unsqueeze(-2)).squeeze(-2)
    return full.narrow(-1, kernel.shape[-1] - 1 - f.first, x.shape[-1]).sum_to_size(x.shape)


def _by_kernel(f: Filtering, x: Tensor, kernel: Tensor, grad: Tensor) -> Tensor:
    """Correlate the gradient with the signal, by blocks whose spectra are summed."""
    taps = kernel.shape[-1]
    width = transform_width(taps)
    hop = width - taps + 1
    covered = ceil_div(f.count, hop) * hop
    padding = taps - 1 - f.first, f.first + covered - x.shape[-1]
    blocks = pad(x.to(grad.dtype), padding).unfold(-1, width, hop)
    grads = pad(grad, (0, covered - f.count)).unflatten(-1, (-1, hop))
    there, back = (fft, ifft) if grad.is_complex() else (rfft, irfft)
    spectrum = (there(blocks) * there(grads, width).conj()).sum(-2)
    lags = back(spectrum.sum_to_size(*kernel.shape[:-1], spectrum.shape[-1]))
    return lags[..., :taps].flip(-1).conj()


def backward(given: Backward) -> Gradients:
    f, rules = resolve(given.call), (_by_signal, _by_kernel)
    pairs = zip(rules, given.needs, strict=False)
    return [rule(f, *given.inputs, *given.grads) if needed else None for rule, needed in pairs]


def batched(
    op: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    settings: Sequence[object],
) -> Tensor:
    """The rule for `vmap`. A unit axis keeps a long mapped axis from being taken for time."""
    pair = [x if is_mapped else x[None] for x, is_mapped in zip(inputs, mapped, strict=True)]
    rank = max(x.ndim for x in pair)
    return op(*(with_rank(x, rank).unsqueeze(-2) for x in pair), *settings).squeeze(-2)


CONVOLVE = Derivative(backward, batched=batched, forward=multilinear)
