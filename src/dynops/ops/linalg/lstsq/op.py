"""Least squares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.measures import rms
from dynops.core.operator import Case, Refusal, Samples
from dynops.core.prototype import Attribute, Call, Operand, Rule
from dynops.core.spec import Spec
from dynops.kit.vectorize import conventions
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.kit.vectorize.jobs import Work, work_on
from dynops.ops.linalg.batch.operands import FLOATS, RESULTS
from dynops.ops.linalg.batch.settings import real_dtype
from dynops.ops.linalg.lstsq.settings import cutoff_ratio
from dynops.ops.linalg.orthogonal import operands
from dynops.ops.linalg.orthogonal.measures import values_misfit
from dynops.ops.linalg.orthogonal.operands import Columns, Matrices
from dynops.ops.linalg.orthogonal.results import LstsqResult
from dynops.ops.linalg.substitution.settings import solution_specs
from dynops.runtime.arrays import ArrayLike, ArrayT

MOST_FIXED_COLUMNS = 4  # more columns of b are a dynamic axis
Ratio = Annotated[float | None, Attribute(rule=Rule(math.isfinite, "finite"))]


@one_call
def lstsq(
    a: Matrices[ArrayT],
    b: Columns,
    rcond: Ratio = None,
    *,
    out: tuple[ArrayLike, ...] | None = None,
) -> LstsqResult[ArrayT]:
    """The x that brings `a @ x` closest to `b`, or of several such the one of least norm.

    Args:
        a: Shape (..., m, n), for min(m, n) up to 64. A matrix that is not finite gives NaN.
        b: Shape (..., m, k), or (m,). The batch axes broadcast. For a batch of vectors, pass
            `b[..., None]`.
        rcond: A singular value counts as 0 if it is at most this share of the largest. The default
            is the dtype's epsilon times max(m, n), and 0 or less means the epsilon.
        out: A tuple of four arrays to write the results to.

    Returns:
        The solution; the squared norm of each column of `b - a @ x`, with the shape (..., k), at
        any rank; the rank of `a`; and its singular values.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    a, b = operands.small_input(call), call.inputs["b"]
    (x,) = solution_specs(call)
    batch, real = x.shape[: x.ndim - min(b.ndim, 2)], real_dtype(x.dtype)
    residuals = Spec((*batch, b.shape[-1] if b.ndim > 1 else 1), real)
    return x, residuals, Spec(batch, "int64"), Spec((*batch, min(a.shape[-2:])), real)


def signature(call: Call) -> str:
    """The items' axes. Few columns of b are compiled in, and more are a dynamic axis."""
    if (b := call.inputs["b"]).ndim == 1:
        return "(m,n),(m)->(n),(k),(),(s)"
    is_fixed = (
        b.shape[-1] <= MOST_FIXED_COLUMNS and b.shape[-1] * b.shape[-2] <= operands.MOST_ENTRIES
    )
    return "(m,n),(m,k)->(n,k),(k),(),(s)".replace("k", "k" if is_fixed else BuiltIn.DYNAMIC)


def _of_column(rule: Callable[..., Sequence[Array]], a: Array, column: Array) -> object:
    """The results that belong to one column of b."""
    x, residuals, *_ = rule(a, column)
    return x, residuals[0]


def _of_matrix(rule: Callable[..., Sequence[Array]], a: Array, column: Array) -> object:
    """The results that belong to the matrix alone: its rank and singular values."""
    return tuple(rule(a, column)[2:])


def _transposed(spec: Spec) -> Spec:
    return Spec(spec.shape[::-1], spec.dtype, spec.strides[::-1])


def rearranged(own: BuiltIn, call: Call, outputs: Sequence[Spec]) -> Work | None:
    """With one matrix and no batch, the columns of b are the items."""
    (a, b), (x, residuals, rank, values) = call.inputs.values(), outputs
    if (a.ndim, b.ndim) != (2, 2) or b.shape[1] < 2:
        return None
    settings, first_column = call.attributes.items(), Spec(b.shape[:1], b.dtype, b.strides[:1])
    once = own.variant(_of_matrix, "(m,n),(m)->(),(s)", *settings)
    each = own.variant(_of_column, "(m,n),(m)->(n),()", *settings)
    before = work_on(once, [(0, a), (1, first_column), (4, rank), (5, values)])
    work = work_on(each, [(0, a), (1, _transposed(b)), (2, _transposed(x)), (3, residuals)])
    return work._replace(jobs=[*before.jobs, *work.jobs])


