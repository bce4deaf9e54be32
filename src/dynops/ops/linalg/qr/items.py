"""`qr` inside a vectorized function."""

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import Arrays, Cotangents, adjoint
from dynops.ops.linalg.orthogonal.items import through_complement
from dynops.ops.linalg.qr.routine import decompose
from dynops.ops.linalg.solve_triangular.op import solve_triangular


def backward(operands: Arrays, results: Arrays, cotangents: Cotangents, *, columns: int) -> Arrays:
    a, k = operands[0], min(operands[0].shape[-2:])
    r, whole = results if columns else _decomposed(a, k)
    of_r, of_whole = cotangents[0], cotangents[1] if columns else None
    q, of_r = whole[..., :k], np.zeros_like(r) if of_r is None else np.triu(of_r)
    of_q = np.zeros_like(q) if of_whole is None else through_complement(whole, of_whole, k)
    # A wide matrix is a square one, and more columns that Q's adjoint only multiplies.
    of_q = of_q + a[..., k:] @ adjoint(of_r[..., k:])
    square, of_square = r[..., :k], of_r[..., :k]
    inner = square @ adjoint(of_square) - adjoint(of_q) @ q
    below = np.tril(inner, -1)
    hermitian = below + adjoint(below) + inner.real * np.eye(k, dtype=bool)
    sides = adjoint(of_q + q @ hermitian)
    first: Array = solve_triangular(square, sides, upper=True, check=False)
    return [np.concatenate([adjoint(first), q @ of_r[..., k:]], -1)]


ROUTINE = Routine(decompose, lambda a: a[0] * a[1] * (3 * min(a) + 12), backward)


def _decomposed(a: Array, columns: int) -> Arrays:
    """R, and so many columns of Q unless that is 0."""
    m, n = a.shape[-2:]
    forms = [((min(m, n), n), a.dtype), *[((m, columns), a.dtype)] * bool(columns)]
    return ROUTINE([a], forms, columns=columns)


def qr(dtype: DType, a: Array, *, mode: str) -> tuple[Array, Array]:
    a, (m, n) = a.astype(dtype, copy=False), a.shape[-2:]
    columns = {"r": 0, "reduced": min(m, n), "complete": m}[mode]
    if m and n:
        r, *bases = _decomposed(a, columns)
    else:
        r, bases = a[..., :0, :], [a.sum(-1, keepdims=True) + np.eye(m, columns, dtype=dtype)]
    if mode == "complete":
        r = np.concatenate([r, np.zeros_like(a[..., n:, :])], -2)
    return a[..., :0, :0] if mode == "r" else bases[0], r


QR = qr
