"""Inverses and linear systems, and the operator that gives a determinant's gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.linalg.logdet.op import ENTRIES, RESULTS, Matrices, near_identity
from dynops.ops.linalg.solve.settings import inverse_spec, solution_spec
from dynops.runtime.arrays import ArrayLike, ArrayT

Columns = Annotated[ArrayLike, Operand(ENTRIES, min_rank=1)]
Shape = tuple[int, ...]


@one_call
def inv(a: Matrices[ArrayT], *, check: bool = True, out: ArrayLike | None = None) -> ArrayT:
    """The inverse of each matrix.

    Args:
        a: Shape (..., n, n), with any strides. Halves give float32, and integers float64.
        check: Whether a singular matrix raises a `numpy.linalg.LinAlgError` that names the first.
            If not, that matrix alone gives NaN, and a GPU is not waited for.
        out: An array to write the result to, with any strides.

    Returns:
        The shape of `a`: a tensor if that is one, else a NumPy array.
    """


@one_call
def solve(
    a: Matrices[ArrayT], b: Columns, *, check: bool = True, out: ArrayLike | None = None
) -> ArrayT:
    """The x for which `a @ x == b`, with the shapes and broadcasting of `numpy.linalg.solve`.

    Args:
        a: Shape (..., n, n).
        b: Shape (..., n, k), or (n,). For a batch of vectors, pass `b[..., None]`.
        check: As for `inv`.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., n, k), or (..., n): a tensor if `a` is one, else a NumPy array.
    """


@one_call
def solve_triangular(
    a: Matrices[ArrayT],
    b: Columns,
    *,
    upper: bool,
    unitriangular: bool = False,
    check: bool = True,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`solve` for a triangular `a`, by substitution alone. The other triangle is ignored.

    Args:
        a: Shape (..., n, n). It is singular if there is a zero on its diagonal.
        b: As for `solve`.
        upper: Which triangle to use.
        unitriangular: Take the diagonal to be ones, whatever it holds.
        check: As for `inv`.
        out: An array to write the result to, with any strides.
    """


@one_call
def logdet_gradient(
    a: Matrices[ArrayT], scale: Annotated[ArrayT, Operand(RESULTS)], *, out: None = None
) -> ArrayT:
    """`scale * inv(a)^H`, for autograd. A zero scale gives zeros, even if `a` is singular."""


def infer_gradient(call: Call) -> tuple[Spec, ...]:
    result, scale = inverse_spec("logdet_gradient", call), call.inputs["scale"]
    if (scale.shape, scale.dtype) != (result.shape[:-2], result.dtype):
        raise InvalidValueError(f"logdet_gradient: {scale} has no scale for each of {result}.")
    return (result,)


def solution_flops(name: str, call: Call) -> int:
    a, x = call.inputs["a"], solution_spec(name, call)
    per_row = x.size if "upper" in call.attributes else 2 * a.size // 3 + 2 * x.size
    return parts(x.dtype) ** 2 * per_row * a.shape[-1]


def inverse_flops(call: Call) -> int:
    a = call.inputs["a"]
    return 2 * parts(a.dtype) ** 2 * a.size * a.shape[-1]


def eliminated(a: Array, b: Array) -> Array:
    """Textbook Gaussian elimination in the inputs' precision. NumPy's own works in float64."""
    n, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    both = np.concatenate([np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)], -1)
    w = both.reshape(int(np.prod(batch)), *both.shape[-2:]).astype(np.result_type(both, "f4"))
    each = np.arange(len(w))
    with np.errstate(all="ignore"):
        for k in range(n):
            row = k + abs(w[:, k:, k]).argmax(-1)
            w[each, row], w[each, k] = w[each, k], w[each, row]
            w[:, k + 1 :, k:] -= w[:, k + 1 :, k, None] / w[:, k, k, None, None] * w[:, None, k, k:]
        for k in reversed(range(n)):
            w[:, k, n:] /= w[:, k, k, None]
            w[:, :k, n:] -= w[:, :k, k, None] * w[:, None, k, n:]
    return w[..., n:].reshape(*batch, *b.shape[-2:])


