"""Matrices that are hard to decompose, and the errors of a decomposition in wider arithmetic."""

import numpy as np
import scipy.linalg

from tests.ops.linalg.support import adjoint, unitary
from tests.support import random


def wide(x):
    x = np.asarray(x)
    return x.astype(np.clongdouble if np.iscomplexobj(x) else np.longdouble)


def spectra(k, dtype):
    """Values that are equal, clustered or graded, and every rank."""
    eps, steps = float(np.finfo(dtype).eps), np.arange(k)
    found = [np.ones(k), 1 + steps * eps, 1 + steps * eps**0.5, 1.0 + steps // 2, 1.0 + steps % 2]
    found += [ratio ** (steps / max(k - 1, 1)) for ratio in (1e-3, eps, eps**2)]
    found += [np.where(steps, eps, 1), np.where(steps, 1, eps)]
    return found + [(steps < rank) * (1.0 + steps) for rank in range(k + 1)]


def hard_matrices(m, n, dtype):
    k, info, plain = min(m, n), np.finfo(dtype), random((m, n), np.result_type(dtype, "f8"))
    left, right = unitary(1, m, dtype, 1)[0, :, :k], unitary(1, n, dtype, 2)[0, :k]
    found = [left * values @ right for values in spectra(k, dtype)]
    found += [np.eye(m, k) * values @ np.eye(k, n) for values in spectra(k, dtype)[:12]]
    for ratio in (1e-4, float(info.eps), float(info.tiny) ** 0.7):
        rows, columns = (ratio ** np.linspace(0, 1, side) for side in (m, n))
        for graded in (plain * columns, plain * rows[:, None], plain * columns * rows[:, None]):
            found += [graded, graded[::-1, ::-1]]
    shift, ramp = np.eye(m, n, 1), abs(np.arange(n) - n // 2)
    found += [shift, shift + np.eye(m, n, -1), shift + np.eye(m, n) * ramp, np.ones((m, n))]
    found += [shift + np.eye(m, n) * (np.arange(n) % 3 != 1), np.triu(plain), np.eye(m, n)[::-1]]
    found += [np.eye(m, n) + size * plain for size in (1e-4, float(info.eps), float(info.tiny))]
    found += [plain * (np.arange(n) % 2), plain * (random((m, n), "f8", 3) > 0.5)]
    ends = float(info.max) / (4 * max(m, n)), float(info.tiny) / float(info.eps), 1e19, 1e-19
    return np.array(found + [plain / abs(plain).max() * end for end in ends]).astype(dtype)


def hard_hermitian(n, dtype):
    basis, signs = unitary(1, n, dtype, 1)[0], (-1) ** np.arange(n)
    found = [basis * (x * s) @ adjoint(basis) for x in spectra(n, dtype) for s in (1, signs)]
    others = hard_matrices(n, n, dtype)
    a = np.concatenate([np.array(found).astype(dtype), others, adjoint(others)])
    return np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(n, dtype=bool)


def by_lapack(name, a):
    """SciPy calls LAPACK in the array's own precision, which NumPy does not."""
    options = {"driver": "evd"} if name == "eigh" else {}  # NumPy's and PyTorch's
    found = (getattr(scipy.linalg, name)(matrix, **options) for matrix in a)
    return [np.stack(each) for each in zip(*found, strict=True)]


def misfit(found, expected):
    """Each matrix's error in the Frobenius norm, relative to the norm of the expected one."""
    expected = wide(expected)
    top = abs(expected).max((-2, -1), keepdims=True, initial=0)
    top = np.where(top == 0, 1, top)
    error, size = (np.sqrt((abs(x / top) ** 2).sum((-2, -1))) for x in (found - expected, expected))
    return (error / np.maximum(size, 1)).astype(float)


def skewness(basis):
    """How far each matrix's columns are from orthonormal."""
    gram = adjoint(wide(basis)) @ wide(basis)
    return misfit(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape))


def assert_beside_lapack(ours, theirs, dtype):
    """Over the hard matrices, neither the worst error nor the mean is above twice LAPACK's."""
    for summary in (np.max, np.mean):
        assert summary(ours) <= max(2 * summary(theirs), 4 * np.finfo(dtype).eps), ours.argmax()
