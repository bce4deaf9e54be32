"""Inverses and linear systems under PyTorch. Only the call itself reports a failure."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents, total
from dynops.core.operator import Derivative
from dynops.core.prototype import Call
from dynops.ops.gradients.torch import summed_product
from dynops.ops.linalg.solve.op import logdet_gradient, solve, solve_triangular
from dynops.ops.matmul.op import matmul


def _between(outer: Tensor, middle: Tensor) -> Tensor:
    return -matmul(matmul(outer, middle), outer)


def inv_backward(given: Backward) -> Gradients:
    return [_between(given.outputs[0].mH, given.grads[0])]


def inv_forward(given: Forward) -> Tangents:
    return [_between(given.outputs[0], given.tangents[0])]


def _solved(call: Call, a: Tensor, b: Tensor, *, is_adjoint: bool) -> Tensor:
    a, given = a.mH if is_adjoint else a, call.attributes
    if "upper" not in given:
        return solve(a, b, check=False)
    upper, is_unit = given["upper"] != is_adjoint, given["unitriangular"]
    return solve_triangular(a, b, upper=upper, unitriangular=is_unit, check=False)


def _used_part(call: Call, a: Tensor) -> Tensor:
    if "upper" not in call.attributes:
        return a
    offset = int(call.attributes["unitriangular"])
    return a.triu(offset) if call.attributes["upper"] else a.tril(-offset)


def _as_columns(call: Call, x: Tensor) -> Tensor:
    return x[..., None] if call.inputs["b"].ndim == 1 else x


def solve_backward(given: Backward) -> Gradients:
    call, (a, b) = given.call, given.inputs
    x, grad = (_as_columns(call, each) for each in (*given.outputs, *given.grads))
    by_b, by_a = _solved(call, a, grad, is_adjoint=True), None
    if given.needs[0]:
        by_a = _used_part(call, -summed_product(by_b, x.mH, a))
    return by_a, by_b.sum_to_size(_as_columns(call, b).shape).reshape(b.shape)


def solve_forward(given: Forward) -> Tangents:
    call, (by_a, by_b), x = given.call, given.tangents, _as_columns(given.call, given.outputs[0])
    terms = [] if by_a is None else [-matmul(_used_part(call, by_a), x)]
    terms += [] if by_b is None else [_as_columns(call, by_b)]
    change = _solved(call, given.inputs[0], total(terms), is_adjoint=False)
    return [change.reshape(given.outputs[0].shape)]


def solve_batched(
    op: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    settings: Sequence[object],
) -> Tensor:
    """The mapped axis is first. A matrix that is not mapped is factored once."""
    a, b = (x if is_mapped else x[None] for x, is_mapped in zip(inputs, mapped, strict=True))
    columns = b[..., None] if b.ndim == 2 else b
    rank = max(a.ndim, columns.ndim)
    x = op(with_rank(a, rank), with_rank(columns, rank), *settings)
    return x[..., 0] if b.ndim == 2 else x


def second_backward(given: Backward) -> Gradients:
    (a, scale), (grad,) = given.inputs, given.grads
    plain = logdet_gradient(a, torch.ones_like(scale))
    by_a = _between(plain, (scale.conj()[..., None, None] * grad).mH)
    return by_a, (plain.conj() * grad.contiguous()).sum((-2, -1))


def second_forward(given: Forward) -> Tangents:
    (a, scale), (by_a, by_scale) = given.inputs, given.tangents
    plain = logdet_gradient(a, torch.ones_like(scale))
    terms = [] if by_a is None else [scale[..., None, None] * _between(plain, by_a.mH)]
    return [total(terms if by_scale is None else [*terms, by_scale[..., None, None] * plain])]


INV = Derivative(inv_backward, lambda attributes: True, ("a",), inv_forward)
SOLVE = SOLVE_TRIANGULAR = Derivative(
    solve_backward, INV.saves_outputs, solve_batched, solve_forward
)
LOGDET_GRADIENT = Derivative(second_backward, batched=("a", "scale"), forward=second_forward)
