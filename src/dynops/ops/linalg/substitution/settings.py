"""A call as a batch of matrices, each with the columns that it is solved for."""

import math
from typing import NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis, broadcast_shape, broadcast_strides, merge_axes
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.failure import failure_of
from dynops.ops.linalg.batch.settings import (
    SquareBatch,
    Stored,
    result_dtype,
    square_batch,
    square_input,
)

# The kinds of right-hand sides. The last is for a gradient, whose result is stored as its adjoint.
GIVEN, IDENTITY, SCALED_IDENTITY = range(3)
INVERSES = "inv", "logdet_gradient"  # the operators that solve for an identity


class Systems(NamedTuple):
    """The systems a x = b of a call.

    The batch axes of `a` have strides in a, b and x. All the other axes have strides in b and x.
    """

    a: SquareBatch
    kind: int
    stored: Stored  # of b, or of the scales
    rows: BatchAxis
    columns: BatchAxis
    repeats: tuple[BatchAxis, ...] = ()  # more axes of columns, along which `a` is broadcast
    is_triangular: bool = False
    is_upper: bool = False
    is_unit: bool = False

    @property
    def repeat_count(self) -> int:
        """How many blocks of columns each matrix is solved for."""
        return math.prod(axis.length for axis in self.repeats)


def solution_specs(call: Call) -> tuple[Spec, ...]:
    """Check that `a` and `b` fit together, and return the spec of x."""
    name, a, b = call.operator, call.inputs["a"], call.inputs["b"]
    if name != "lstsq":
        square_input(call)

    def shapes() -> str:
        return f"a has shape {a.shape}, b has shape {b.shape}"

    if (rows := b.shape[-2:][0]) != a.shape[-2]:
        hint = " For a batch of vectors, pass b[..., None]." * (b.shape[-1] == a.shape[-2])
        raise InvalidValueError(
            f"{name}: a has {a.shape[-2]} rows, but b has {rows} ({shapes()}).{hint}"
        )
    batch = broadcast_shape(name, a.shape[:-2], b.shape[:-2], shapes)
    dtype = np.promote_types(result_dtype(a.dtype), result_dtype(b.dtype))
    return (Spec((*batch, a.shape[-1], *b.shape[-2:][1:]), dtype),)


def _inverses(call: Call, out: Spec) -> Systems:
    """Describe `inv` or `logdet_gradient`. The gradient is stored transposed."""
    a, n, is_gradient = call.inputs["a"], out.shape[-1], call.operator == "logdet_gradient"
    b = call.inputs["scale"] if is_gradient else out  # an identity is never read
    axes = merge_axes(a.shape[:-2], *(x.strides[: a.ndim - 2] for x in (a, b, out)))
    rows, columns = (BatchAxis(n, (0, stride)) for stride in out.strides[-2:])
    failure = None if is_gradient else failure_of(call, a.shape[:-2])
    matrices = square_batch(call, (out,), axes, failure)
    if is_gradient:
        return Systems(matrices, SCALED_IDENTITY, Stored.of(b), columns, rows)
    return Systems(matrices, IDENTITY, Stored.of(b), rows, columns)


def _solutions(call: Call, out: Spec) -> Systems:
    """Describe `solve` or `solve_triangular`.

    A matrix that is broadcast is factored once, so the axes that it is broadcast along count as
    more axes of columns. The longest of those is the one that the vectors run along.
    """
    a, b = call.inputs["a"], call.inputs["b"]
    rank = out.ndim - min(b.ndim, 2)
    in_a, in_b = (broadcast_strides(x.shape[:-2], x.strides[:-2], rank) for x in (a, b))
    # Split the batch into the axes along which `a` changes, and those that share one matrix.
    own = [length if step else 1 for length, step in zip(out.shape, in_a, strict=False)]
    shared = [1 if step else length for length, step in zip(out.shape, in_a, strict=False)]
    axes = merge_axes(own, in_a, in_b, out.strides[:rank])
    sides = zip(b.shape[-2:], b.strides[-2:], out.strides[rank:], strict=True)
    rows, *others = (BatchAxis(length, tuple(strides)) for length, *strides in sides)
    others = [*merge_axes(shared, in_b, out.strides[:rank]), *others] or [BatchAxis(1, (0, 0))]
    longest = max(range(len(others)), key=lambda axis: (others[axis].length, axis))
    columns = others.pop(longest)
    matrices = square_batch(call, (out,), axes, failure_of(call, tuple(own[rank + 2 - a.ndim :])))
    repeats = tuple(axis for axis in others if axis.length > 1)
    systems = Systems(matrices, GIVEN, Stored.of(b), rows, columns, repeats)
    if call.operator == "solve":
        return systems
    is_upper, is_unit = call.attributes["upper"], call.attributes["unitriangular"]
    return systems._replace(is_triangular=True, is_upper=is_upper, is_unit=is_unit)


def resolve(call: Call, out: Spec) -> Systems:
    return _inverses(call, out) if call.operator in INVERSES else _solutions(call, out)
