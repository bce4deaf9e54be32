"""`lstsq` inside a vectorized function.

The matrix is factored by QR. If the triangle is surely of full rank, it is solved by substitution,
and else by its SVD. None of that depends on b, so a matrix that all items share is factored once.
"""

import numpy as np

from dynops.compiler.items.routines import detached, with_derivative
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import (
    Arrays,
    Cotangents,
    adjoint,
    by_columns,
    normaliser,
    only_if_any,
    sizes_of,
)
from dynops.ops.linalg.lstsq.settings import cutoff_ratio
from dynops.ops.linalg.qr.op import qr
from dynops.ops.linalg.solve_triangular.op import solve_triangular
from dynops.ops.linalg.svd.op import svd, svdvals


def _sum_of_squares(x: Array, axes: int | tuple[int, ...]) -> Array:
    return (x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * x).sum(axes)


def _substituted(triangle: Array, b: Array, *, upper: bool = True) -> Array:
    return solve_triangular(triangle, b, upper=upper, check=False)


def _factored(a: Array) -> tuple[Array, Array, Array]:
    """A scale, and Q and R of the scaled matrix, or of its adjoint if it is wide."""
    scale = normaliser(sizes_of(a).max(-2, keepdims=True).max(-1, keepdims=True))
    return scale, *qr(a * scale if a.shape[-2] >= a.shape[-1] else adjoint(a * scale))


def _inverse_factors(r: Array, rcond: Array) -> tuple[Array, Array]:
    """Two matrices whose product is the pseudo-inverse."""
    u, s, vh = svd(r, check=False)
    is_kept = s > rcond[..., 0] * s[..., :1]
    return adjoint(vh) * np.where(is_kept, 1 / s, s * 0)[..., None, :], adjoint(u)


def _solved(a: Array, b: Array, rcond: Array) -> Array:
    """The solution of least norm. Only a triangle that may lack full rank pays for an SVD."""
    scale, q, r = _factored(a)
    inverse = _substituted(r, np.eye(r.shape[-1], dtype=r.dtype))
    # This bounds the square of the condition number.
    bound = (_sum_of_squares(r, (-2, -1)) * _sum_of_squares(inverse, (-2, -1)))[..., None, None]
    is_doubtful = ~(bound * np.maximum(rcond, np.finfo(r.dtype).eps) ** 2 < 0.25)
    left, right = only_if_any(is_doubtful, lambda r: _inverse_factors(r, rcond), r, (r, r))
    if a.shape[-2] >= a.shape[-1]:
        c = adjoint(q) @ (b * scale)
        return np.where(is_doubtful, left @ (right @ c), _substituted(r, c))
    usual = _substituted(adjoint(r), b * scale, upper=False)
    return q @ np.where(is_doubtful, adjoint(right) @ (adjoint(left) @ (b * scale)), usual)


def _solution_backward(operands: Arrays, x: Array, of_x: Array) -> Cotangents:
    """The derivative of the pseudo-inverse, for changes that keep the rank."""
    a, b, rcond = operands
    of_b = solution(adjoint(a), of_x, rcond)
    through_residual = (b - a @ x) @ adjoint(solution(a, of_b, rcond))
    through_null_space = solution(adjoint(a), x, rcond) @ adjoint(of_x - adjoint(a) @ of_b)
    return through_residual + through_null_space - of_b @ adjoint(x), of_b, None


def _scaled_values(a: Array) -> Array:
    """The singular values of the scaled matrix, which cannot overflow."""
    return svdvals(_factored(a)[2], check=False)


def _values(a: Array) -> Array:
    """The singular values, as a matrix of one row."""
    return _scaled_values(a)[..., None, :] / _factored(a)[0]


def _values_backward(operands: Arrays, _: Array, of_values: Array) -> Arrays:
    u, _, vh = svd(operands[0], full_matrices=False, check=False)
    return [u * of_values @ vh]


solution = with_derivative(_solved, _solution_backward)
singular_values = with_derivative(_values, _values_backward)


def lstsq(dtype: DType, a: Array, b: Array, *, rcond: float | None) -> tuple[Array, ...]:
    a, b, (m, n) = a.astype(dtype, copy=False), b.astype(dtype, copy=False), a.shape[-2:]
    cutoff = np.full((1, 1), cutoff_ratio(dtype, m, n, rcond), a.real.dtype)
    if m and n:
        x = by_columns(lambda a, columns: solution(a, columns, cutoff), a, b)
        values = singular_values(a)[..., 0, :]
        scaled = _scaled_values(detached(a))
    else:
        x, values = adjoint(a) @ b, a.real.sum(-1)[..., :0]
        scaled = values
    residual = (b - (a @ x[..., None])[..., 0])[..., None] if b.ndim == 1 else b - a @ x
    rank = (scaled > cutoff[0] * scaled[..., :1]).sum(-1)
    batch = residual.shape[:-2]
    values = np.broadcast_to(values, (*batch, min(m, n)))
    return x, _sum_of_squares(residual, -2), np.broadcast_to(rank, batch)[()], values


LSTSQ = lstsq
