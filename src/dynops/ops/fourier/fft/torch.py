"""The transforms under PyTorch. Each one's adjoint is the opposite transform, scaled as it is."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import multilinear
from dynops.core.errors import InvalidValueError
from dynops.core.operator import Derivative
from dynops.ops.fourier.fft.op import fft, ifft, irfft, rfft
from dynops.ops.fourier.fft.settings import resolve

OPPOSITES = {"fft": ifft, "ifft": fft, "rfft": irfft, "irfft": rfft}
OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _mirrored_times(bins: Tensor, n: int, factor: float) -> Tensor:
    """Multiply those of a real signal's bins that also stand for their mirror images."""
    k = torch.arange(bins.shape[-1], device=bins.device)
    return bins * torch.where((k > 0) & (2 * k < n), factor, 1).to(bins.real.dtype)


def backward(given: Backward) -> Gradients:
    """Run the opposite transform on the gradient, and cut or pad that to the length of `x`."""
    t, (x,), (grad,) = resolve(given.call), given.inputs, given.grads
    grad = grad.movedim(t.axis, -1)
    grad = _mirrored_times(grad, t.n, 0.5) if t.operator == "rfft" else grad
    found = OPPOSITES[t.operator](grad, t.n, -1, OPPOSITE_NORMS[t.norm])
    found = _mirrored_times(found, t.n, 2) if t.operator == "irfft" else found
    if missing := x.shape[t.axis] - t.taken:
        found = pad(found, (0, missing))
    return [found.movedim(-1, t.axis)]


def batched(
    op: Callable[..., Tensor], inputs: Sequence[Tensor], _: object, settings: Sequence[int | None]
) -> Tensor:
    """The rule for `vmap`, whose axis comes before all others."""
    (x,), (n, axis, norm) = inputs, settings
    axis, rank = -1 if axis is None else axis, x.ndim - 1
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis={axis} must be from {-rank} to {rank - 1} inside vmap.")
    return op(x, n, axis % rank + 1, norm)


FFT = IFFT = RFFT = IRFFT = Derivative(backward, batched=batched, forward=multilinear)
