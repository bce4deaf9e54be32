"""`solve` inside a vectorized function."""

from collections.abc import Sequence

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import FLAG, adjoint, by_columns, fail_if
from dynops.ops.linalg.lu import items as lu


def backward(
    operands: Sequence[Array], results: Sequence[Array], cotangents: Sequence[Array]
) -> Sequence[Array]:
    of_b = solve(operands[0].dtype, adjoint(operands[0]), cotangents[0], check=False)
    return -of_b @ adjoint(results[0]), of_b


ROUTINE = Routine(lu.solve, lu.cost, backward)


def solve(dtype: DType, a: Array, b: Array, *, check: bool) -> Array:
    def for_columns(a: Array, columns: Array) -> Array:
        if 0 in columns.shape[-2:]:
            return (a @ columns).astype(dtype)
        operands = [x.astype(dtype, copy=False) for x in (a, columns)]
        x, is_singular = ROUTINE(operands, [(columns.shape[-2:], dtype), FLAG])
        fail_if(is_singular, "has a singular matrix", check)
        return x

    return by_columns(for_columns, a, b)


SOLVE = solve
