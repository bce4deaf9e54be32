"""`solve_triangular` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import FLAG, adjoint, by_columns, fail_if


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
    code.spoil(is_singular.value, x)
    return x, code.cell(is_singular.value)


def backward(
    operands: Sequence[Array],
    results: Sequence[Array],
    cotangents: Sequence[Array],
    *,
    upper: bool,
    unitriangular: bool,
) -> Sequence[Array]:
    a, settings = operands[0], {"unitriangular": unitriangular, "check": False}
    of_b = solve_triangular(a.dtype, adjoint(a), cotangents[0], upper=not upper, **settings)
    of_a = -of_b @ adjoint(results[0])
    return np.triu(of_a, int(unitriangular)) if upper else np.tril(of_a, -unitriangular), of_b


ROUTINE = Routine(substitute, lambda a, b: a[0] * (a[0] / 2 + 4) * b[1] + a[0] ** 2 / 2, backward)


def solve_triangular(
    dtype: DType, a: Array, b: Array, *, upper: bool, unitriangular: bool, check: bool
) -> Array:
    def for_columns(a: Array, columns: Array) -> Array:
        if 0 in columns.shape[-2:]:
            return (a @ columns).astype(dtype)
        operands = [x.astype(dtype, copy=False) for x in (a, columns)]
        results = [(columns.shape[-2:], dtype), FLAG]
        x, is_singular = ROUTINE(operands, results, upper=upper, unitriangular=unitriangular)
        fail_if(is_singular, "has a singular matrix", check)
        return x

    return by_columns(for_columns, a, b)


SOLVE_TRIANGULAR = solve_triangular
