"""`inv` inside a vectorized function."""

import numpy as np

from dynops.compiler.items.traced import Traced
from dynops.core.dtypes import DType
from dynops.ops.linalg.solve.op import solve


def inv(dtype: DType, a: Traced, *, check: bool) -> Traced:
    return solve(a, np.eye(a.ids.shape[-1], dtype=dtype), check=check)


INV = inv
