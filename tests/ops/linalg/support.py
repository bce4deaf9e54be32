import numpy as np

from tests.support import random, wider

DTYPES = ["float32", "float64", "complex64", "complex128"]
# Lanes, resident and blocked, on any CPU; around the edges of vectors, tiles, panels and chunks.
SIZES = [1, 2, 3, 5, 16, 17, 49, 65, 97, 193]


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def unitary(count, n, dtype, seed):
    return np.linalg.qr(random((count, n, n), np.result_type(dtype, "f8"), seed))[0]


def conditioned(count, n, dtype, condition, *, definite=False):
    left = unitary(count, n, dtype, 1)
    right = adjoint(left) if definite else unitary(count, n, dtype, 2)
    return ((left * np.geomspace(1, 1 / condition, n)) @ right).astype(dtype)


def residual(a, x, b):
    """Each system's normwise backward error, in units of the result's epsilon."""
    wide = np.result_type(wider(x.dtype), x.dtype)
    left, right = a.astype(wide), x.astype(wide)
    error, *sizes = (np.sqrt((abs(m) ** 2).sum((-2, -1))) for m in (left @ right - b, left, right))
    return error / (sizes[0] * sizes[1]) / np.finfo(x.dtype).eps


def wilkinson(n):
    a = np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[:, -1] = 1
    return a


def by_lu(a, b):
    import scipy.linalg  # `make test-gpu` imports this module, and does without SciPy

    return np.stack([scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), b) for m in a])
