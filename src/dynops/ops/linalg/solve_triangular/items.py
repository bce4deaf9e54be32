"""`solve_triangular` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import Arrays, adjoint, solved


def substitute(
    code: Code, a: Matrix, b: Matrix, *, upper: bool, unitriangular: bool
) -> Sequence[Matrix]:
    """The solution, and whether the diagonal holds a zero."""
    (n, columns), x = b.shape, code.writable(b)
    is_singular = Variable(code.mask(False))
    for k in code.range(n - 1, -1, -1) if upper else code.range(n):
        if not unitriangular:
            is_singular.value |= a[k, k].is_zero()
            for j in code.range(columns):
                x[k, j] /= a[k, k]
        for i in code.range(k) if upper else code.range(k + 1, n):
            for j in code.range(columns):
                x[i, j] -= a[i, k] * x[k, j]
    code.fill_with_nan(is_singular.value, x)
    return x, code.cell(is_singular.value)


def backward(
    operands: Arrays, results: Arrays, cotangents: Arrays, *, upper: bool, unitriangular: bool
) -> Arrays:
    a, settings = operands[0], {"unitriangular": unitriangular, "check": False}
    of_b = solve_triangular(a.dtype, adjoint(a), cotangents[0], upper=not upper, **settings)
    of_a = -of_b @ adjoint(results[0])
    return np.triu(of_a, int(unitriangular)) if upper else np.tril(of_a, -unitriangular), of_b


ROUTINE = Routine(substitute, lambda a, b: a[0] * (a[0] / 2 + 4) * b[1] + a[0] ** 2 / 2, backward)


def solve_triangular(
    dtype: DType, a: Array, b: Array, *, upper: bool, unitriangular: bool, check: bool
) -> Array:
    return solved(ROUTINE, dtype, a, b, check, upper=upper, unitriangular=unitriangular)


SOLVE_TRIANGULAR = solve_triangular
