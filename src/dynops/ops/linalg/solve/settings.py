"""A call as a batch of matrices, each with the columns that it is solved for."""

import math
from typing import NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis, broadcast_shape, broadcast_strides, merge_axes
from dynops.core.dtypes import parts
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.logdet.settings import (
    SquareBatch,
    Stored,
    check_square,
    real_dtype,
    result_dtype,
    square_batch,
)
from dynops.ops.linalg.solve.failure import SINGULAR, Failure, failure_of

# What the right-hand sides are. The last is for a gradient, whose result is stored as its adjoint.
GIVEN, IDENTITY, SCALED_IDENTITY = range(3)


class Systems(NamedTuple):
    """a x = b. The batch axes have strides in a, b and x; all the others in b and x."""

    a: SquareBatch
    kind: int
    stored: Stored  # of b, or of the scales
    rows: BatchAxis
    columns: BatchAxis
    repeats: tuple[BatchAxis, ...]  # more axes of columns, along which `a` is broadcast
    failure: Failure | None
    is_triangular: bool = False
    is_upper: bool = False
    is_unit: bool = False

    @property
    def repeat_count(self) -> int:
        return math.prod(axis.length for axis in self.repeats)


def inverse_spec(name: str, call: Call) -> Spec:
    check_square(name, a := call.inputs["a"])
    return Spec(a.shape, result_dtype(a.dtype))


def solution_spec(name: str, call: Call) -> Spec:
    a, b = call.inputs["a"], call.inputs["b"]
    check_square(name, a)

    def shapes() -> str:
        return f"a has shape {a.shape}, b has shape {b.shape}"

    if (rows := b.shape[-2:][0]) != a.shape[-1]:
        hint = " For a batch of vectors, pass b[..., None]." * (b.shape[-1] == a.shape[-1])
        raise InvalidValueError(
            f"{name}: a has {a.shape[-1]} rows, but b has {rows} ({shapes()}).{hint}"
        )
    batch = broadcast_shape(name, a.shape[:-2], b.shape[:-2], shapes)
    dtype = np.promote_types(result_dtype(a.dtype), result_dtype(b.dtype))
    return Spec((*batch, *b.shape[-2:]), dtype)


def resolve_inverse(name: str, call: Call, out: Spec) -> Systems:
    a, scale, n = call.inputs["a"], call.inputs.get("scale"), out.shape[-1]
    axes = merge_axes(a.shape[:-2], *(x.strides[: a.ndim - 2] for x in (a, scale or out, out)))
    rows, columns = (BatchAxis(n, (0, stride)) for stride in out.strides[-2:])
    if scale:
        rows, columns = columns, rows
    return Systems(
        square_batch(name, a, axes, len(call.inputs) + 1),
        SCALED_IDENTITY if scale else IDENTITY,
        Stored.of((scale or out).dtype),
        rows,
        columns,
        (),
        failure_of(name, call, SINGULAR, a.shape[:-2]),
    )


def resolve_solution(name: str, call: Call, out: Spec) -> Systems:
    """A matrix that is broadcast is factored once. Its longest axis of columns gets the vectors."""
    a, b = call.inputs["a"], call.inputs["b"]
    rank = out.ndim - min(b.ndim, 2)
    in_a, in_b = (broadcast_strides(x.shape[:-2], x.strides[:-2], rank) for x in (a, b))
    own = [length if step else 1 for length, step in zip(out.shape, in_a, strict=False)]
    shared = [1 if step else length for length, step in zip(out.shape, in_a, strict=False)]
    axes = merge_axes(own, in_a, in_b, out.strides[:rank])
    sides = zip(b.shape[-2:], b.strides[-2:], out.strides[rank:], strict=True)
    rows, *others = (BatchAxis(length, tuple(strides)) for length, *strides in sides)
    others = [*merge_axes(shared, in_b, out.strides[:rank]), *others] or [BatchAxis(1, (0, 0))]
    columns = others.pop(max(range(len(others)), key=lambda axis: (others[axis].length, axis)))
    matrices = square_batch(name, a, axes, 3)
    return Systems(
        matrices._replace(real=real_dtype(out.dtype), parts=parts(out.dtype)),
        GIVEN,
        Stored.of(b.dtype),
        rows,
        columns,
        tuple(axis for axis in others if axis.length > 1),
        failure_of(name, call, SINGULAR, tuple(own[rank + 2 - a.ndim :])),
        "upper" in call.attributes,
        call.attributes.get("upper", False),
        call.attributes.get("unitriangular", False),
    )


def resolve(name: str, call: Call, out: Spec) -> Systems:
    return (resolve_solution if "b" in call.inputs else resolve_inverse)(name, call, out)