def solved(
    method: Callable[[Array, Array], Array], call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    """The reference of all four operators."""
    a = inputs["a"]
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    if "upper" in call.attributes:
        a = np.triu(a) if call.attributes["upper"] else np.tril(a)
        a = np.where(identity != 0, identity, a) if call.attributes["unitriangular"] else a
    b = inputs.get("b", identity)
    columns = b[:, None] if b.ndim == 1 else b
    x = method(a, columns[(None,) * (a.ndim - columns.ndim)])  # NumPy 1 would see vectors
    if "scale" in inputs:
        return (inputs["scale"][..., None, None] * x.swapaxes(-1, -2).conj(),)
    return (x[..., 0] if b.ndim == 1 else x,)


def _case(
    a: Shape, b: Shape | None = None, dtype: str = "float32", given: Mapping[str, bool] = {}
) -> Case:
    specs = tuple(Spec(shape, dtype) for shape in (a, b) if shape is not None)
    return Case(specs, given)


def inverse_samples() -> Samples:
    cases = (
        _case((4, 4)),  # lanes, across columns
        _case((3, 70, 3, 3)),  # lanes
        _case((37, 11, 11), dtype="complex128"),
        _case((5, 0, 0)),
        _case((7, 61, 61)),  # resident
        _case((201, 201), dtype="float64"),  # blocked
    )
    refusals = (
        Refusal(_case((2, 2), dtype="U1"), InvalidTypeError, "a has dtype <U1"),
        Refusal(_case((2, 3)), InvalidValueError, "must be equally long"),
    )
    return Samples(cases, refusals, (_case((10_000, 16, 16)),))


def solution_samples(fixed: Mapping[str, bool]) -> Samples:
    """For triangular systems, every other case is the upper one."""
    shapes = (
        ((3, 70, 3, 3), (70, 3, 2), "float32"),  # lanes
        ((37, 6, 6), (6,), "complex64"),
        ((2, 1, 9, 9), (3, 9, 150), "float64"),  # lanes, across columns
        ((5, 3, 3), (5, 3, 0), "float32"),
        ((7, 67, 67), (7, 67, 5), "float32"),  # resident
        ((201, 201), (2, 201, 77), "float64"),  # blocked
    )
    cases = [
        _case(*each, dict.fromkeys(fixed, number % 2 == 1)) for number, each in enumerate(shapes)
    ]
    refusals = [
        Refusal(_case((2, 2), given=fixed), MissingArgumentError, "b is required"),
        Refusal(_case((2, 3), (2,), given=fixed), InvalidValueError, "must be equally long"),
        Refusal(_case((3, 3), (2, 1), given=fixed), InvalidValueError, "a has 3 rows, but b has 2"),
        Refusal(_case((5, 3, 3), (5, 3), given=fixed), InvalidValueError, "pass b[..., None]"),
        Refusal(_case((2, 1, 1), (3, 1, 1), given=fixed), InvalidValueError, "do not broadcast"),
    ]
    if fixed:
        cases.append(_case((20, 5, 5), (5, 3), given={"upper": True, "unitriangular": True}))
        refusals.append(Refusal(_case((2, 2), (2,)), MissingArgumentError, "upper is required"))
    return Samples(cases, refusals, (_case((10_000, 16, 16), (10_000, 16, 4), given=fixed),))


_SHARED = {
    "reference": partial(solved, np.linalg.solve),
    "baseline": partial(solved, eliminated),
    "generators": {"a": near_identity},
}
INV = OpDef.built_in(
    inv,
    Operand(RESULTS),
    infer=lambda call: (inverse_spec("inv", call),),
    flops=inverse_flops,
    make_samples=inverse_samples,
    **_SHARED,
)
SOLVE, SOLVE_TRIANGULAR = (
    OpDef.built_in(
        function,
        Operand(RESULTS),
        infer=lambda call, name=function.__name__: (solution_spec(name, call),),
        flops=partial(solution_flops, function.__name__),
        make_samples=partial(solution_samples, fixed),
        **_SHARED,
    )
    for function, fixed in ((solve, {}), (solve_triangular, {"upper": False}))
)
LOGDET_GRADIENT = OpDef.built_in(
    logdet_gradient, Operand(RESULTS), infer=infer_gradient, flops=inverse_flops, **_SHARED
)
