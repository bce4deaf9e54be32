"""Determinants under PyTorch."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients, torch_dtype
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative
from dynops.ops.logdet.op import det
from dynops.ops.logdet.settings import result_specs
from dynops.ops.solve.op import logdet_gradient

NUDGE = 0.7  # as a power of the dtype's epsilon


def backward(given: Backward) -> Gradients:
    scale = given.grads[-1].to(torch_dtype(result_specs("logdet", given.call)[0].dtype))
    if len(given.grads) == 2 and scale.is_complex():  # the sign turns with the matrix
        scale = scale - 1j * (given.grads[0].conj() * given.outputs[0]).imag
    return [logdet_gradient(given.inputs[0], scale)]


def _along(gradient: Tensor, given: Forward) -> Tensor:
    return (gradient.conj() * given.tangents[0]).sum((-2, -1))


def forward(given: Forward) -> Tangents:
    first = given.outputs[0]
    change = _along(logdet_gradient(given.inputs[0], torch.ones_like(first)), given)
    if len(given.outputs) == 1:
        return [change]
    return 1j * change.imag * first if first.is_complex() else None, change


def _scaled_cofactors(a: Tensor, determinant: Tensor, scale: Tensor) -> Tensor:
    """Their conjugates. They are `det * inverse`, also for a singular matrix once it is nudged."""
    a, n, limits = a.to(determinant.dtype), a.shape[-1], torch.finfo(determinant.dtype)
    if n:
        sizes = a.detach().abs().amax(-1, keepdim=True).clamp(min=limits.tiny**0.5)
        nudge = (determinant == 0)[..., None, None] * sizes * limits.eps**NUDGE
        counting = torch.arange(1, n + 1, dtype=sizes.dtype, device=a.device)
        generic = torch.sin(counting[:, None] * (counting**2 + 0.5))
        a = torch.addcmul(a, nudge.nan_to_num(), generic)
    return logdet_gradient(a, scale * det(a).conj())


def det_backward(given: Backward) -> Gradients:
    return [_scaled_cofactors(given.inputs[0], given.outputs[0], given.grads[0])]


def det_forward(given: Forward) -> Tangents:
    (a,), (value,) = given.inputs, given.outputs
    return [_along(_scaled_cofactors(a, value, torch.ones_like(value)), given)]


LOGDET = Derivative(backward, batched=("a",), forward=forward)
SLOGDET = LOGDET._replace(saves_outputs=lambda attributes: True)
DET = SLOGDET._replace(backward=det_backward, forward=det_forward)
