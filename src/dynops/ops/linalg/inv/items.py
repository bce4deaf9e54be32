"""`inv` inside a vectorized function."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.items import adjoint, fail_if
from dynops.ops.linalg.lu import items as lu


def backward(
    _: Sequence[Traced], results: Sequence[Traced], cotangents: Sequence[Traced]
) -> Sequence[Traced | None]:
    return -adjoint(results[0]) @ cotangents[0] @ adjoint(results[0]), None


ROUTINE = Routine(lu.solve, lu.cost, backward)


def inv(dtype: DType, a: Traced, *, check: bool) -> Traced:
    if not a.ids.size:
        return a.astype(dtype)
    shape, identity = a.ids.shape[-2:], np.eye(a.ids.shape[-1], dtype=dtype, like=a)
    operands = [(a.astype(dtype, copy=False), 2), (identity, 2)]
    inverse, is_singular = ROUTINE(operands, [(shape, dtype), ((), np.dtype(bool))])
    fail_if(is_singular, "has a singular matrix", check)
    return inverse


INV = inv
