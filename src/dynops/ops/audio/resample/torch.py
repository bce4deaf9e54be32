"""Resampling under PyTorch."""

from collections.abc import Callable, Sequence

from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import multilinear
from dynops.core.operator import Derivative
from dynops.ops.audio.resample.op import resample_stretch, resolve


def backward(given: Backward) -> Gradients:
    """Resample back. The filter is symmetric and serves both ways, so that is the adjoint."""
    f, (grad,) = resolve(given.call), given.grads
    sample_rate, new_rate = f.rates
    back = resample_stretch(grad, new_rate, sample_rate, f.first, f.origin, f.signal.shape[-1])
    return [back * (new_rate / sample_rate)]


def batched(
    op: Callable[..., Tensor], inputs: Sequence[Tensor], _: object, settings: Sequence[object]
) -> Tensor:
    """The rule for `vmap`. A unit axis keeps a long mapped axis from being taken for time."""
    return op(inputs[0].unsqueeze(-2), *settings).squeeze(-2)


RESAMPLE = RESAMPLE_STRETCH = Derivative(backward, batched=batched, forward=multilinear)
