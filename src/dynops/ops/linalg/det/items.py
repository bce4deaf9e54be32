"""Determinants inside a vectorized function."""

import math

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType, part_dtype
from dynops.ops.linalg.batch.items import Arrays, Cotangents, adjoint, normaliser, only_if_any
from dynops.ops.linalg.det.routine import determinant
from dynops.ops.linalg.inv.op import inv
from dynops.ops.linalg.lu import items as lu

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples' fractions follow no pattern that a matrix has


def _scaled_inverse(a: Array, is_singular: Array) -> Array:
    """The determinant times the inverse, or 0 for a singular matrix."""
    safe = np.where(is_singular[..., None, None], np.eye(a.shape[-1], dtype=a.dtype), a)
    return np.where(is_singular, 0, det(a.dtype, safe))[..., None, None] * inv(safe, check=False)


def _power_of_two_below(sizes: Array) -> Array:
    return np.where(sizes == 0, 1, 1 / normaliser(sizes))


def adjugate(a: Array, sign: Array) -> Array:
    """The transposed matrix of cofactors, which a singular matrix has too.

    Cofactors are affine along any matrix of rank one. So those of a singular matrix are the mean of
    those at four points around it, along two such matrices. That makes two derivatives right.
    """

    def around(a: Array) -> Array:
        n, sizes = a.shape[-1], abs(a)
        rows = sizes.max(-1, keepdims=True)
        rows = _power_of_two_below(np.where(rows == 0, rows.max(-2, keepdims=True), rows))
        scales = rows * _power_of_two_below((sizes / rows).max(-2, keepdims=True))
        vectors = np.cos(GOLDEN * np.arange(1, 4 * n + 1) ** 2).reshape(4, n)
        first, second = np.outer(*vectors[:2]), np.outer(*vectors[2:])
        steps = np.stack([first + second, first - second, second - first, -first - second])
        points = a[..., None, :, :] + scales[..., None, :, :] * steps.astype(sizes.dtype)
        return _scaled_inverse(points, slogdet(a.dtype, points)[0] == 0).mean(-3)

    usual = _scaled_inverse(a, is_singular := sign == 0)
    mean = only_if_any(is_singular, around, a, usual)
    return np.where(is_singular[..., None, None], mean, usual)


def backward(operands: Arrays, results: Arrays, cotangents: Cotangents) -> Cotangents:
    (a,), (sign, _, _), (of_sign, of_log, of_value) = operands, results, cotangents
    scales, total = [] if of_log is None else [of_log], []
    if of_sign is not None and np.iscomplexobj(a):
        scales.append(1j * (of_sign * sign.conj()).imag)
    if scales:
        scale = sum(scales[1:], scales[0])[..., None, None]
        # An item that the loss leaves out adds nothing, even if it is singular.
        is_left_out = (scale == 0) & (sign == 0)[..., None, None]
        safe = np.where(is_left_out, np.eye(a.shape[-1], dtype=a.dtype), a)
        total.append(scale * adjoint(inv(safe, check=False)))
    if of_value is not None:
        total.append(of_value[..., None, None] * adjoint(adjugate(a, sign)))
    return [sum(total[1:], total[0]) if total else None]


ROUTINE = Routine(determinant, lu.cost, backward)


def _outcome(dtype: DType, a: Array) -> Arrays:
    """The sign, the logarithm of the modulus, and the value."""
    forms = [((), dtype), ((), part_dtype(dtype)), ((), dtype)]
    if 0 in a.shape[-2:]:
        one = a.sum((-2, -1), dtype) + 1
        return one, one.real - 1, one
    return ROUTINE([a.astype(dtype, copy=False)], forms)


def det(dtype: DType, a: Array) -> Array:
    return _outcome(dtype, a)[2]


def slogdet(dtype: DType, a: Array) -> tuple[Array, ...]:
    return tuple(_outcome(dtype, a)[:2])


def logdet(dtype: DType, a: Array) -> Array:
    sign, log = slogdet(dtype, a)
    if np.iscomplexobj(sign):
        return log + 1j * np.angle(sign)
    return log + np.where(sign < 0, math.nan, 0 * sign)


DET, LOGDET, SLOGDET = det, logdet, slogdet
