"""`inv` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import FLAG, adjoint, fail_if
from dynops.ops.linalg.lu import items as lu


def backward(
    _: Sequence[Array], results: Sequence[Array], cotangents: Sequence[Array]
) -> Sequence[Array | None]:
    return -adjoint(results[0]) @ cotangents[0] @ adjoint(results[0]), None


ROUTINE = Routine(lu.solve, lu.cost, backward)


def inv(dtype: DType, a: Array, *, check: bool) -> Array:
    if 0 in a.shape[-2:]:
        return a.astype(dtype)
    shape, identity = a.shape[-2:], np.eye(a.shape[-1], dtype=dtype)
    operands = a.astype(dtype, copy=False), identity
    inverse, is_singular = ROUTINE(operands, [(shape, dtype), FLAG])
    fail_if(is_singular, "has a singular matrix", check)
    return inverse


INV = inv
