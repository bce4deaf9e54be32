"""`solve_triangular` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.compiler.items.scalars import Code, Matrix
from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.items import adjoint, by_columns, fail_if


def substitute(
    code: Code, a: Matrix, b: Matrix, *, upper: bool, unitriangular: bool
) -> Sequence[Matrix]:
    """The solution, and whether the diagonal holds a zero."""
    (n, columns), x = b.shape, code.writable(b)
    is_singular = code.variable(code.number(False, np.dtype(bool)))
    for k in code.range(n - 1, -1, -1) if upper else code.range(n):
        if not unitriangular:
            is_singular[()] = is_singular[()].real | a[k, k].is_zero()
            for j in code.range(columns):
                x[k, j] /= a[k, k]
        for i in code.range(k) if upper else code.range(k + 1, n):
            for j in code.range(columns):
                x[i, j] -= a[i, k] * x[k, j]
    code.spoil(is_singular[()].real, x)
    return x, is_singular


def backward(
    operands: Sequence[Traced],
    results: Sequence[Traced],
    cotangents: Sequence[Traced],
    *,
    upper: bool,
    unitriangular: bool,
) -> Sequence[Traced]:
    a, settings = operands[0], {"unitriangular": unitriangular, "check": False}
    of_b = solve_triangular(a.dtype, adjoint(a), cotangents[0], upper=not upper, **settings)
    of_a = -of_b @ adjoint(results[0])
    return np.triu(of_a, int(unitriangular)) if upper else np.tril(of_a, -unitriangular), of_b


ROUTINE = Routine(substitute, lambda a, b: a[0] * (a[0] / 2 + 4) * b[1] + a[0] ** 2 / 2, backward)


def solve_triangular(
    dtype: DType, a: Traced, b: Traced, *, upper: bool, unitriangular: bool, check: bool
) -> Traced:
    def for_columns(columns: Traced) -> Traced:
        if not (a.ids.size and columns.ids.size):
            return (a @ columns).astype(dtype)
        operands = [(x.astype(dtype, copy=False), 2) for x in (a, columns)]
        results = [(columns.ids.shape[-2:], dtype), ((), np.dtype(bool))]
        x, is_singular = ROUTINE(operands, results, upper=upper, unitriangular=unitriangular)
        fail_if(is_singular, "has a singular matrix", check)
        return x

    return by_columns(for_columns, b)


SOLVE_TRIANGULAR = solve_triangular
