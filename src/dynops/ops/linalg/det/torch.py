"""Determinants under PyTorch."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients, torch_dtype
from dynops.bindings.torch.tangents import Forward, Tangents, total
from dynops.core.operator import Derivative
from dynops.ops.linalg.batch.settings import result_dtype
from dynops.ops.linalg.det.cofactors_torch import scaled_cofactors
from dynops.ops.linalg.det.op import logdet_gradient
from dynops.ops.linalg.substitution.torch import inverse_change


def backward(given: Backward) -> Gradients:
    """The gradient of `logdet` and `slogdet`: a multiple of the inverse's adjoint."""
    scale = given.grads[-1].to(torch_dtype(result_dtype(given.call.inputs["a"].dtype)))
    if given.call.operator == "slogdet" and scale.is_complex():  # the sign turns with the matrix
        scale = scale - 1j * (given.grads[0].conj() * given.outputs[0]).imag
    return [logdet_gradient(given.inputs[0], scale)]


def _directional_derivative(gradient: Tensor, given: Forward) -> Tensor:
    """The change of each result along the input's tangent, given its gradient."""
    return (gradient.conj() * given.tangents[0]).contiguous().sum((-2, -1))


def forward(given: Forward) -> Tangents:
    """The tangents of `logdet` and `slogdet`. A real sign has none."""
    (a,), first = given.inputs, given.outputs[0]
    change = _directional_derivative(logdet_gradient(a, torch.ones_like(first)), given)
    if given.call.operator == "logdet":
        return [change]
    return 1j * change.imag * first if first.is_complex() else None, change


def det_backward(given: Backward) -> Gradients:
    return [scaled_cofactors(given.inputs[0], given.outputs[0], given.grads[0])]


def det_forward(given: Forward) -> Tangents:
    (a,), (value,) = given.inputs, given.outputs
    return [_directional_derivative(scaled_cofactors(a, value, torch.ones_like(value)), given)]


LOGDET = Derivative(backward, batched=("a",), forward=forward)
SLOGDET = LOGDET._replace(saves_outputs=lambda _: True)
DET = SLOGDET._replace(backward=det_backward, forward=det_forward)


def gradient_backward(given: Backward) -> Gradients:
    """The gradient of `logdet_gradient`, which makes second derivatives possible."""
    (a, scale), (grad,) = given.inputs, given.grads
    plain = logdet_gradient(a, torch.ones_like(scale))
    by_a = inverse_change(plain, (scale.conj()[..., None, None] * grad).mH)
    return by_a, (plain.conj() * grad.contiguous()).sum((-2, -1))


def gradient_forward(given: Forward) -> Tangents:
    (a, scale), (by_a, by_scale) = given.inputs, given.tangents
    plain = logdet_gradient(a, torch.ones_like(scale))
    terms = [] if by_a is None else [scale[..., None, None] * inverse_change(plain, by_a.mH)]
    return [total(terms if by_scale is None else [*terms, by_scale[..., None, None] * plain])]


LOGDET_GRADIENT = Derivative(gradient_backward, batched=("a", "scale"), forward=gradient_forward)
