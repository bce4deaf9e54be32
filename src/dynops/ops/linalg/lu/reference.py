"""Textbook Gaussian elimination in NumPy, as a baseline for the kernels' rounding errors."""

import math

import numpy as np

from dynops.core.dtypes import Array


def triangulated(a: Array) -> tuple[Array, Array]:
    """Eliminate with partial pivoting, in the input's precision. NumPy's own works in float64.

    Returns matrices whose upper triangles are U, and the sign of each one's row exchanges.
    Columns beyond the first n are carried along, as right-hand sides are.
    """
    *batch, n, width = a.shape
    w = a.reshape(math.prod(batch), n, width).astype(np.result_type(a, "f4"))
    each, sign = np.arange(len(w)), np.ones(len(w), w.dtype)
    for k in range(n):
        row = k + abs(w[:, k:, k]).argmax(-1)
        w[each, row], w[each, k] = w[each, k], w[each, row]
        sign[row != k] *= -1
        lower = w[:, k + 1 :, k] / np.where(w[:, k, k] == 0, 1, w[:, k, k])[:, None]
        w[:, k + 1 :, k + 1 :] -= lower[:, :, None] * w[:, None, k, k + 1 :]
    return w.reshape(a.shape), sign.reshape(batch)
