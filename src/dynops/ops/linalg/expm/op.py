"""The matrix exponential."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.ops.linalg.batch.operands import RESULTS
from dynops.ops.linalg.batch.settings import result_dtype, square_result
from dynops.ops.linalg.orthogonal import operands
from dynops.ops.linalg.orthogonal.operands import Matrices
from dynops.runtime.arrays import ArrayLike, ArrayT

TERMS = 20  # of the reference's series, for a norm below 1


@one_call
def expm(a: Matrices[ArrayT], *, out: ArrayLike | None = None) -> ArrayT:
    """The exponential of each matrix, as `scipy.linalg.expm` gives it.

    Args:
        a: Shape (..., n, n), for n up to 64. Integers give float64. A matrix that is not finite
            gives NaN.
        out: An array to write the result to, with any strides.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    results = square_result(call)
    operands.small_input(call)
    return results


def reference(_: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """Sum the plain series of a scaled matrix, and square it.

    A matrix whose squares overflow is all NaN, since not even the signs of its entries are known.
    """
    a = inputs["a"].astype(result_dtype(inputs["a"].dtype))
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    norms = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    squarings = np.maximum(np.frexp(norms)[1], 0)
    x, total = a * np.ldexp(np.ones_like(norms), -squarings), identity
    for k in range(TERMS, 0, -1):
        total = identity + x @ total / k
    for turn in range(squarings.max(initial=0)):
        total = np.where(turn < squarings, total @ total, total)
    return (np.where(np.isfinite(total).all((-2, -1), keepdims=True), total, np.nan),)


EXPM = BuiltIn(lambda _: "(n,n)->(n,n)").define(
    expm,
    Operand(RESULTS),
    infer=infer,
    reference=reference,
    flops=partial(operands.flops, 16),
    make_samples=partial(operands.square_samples, 4),
)
