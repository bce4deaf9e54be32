"""`inv` inside a vectorized function."""

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import Arrays, Cotangents, adjoint, solved
from dynops.ops.linalg.lu import items as lu


def backward(_: Arrays, results: Arrays, cotangents: Arrays) -> Cotangents:
    return -adjoint(results[0]) @ cotangents[0] @ adjoint(results[0]), None


ROUTINE = Routine(lu.solve, lu.cost, backward)


def inv(dtype: DType, a: Array, *, check: bool) -> Array:
    return solved(ROUTINE, dtype, a, np.eye(a.shape[-1], dtype=dtype), check)


INV = inv
