"""Determinants inside a vectorized function."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dynops.compiler.items.control import repeat
from dynops.compiler.items.routines import Routine
from dynops.compiler.items.traced import Traced, current_trace
from dynops.core.dtypes import DType, part_dtype
from dynops.ops.linalg.batch.items import adjoint
from dynops.ops.linalg.inv.op import inv
from dynops.ops.linalg.lu import items as lu

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples' fractions follow no pattern that a matrix has


def _scaled_inverse(a: Traced, is_singular: Traced) -> Any:
    """The determinant times the inverse, or 0 for a singular matrix."""
    safe = np.where(is_singular[..., None, None], np.eye(a.shape[-1], dtype=a.dtype), a)
    return np.where(is_singular, 0, det(a.dtype, safe))[..., None, None] * inv(safe, check=False)


def adjugate(a: Traced, sign: Traced) -> Any:
    """The transposed matrix of cofactors, which a singular matrix has too.

    Cofactors are affine along any matrix of rank one. So those of a singular matrix are the mean of
    those at four points around it, along two such matrices. That makes two derivatives right.
    """

    def around(_: object) -> tuple[object, object]:
        n, sizes = a.shape[-1], abs(a)
        rows = np.where(
            sizes.any(-1, keepdims=True),
            sizes.max(-1, keepdims=True),
            sizes.max((-2, -1), keepdims=True),
        )
        rows = np.exp2(np.rint(np.log2(np.where(rows == 0, 1, rows))))
        columns = (sizes / rows).max(-2, keepdims=True)
        scales = rows * np.exp2(np.rint(np.log2(np.where(columns == 0, 1, columns))))
        vectors = np.cos(GOLDEN * np.arange(1, 4 * n + 1) ** 2).reshape(4, n)
        first, second = np.outer(*vectors[:2]), np.outer(*vectors[2:])
        steps = np.stack([first + second, first - second, second - first, -first - second])
        points = a[..., None, :, :] + scales[..., None, :, :] * steps.astype(sizes.dtype)
        return False, _scaled_inverse(points, slogdet(a.dtype, points)[0] == 0).mean(-3)

    is_singular, trace = sign == 0, current_trace()
    assert trace
    usual = _scaled_inverse(a, is_singular)
    if any(node.axis for node in a.nodes()):  # a loop's carry can be no sequence
        mean = around(None)[1]
    else:
        _, (_, mean) = repeat(trace, lambda carry: carry[0], around, (is_singular.any(), usual), 1)
    return np.where(is_singular[..., None, None], mean, usual)


def backward(
    operands: Sequence[Traced], results: Sequence[Traced], cotangents: Sequence[Traced | None]
) -> Sequence[Traced]:
    (a,), (sign, _, _), (of_sign, of_log, of_value) = operands, results, cotangents
    scales, total = [] if of_log is None else [of_log], []
    if of_sign is not None and a.is_complex:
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


ROUTINE = Routine(lu.determinant, lu.cost, backward)


def _outcome(dtype: DType, a: Traced) -> Sequence[Traced]:
    """The sign, the logarithm of the modulus, and the value."""
    forms = [((), dtype), ((), part_dtype(dtype)), ((), dtype)]
    if not a.ids.size:
        return [
            np.full(a.shape[:-2], x, t, like=a)[()]
            for x, (_, t) in zip((1, 0, 1), forms, strict=True)
        ]
    return ROUTINE([(a.astype(dtype, copy=False), 2)], forms)


def det(dtype: DType, a: Traced) -> Traced:
    return _outcome(dtype, a)[2]


def slogdet(dtype: DType, a: Traced) -> tuple[Traced, ...]:
    return tuple(_outcome(dtype, a)[:2])


def logdet(dtype: DType, a: Traced) -> Any:
    sign, log = slogdet(dtype, a)
    return (
        log + 1j * np.angle(sign)
        if sign.is_complex
        else log + np.where(sign < 0, math.nan, 0 * sign)
    )


DET, LOGDET, SLOGDET = det, logdet, slogdet
