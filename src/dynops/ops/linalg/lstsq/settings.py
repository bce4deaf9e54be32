"""The threshold below which a singular value counts as zero."""

import numpy as np

from dynops.core.dtypes import DType


def cutoff_ratio(dtype: DType, m: int, n: int, rcond: float | None) -> float:
    """The share of the largest singular value below which another counts as zero."""
    eps = float(np.finfo(dtype).eps)
    if rcond is None:
        return eps * max(m, n)
    return min(rcond, 1) if rcond > 0 else eps
