"""`cholesky` inside a vectorized function. As elsewhere, the input moves as a Hermitian matrix."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler import maths
from dynops.compiler.items.routines import Routine
from dynops.compiler.items.scalars import Code, Matrix, Scalar
from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.items import adjoint, fail_if
from dynops.ops.linalg.solve_triangular.op import solve_triangular


def factor(code: Code, a: Matrix) -> Sequence[Matrix]:
    """The lower factor, from the lower triangle, and whether the matrix is not positive definite."""
    n, lower = a.shape[0], code.writable(a)
    has_failed = code.variable(code.number(False, np.dtype(bool)))
    for k in code.range(n):
        has_failed[()] = has_failed[()].real | ((lower[k, k].real > 0) == False)  # noqa: E712
        lower[k, k] = root = maths.sqrt(lower[k, k].real)
        for i in code.range(k + 1, n):
            lower[i, k], lower[k, i] = lower[i, k] / root, Scalar(root).like(0)
        for i in code.range(k + 1, n):
            for j in code.range(k + 1, i + 1):
                lower[i, j] -= lower[i, k] * lower[j, k].conj()
    code.spoil(has_failed[()].real, lower)
    return lower, has_failed


def backward(
    _: Sequence[Traced], results: Sequence[Traced], cotangents: Sequence[Traced]
) -> Sequence[Traced]:
    upper = adjoint(results[0])
    inner = np.tril(upper @ cotangents[0])
    half = solve_triangular(
        upper, (inner + adjoint(np.tril(inner, -1))) / 2, upper=True, check=False
    )
    return [adjoint(solve_triangular(upper, adjoint(half), upper=True, check=False))]


ROUTINE = Routine(factor, lambda a: a[0] ** 2 * (a[0] / 6 + 4), backward)


def cholesky(dtype: DType, a: Traced, *, upper: bool, check: bool) -> Traced:
    if not a.ids.size:
        return a.astype(dtype)
    operand = (a.mT if upper else a).astype(dtype, copy=False)
    lower, has_failed = ROUTINE([(operand, 2)], [(a.ids.shape[-2:], dtype), ((), np.dtype(bool))])
    fail_if(has_failed, "has a matrix that is not positive definite", check)
    return lower.mT if upper else lower  # type: ignore[no-any-return]


CHOLESKY = cholesky
