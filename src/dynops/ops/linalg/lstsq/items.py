"""`lstsq` inside a vectorized function.

The matrix is factored by QR. If the triangle is surely of full rank, it is solved by substitution,
and else by its SVD. None of that depends on b, so a matrix that all items share is factored once.
"""

from typing import NamedTuple

import numpy as np

from dynops.compiler.items.routines import Routine, detached, with_derivative
from dynops.core.dtypes import Array, DType
from dynops.ops.linalg.batch.items import Arrays, Cotangents, adjoint, by_columns, only_if_any
from dynops.ops.linalg.lstsq.routine import factor
from dynops.ops.linalg.lstsq.settings import cutoff_ratio
from dynops.ops.linalg.solve_triangular.op import solve_triangular
from dynops.ops.linalg.svd.op import svd, svdvals

# It needs no derivative, since the solution and the singular values have their own.
ROUTINE = Routine(factor, lambda a: a[0] * a[1] * (2 * a[1] + 8), lambda *_: [None])


def _sum_of_squares(x: Array, axes: int | tuple[int, ...]) -> Array:
    return (x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * x).sum(axes)


def _substituted(triangle: Array, b: Array, *, upper: bool = True) -> Array:
    return solve_triangular(triangle, b, upper=upper, check=False)


class Factors(NamedTuple):
    """The QR of a scaled matrix, or of its adjoint if it is wide. Q is never formed.

    The reflections are applied all at once, in the compact WY form: each one's weight follows from
    those before it, by a triangular system in their vectors' inner products.
    """

    scale: Array
    r: Array
    vectors: Array
    taus: Array

    @classmethod
    def of(cls, a: Array) -> "Factors":
        tall = a if a.shape[-2] >= a.shape[-1] else adjoint(a)
        m, n = tall.shape[-2:]
        forms = [((1, 1), a.real.dtype), *((shape, a.dtype) for shape in [(n, n), (m, n), (n, 1)])]
        return cls(*ROUTINE([tall], forms))

    def _weights(self, taus: Array, products: Array, *, upper: bool) -> Array:
        coupling = taus * (adjoint(self.vectors) @ self.vectors)
        return solve_triangular(
            coupling, taus * products, upper=upper, unitriangular=True, check=False
        )

    def projected(self, b: Array) -> Array:
        """Q' b, for the reduced Q."""
        n = self.r.shape[-1]
        weights = self._weights(self.taus.conj(), adjoint(self.vectors) @ b, upper=False)
        return b[..., :n, :] - self.vectors[..., :n, :] @ weights

    def extended(self, x: Array) -> Array:
        """Q x, for the reduced Q."""
        n = self.r.shape[-1]
        products = adjoint(self.vectors[..., :n, :]) @ x
        change = self.vectors @ self._weights(self.taus, products, upper=True)
        return np.concatenate([x - change[..., :n, :], -change[..., n:, :]], -2)


def _inverse_factors(r: Array, rcond: Array) -> tuple[Array, Array]:
    """Two matrices whose product is the pseudo-inverse."""
    u, s, vh = svd(r, check=False)
    is_kept = s > rcond[..., 0] * s[..., :1]
    return adjoint(vh) * np.where(is_kept, 1 / s, s * 0)[..., None, :], adjoint(u)


def _solved(a: Array, b: Array, rcond: Array) -> Array:
    """The solution of least norm. Only a triangle that may lack full rank pays for an SVD."""
    factors = Factors.of(a)
    r, b = factors.r, b * factors.scale
    inverse = _substituted(r, np.eye(r.shape[-1], dtype=r.dtype))
    # This bounds the square of the condition number.
    bound = (_sum_of_squares(r, (-2, -1)) * _sum_of_squares(inverse, (-2, -1)))[..., None, None]
    is_doubtful = ~(bound * np.maximum(rcond, np.finfo(r.dtype).eps) ** 2 < 0.25)
    left, right = only_if_any(is_doubtful, lambda r: _inverse_factors(r, rcond), r, (r, r))
    if a.shape[-2] >= a.shape[-1]:
        c = factors.projected(b)
        return np.where(is_doubtful, left @ (right @ c), _substituted(r, c))
    usual = _substituted(adjoint(r), b, upper=False)
    return factors.extended(np.where(is_doubtful, adjoint(right) @ (adjoint(left) @ b), usual))


def _solution_backward(operands: Arrays, x: Array, of_x: Array) -> Cotangents:
    """The derivative of the pseudo-inverse, for changes that keep the rank."""
    a, b, rcond = operands
    of_b = solution(adjoint(a), of_x, rcond)
    through_residual = (b - a @ x) @ adjoint(solution(a, of_b, rcond))
    through_null_space = solution(adjoint(a), x, rcond) @ adjoint(of_x - adjoint(a) @ of_b)
    return through_residual + through_null_space - of_b @ adjoint(x), of_b, None


def _scaled_values(a: Array) -> Array:
    """The singular values of the scaled matrix, which cannot overflow."""
    return svdvals(Factors.of(a).r, check=False)


def _values(a: Array) -> Array:
    """The singular values, as a matrix of one row."""
    return _scaled_values(a)[..., None, :] / Factors.of(a).scale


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
