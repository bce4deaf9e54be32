"""Determinants, their logarithms, and the operator that gives their gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.measures import median_error
from dynops.core.operator import OpDef, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.operands import (
    FLOATS,
    RESULTS,
    Matrices,
    cubic_flops,
    matrix_case,
    matrix_refusals,
    near_identity,
)
from dynops.ops.linalg.batch.settings import square_result
from dynops.ops.linalg.det.settings import SlogdetResult, result_specs
from dynops.ops.linalg.lu.reference import triangulated
from dynops.ops.linalg.substitution.operators import solver
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def logdet(a: Matrices[ArrayT], *, out: ArrayLike | None = None) -> ArrayT:
    """The logarithm of each matrix's determinant: -inf if that is zero, NaN if it is negative.

    Args:
        a: Shape (..., n, n), with any strides. Halves give float32, and integers float64.
            A complex matrix gives the complex logarithm.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (...): a tensor if `a` is one, else a NumPy array, or a scalar for one matrix.
    """


@one_call
def slogdet(
    a: Matrices[ArrayT], *, out: tuple[ArrayLike, ArrayLike] | None = None
) -> SlogdetResult[ArrayT]:
    """Each determinant as `sign * exp(logabsdet)`. A singular matrix gives (0, -inf).

    Args:
        a: As for `logdet`. The sign of a complex matrix is a complex number of modulus 1.
        out: A tuple of two arrays to write the results to.
    """


@one_call
def det(a: Matrices[ArrayT], *, out: ArrayLike | None = None) -> ArrayT:
    """Each matrix's determinant. It overflows or underflows only if the result itself does.

    Args:
        a: As for `logdet`.
        out: An array to write the result to, with any strides.
    """


@one_call
def logdet_gradient(
    a: Matrices[ArrayT], scale: Annotated[ArrayT, Operand(RESULTS)], *, out: None = None
) -> ArrayT:
    """`scale * inv(a)^H`, for autograd. A zero scale gives zeros, even if `a` is singular."""


def textbook_slogdet(a: Array) -> tuple[Array, Array]:
    upper, sign = triangulated(a)
    pivots = upper.diagonal(0, -2, -1)
    return sign * np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1)


def reference(
    signed_log: Callable[[Array], tuple[Array, Array]], call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    """Compute the results of any of the three operators from a function like `slogdet`."""
    sign, log = map(np.asarray, signed_log(inputs["a"]))
    if call.operator == "slogdet":
        return sign, log
    with np.errstate(all="ignore"):
        return (np.asarray(sign * np.exp(log) if call.operator == "det" else np.log(sign) + log),)


def samples() -> Samples:
    cases = (
        matrix_case(4, 4),  # lanes
        matrix_case(3, 70, 3, 3),
        matrix_case(1000, 11, 11, dtype="float64"),
        matrix_case(19, 17, 17),
        matrix_case(37, 6, 6, dtype="complex64"),
        matrix_case(5, 0, 0),
        matrix_case(21, 53, 53),  # resident
        matrix_case(3, 64, 64, dtype="float64"),
        matrix_case(5, 300, 300),  # blocked
        matrix_case(401, 401, dtype="float64"),
    )
    return Samples(cases, matrix_refusals(), [matrix_case(2000, 24, 24)])


def infer_gradient(call: Call) -> tuple[Spec, ...]:
    (result,), scale = square_result(call), call.inputs["scale"]
    if (scale.shape, scale.dtype) != (result.shape[:-2], result.dtype):
        raise InvalidValueError(f"logdet_gradient: {scale} has no scale for each of {result}.")
    return (result,)


_determinant = partial(
    OpDef.built_in,
    infer=result_specs,
    reference=partial(reference, np.linalg.slogdet),
    baseline=partial(reference, textbook_slogdet),
    flops=partial(cubic_flops, 2),
    make_samples=samples,
    measure=median_error,
)
LOGDET = _determinant(logdet, Operand(RESULTS))
SLOGDET = _determinant(slogdet, Operand(RESULTS, name="sign"), Operand(FLOATS, name="logabsdet"))
# Matrices near the identity have determinants that are in range.
DET = _determinant(det, Operand(RESULTS), generators={"a": near_identity})
LOGDET_GRADIENT = solver(logdet_gradient, infer=infer_gradient, flops=partial(cubic_flops, 6))