def _cutoff(call: Call) -> float:
    """The call's `rcond`. It follows the call's precision, whatever the reference computes in."""
    m, n = call.inputs["a"].shape[-2:]
    return cutoff_ratio(infer(call)[0].dtype, m, n, call.attributes["rcond"])


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    a, b, specs = inputs["a"], inputs["b"], infer(call)
    batch, dtype, rcond = specs[2].shape, np.result_type(a, b, np.float32), _cutoff(call)
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    dtypes = dtype, real_dtype(dtype), np.int64, real_dtype(dtype)
    results = [np.empty(spec.shape, own) for spec, own in zip(specs, dtypes, strict=True)]
    for index in np.ndindex(batch):
        own = conventions.lstsq(a[index], b[index], rcond)
        for result, found in zip(results, own, strict=True):
            result[index] = found
    return tuple(results)


def error(
    call: Call, inputs: Mapping[str, Array], results: Sequence[Array], exact: Sequence[Array]
) -> float:
    """Judge each result against what a rounding of the inputs could do to it.

    Rounding may decide a rank, but only by a singular value that lies next to the cutoff.
    """
    (x, residuals, rank, values), (right, squares, right_rank, right_values) = results, exact
    b = inputs["b"]
    x, right, b = (each[..., None] if inputs["b"].ndim == 1 else each for each in (x, right, b))
    if not ((rank >= 0) & (rank <= values.shape[-1])).all():
        return math.inf
    places, top = np.arange(values.shape[-1]), right_values.max(-1, keepdims=True, initial=0)
    is_kept = places < right_rank[..., None]
    least = right_values.min(-1, keepdims=True, initial=math.inf, where=is_kept)
    size, misses = np.linalg.norm(right, axis=-2), np.sqrt(squares)
    fitted = top * size + np.linalg.norm(b, axis=-2)
    is_judged = (rank == right_rank)[..., None]

    def relative(errors: Array, scale: Array, where: Array) -> float:
        return rms(np.where(where & (errors != 0), errors / scale, 0))

    with np.errstate(all="ignore"):
        sensitivity = (fitted + misses * (top / least)) / least
        of_x = relative(np.linalg.norm(x - right, axis=-2), sensitivity, is_judged)
        of_residuals = relative(abs(np.sqrt(residuals) - misses), fitted, is_judged)
        is_disputed = is_kept != (places < rank[..., None])
        of_rank = np.where(is_disputed, abs(right_values / top - _cutoff(call)), 0).max(initial=0)
    return float(np.max([values_misfit(values, right_values), of_x, of_residuals, of_rank]))


def samples() -> Samples:
    def case(a: tuple[int, ...], b: tuple[int, ...], dtype: str = "float32") -> Case:
        return Case((Spec(a, dtype), Spec(b, dtype)))

    cases = (
        case((3, 70, 5, 2), (70, 5, 1)),
        case((30, 7), (30, 100), "float64"),  # the columns are the items
        case((11, 3, 6), (11, 3, 20), "complex64"),  # wide, with dynamic columns
        case((5, 0, 3), (0,)),
    )
    refusals = (
        Refusal(case((4, 3), (3, 2)), InvalidValueError, "a has 4 rows, but b has 3"),
        Refusal(case((65, 65), (65,)), InvalidValueError, "which suit large matrices"),
    )
    return Samples(cases, refusals, (case((10_000, 16, 8), (10_000, 16, 1)),))


LSTSQ = BuiltIn(signature, rearranged).define(
    lstsq,
    Operand(RESULTS, name="solution"),
    Operand(FLOATS, name="residuals"),
    Operand(("int64",), name="rank"),
    Operand(FLOATS, name="singular_values"),
    infer=infer,
    reference=reference,
    own_measure=error,
    flops=partial(operands.flops, 7),
    make_samples=samples,
)
