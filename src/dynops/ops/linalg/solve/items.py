"""`solve` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.items import adjoint, by_columns, fail_if
from dynops.ops.linalg.lu import items as lu


def backward(
    operands: Sequence[Traced], results: Sequence[Traced], cotangents: Sequence[Traced]
) -> Sequence[Traced]:
    of_b = solve(operands[0].dtype, adjoint(operands[0]), cotangents[0], check=False)
    return -of_b @ adjoint(results[0]), of_b


ROUTINE = Routine(lu.solve, lu.cost, backward)


def solve(dtype: DType, a: Traced, b: Traced, *, check: bool) -> Traced:
    def for_columns(columns: Traced) -> Traced:
        if not (a.ids.size and columns.ids.size):
            return (a @ columns).astype(dtype)
        operands = [(x.astype(dtype, copy=False), 2) for x in (a, columns)]
        x, is_singular = ROUTINE(operands, [(columns.ids.shape[-2:], dtype), ((), np.dtype(bool))])
        fail_if(is_singular, "has a singular matrix", check)
        return x

    return by_columns(for_columns, b)


SOLVE = solve
