"""Determinants under PyTorch."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients, torch_dtype
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative
from dynops.ops.linalg.logdet.cofactors_torch import scaled_cofactors
from dynops.ops.linalg.logdet.settings import result_specs
from dynops.ops.linalg.solve.op import logdet_gradient


def backward(given: Backward) -> Gradients:
    scale = given.grads[-1].to(torch_dtype(result_specs("logdet", given.call)[0].dtype))
    if len(given.grads) == 2 and scale.is_complex():  # the sign turns with the matrix
        scale = scale - 1j * (given.grads[0].conj() * given.outputs[0]).imag
    return [logdet_gradient(given.inputs[0], scale)]


def _along(gradient: Tensor, given: Forward) -> Tensor:
    return (gradient.conj() * given.tangents[0]).contiguous().sum((-2, -1))


def forward(given: Forward) -> Tangents:
    first = given.outputs[0]
    change = _along(logdet_gradient(given.inputs[0], torch.ones_like(first)), given)
    if len(given.outputs) == 1:
        return [change]
    return 1j * change.imag * first if first.is_complex() else None, change


def det_backward(given: Backward) -> Gradients:
    return [scaled_cofactors(given.inputs[0], given.outputs[0], given.grads[0])]


def det_forward(given: Forward) -> Tangents:
    (a,), (value,) = given.inputs, given.outputs
    return [_along(scaled_cofactors(a, value, torch.ones_like(value)), given)]


LOGDET = Derivative(backward, batched=("a",), forward=forward)
SLOGDET = LOGDET._replace(saves_outputs=lambda attributes: True)
DET = SLOGDET._replace(backward=det_backward, forward=det_forward)
