"""Log-determinants under PyTorch."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients, torch_dtype
from dynops.core.operator import Derivative
from dynops.ops.logdet.op import logdet_gradient
from dynops.ops.logdet.settings import result_specs
from dynops.ops.matmul.op import matmul
from dynops.runtime.devices import is_on_card

MAX_OWN_INVERSE = 128  # from this n on, a bundle of matrices no longer fits a CPU's caches


def _scaled_inverse(a: Tensor, scale: Tensor) -> Tensor:
    if a.shape[-1] <= MAX_OWN_INVERSE or is_on_card(a):
        return logdet_gradient(a, scale)
    scale = scale[..., None, None]
    found = torch.linalg.inv_ex(a.to(scale.dtype)).inverse.mH
    return scale * torch.where((scale == 0) & ~found.isfinite(), 0, found)


def backward(given: Backward) -> Gradients:
    scale = given.grads[-1].to(torch_dtype(result_specs("logdet", given.call)[0].dtype))
    if len(given.grads) == 2 and scale.is_complex():  # the sign turns with the matrix
        scale = scale - 1j * (given.grads[0].conj() * given.outputs[0]).imag
    return [_scaled_inverse(given.inputs[0], scale)]


def _product(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_complex():
        return matmul(a, b)
    a, b = a.resolve_conj(), b.resolve_conj()  # vmap cannot take the imaginary part of a lazy one
    real = matmul(a.real, b.real) - matmul(a.imag, b.imag)
    return torch.complex(real, matmul(a.real, b.imag) + matmul(a.imag, b.real))


def second_backward(given: Backward) -> Gradients:
    (a, scale), (grad,) = given.inputs, given.grads
    plain = _scaled_inverse(a, torch.ones_like(scale))
    by_a = -_product(_product(plain, (scale.conj()[..., None, None] * grad).mH), plain)
    return by_a, (plain.conj() * grad).sum((-2, -1))


LOGDET = Derivative(backward, batched=("a",))
SLOGDET = LOGDET._replace(saves_outputs=lambda attributes: True)
LOGDET_GRADIENT = Derivative(second_backward, batched=("a", "scale"))
