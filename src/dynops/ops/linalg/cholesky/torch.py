"""The Cholesky factor under PyTorch. As there, the input is taken to move as a Hermitian matrix."""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents
from dynops.core.operator import Derivative
from dynops.ops.linalg.solve_triangular.op import solve_triangular
from dynops.ops.matmul.op import matmul


def _halved_lower(x: Tensor) -> Tensor:
    """The lower triangle with half the diagonal. Adding its adjoint restores a Hermitian `x`."""
    identity = torch.eye(x.shape[-1], dtype=x.dtype.to_real(), device=x.device)
    return x * (torch.ones_like(identity).tril() - identity / 2)


def _from_both_sides(triangle: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    """`inverse(triangle) @ x @ inverse(triangle)^H`."""
    half = solve_triangular(triangle, x, upper=upper, check=False)
    return solve_triangular(triangle, half.mH, upper=upper, check=False).mH


def backward(given: Backward) -> Gradients:
    is_upper = given.call.attributes["upper"]
    lower, grad = (x.mH if is_upper else x for x in (*given.outputs, *given.grads))
    inner = matmul(lower.mH, grad).tril()
    return [_from_both_sides(lower.mH, (inner + inner.tril(-1).mH) / 2, upper=True)]


def forward(given: Forward) -> Tangents:
    (factor,), is_upper = given.outputs, given.call.attributes["upper"]
    lower = factor.mH if is_upper else factor
    change = matmul(lower, _halved_lower(_from_both_sides(lower, given.tangents[0], upper=False)))
    return [change.mH if is_upper else change]


CHOLESKY = Derivative(backward, saves_outputs=lambda _: True, batched=("a",), forward=forward)
