"""`cholesky` inside a vectorized function. As elsewhere, the input moves as a Hermitian matrix."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler import maths
from dynops.compiler.arithmetic import invert
from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import FLAG, Arrays, adjoint, fail_if
from dynops.ops.linalg.solve_triangular.op import solve_triangular


def factor(code: Code, a: Matrix) -> Sequence[Matrix]:
    """The lower factor, from the lower triangle, and whether there is none."""
    n, lower = a.shape[0], code.writable(a)
    is_definite = Variable(code.mask(True))
    for k in code.range(n):
        is_definite.value &= lower[k, k].real > 0
        lower[k, k] = root = maths.sqrt(lower[k, k].real)
        for i in code.range(k + 1, n):
            lower[i, k], lower[k, i] = lower[i, k] / root, code.number(0, root.dtype)
        for i in code.range(k + 1, n):
            for j in code.range(k + 1, i + 1):
                lower[i, j] -= lower[i, k] * lower[j, k].conj()
    code.fill_with_nan(has_failed := invert(is_definite.value), lower)
    return lower, code.cell(has_failed)


def backward(_: Arrays, results: Arrays, cotangents: Arrays) -> Arrays:
    upper = adjoint(results[0])
    # With the diagonal taken out, two solves take n divisions and not 2 n^2.
    reciprocals = 1 / upper.diagonal(0, -2, -1).real[..., None, :]

    def upper_solve(b: Array) -> Array:
        x = solve_triangular(upper * reciprocals, b, upper=True, unitriangular=True, check=False)
        return x * reciprocals.swapaxes(-1, -2)

    inner = np.tril(upper @ cotangents[0])
    hermitian = (inner + adjoint(np.tril(inner, -1))) / 2
    half = upper_solve(hermitian)
    return [adjoint(upper_solve(adjoint(half)))]


ROUTINE = Routine(factor, lambda a: a[0] ** 2 * (a[0] / 6 + 4), backward)


def cholesky(dtype: DType, a: Array, *, upper: bool, check: bool) -> Array:
    if 0 in a.shape[-2:]:
        return a.astype(dtype)
    operand = (a.mT if upper else a).astype(dtype, copy=False)
    lower, has_failed = ROUTINE([operand], [(a.shape[-2:], dtype), FLAG])
    fail_if(has_failed, "has a matrix that is not positive definite", check)
    return lower.mT if upper else lower


CHOLESKY = cholesky
