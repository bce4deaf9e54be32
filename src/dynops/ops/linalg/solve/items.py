"""`solve` inside a vectorized function."""

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import Arrays, adjoint, solved
from dynops.ops.linalg.lu import items as lu


def backward(operands: Arrays, results: Arrays, cotangents: Arrays) -> Arrays:
    of_b = solve(operands[0].dtype, adjoint(operands[0]), cotangents[0], check=False)
    return -of_b @ adjoint(results[0]), of_b


ROUTINE = Routine(lu.solve, lu.cost, backward)


def solve(dtype: DType, a: Array, b: Array, *, check: bool) -> Array:
    return solved(ROUTINE, dtype, a, b, check)


SOLVE = solve
