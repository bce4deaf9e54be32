"""Linear systems under PyTorch. Only the call itself reports a failure, never its derivative."""

from collections.abc import Callable, Sequence

from torch import Tensor

from dynops.bindings.torch.batching import with_rank
from dynops.bindings.torch.binding import Backward, Gradients
from dynops.bindings.torch.tangents import Forward, Tangents, total
from dynops.core.operator import Derivative
from dynops.core.prototype import Call
from dynops.ops.gradients.torch import summed_product
from dynops.ops.linalg.solve.op import solve
from dynops.ops.linalg.solve_triangular.op import solve_triangular
from dynops.ops.matmul.op import matmul


def inverse_change(outer: Tensor, middle: Tensor) -> Tensor:
    """Return `-outer @ middle @ outer`: how an inverse changes as its matrix does."""
    return -matmul(matmul(outer, middle), outer)


def _solved(call: Call, a: Tensor, b: Tensor, *, is_adjoint: bool) -> Tensor:
    """Solve with `a` or its adjoint, by the operator that was called."""
    a, given = a.mH if is_adjoint else a, call.attributes
    if call.operator == "solve":
        return solve(a, b, check=False)
    upper, is_unit = given["upper"] != is_adjoint, given["unitriangular"]
    return solve_triangular(a, b, upper=upper, unitriangular=is_unit, check=False)


def _used_part(call: Call, a: Tensor) -> Tensor:
    """Zero the entries of a matrix that the call ignores."""
    if call.operator == "solve":
        return a
    offset = int(call.attributes["unitriangular"])
    return a.triu(offset) if call.attributes["upper"] else a.tril(-offset)


def _as_columns(call: Call, x: Tensor) -> Tensor:
    """Give a vector an axis of columns, if the call's `b` is a vector."""
    return x[..., None] if call.inputs["b"].ndim == 1 else x


def backward(given: Backward) -> Gradients:
    call, (a, b) = given.call, given.inputs
    x, grad = (_as_columns(call, each) for each in (*given.outputs, *given.grads))
    by_b, by_a = _solved(call, a, grad, is_adjoint=True), None
    if given.needs[0]:
        by_a = _used_part(call, -summed_product(by_b, x.mH, a))
    return by_a, by_b.sum_to_size(_as_columns(call, b).shape).reshape(b.shape)


def forward(given: Forward) -> Tangents:
    call, (by_a, by_b), x = given.call, given.tangents, _as_columns(given.call, given.outputs[0])
    terms = [] if by_a is None else [-matmul(_used_part(call, by_a), x)]
    terms += [] if by_b is None else [_as_columns(call, by_b)]
    change = _solved(call, given.inputs[0], total(terms), is_adjoint=False)
    return [change.reshape(given.outputs[0].shape)]


def batched(
    op: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    mapped: Sequence[bool],
    settings: Sequence[object],
) -> Tensor:
    """The rule for `vmap`, whose axis comes first. A matrix that is not mapped is factored once."""
    a, b = (x if is_mapped else x[None] for x, is_mapped in zip(inputs, mapped, strict=True))
    columns = b[..., None] if b.ndim == 2 else b
    rank = max(a.ndim, columns.ndim)
    x = op(with_rank(a, rank), with_rank(columns, rank), *settings)
    return x[..., 0] if b.ndim == 2 else x


SOLVE = Derivative(backward, saves_outputs=lambda _: True, batched=batched, forward=forward)
SOLVE_TRIANGULAR = SOLVE
