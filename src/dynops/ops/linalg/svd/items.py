"""`svd` inside a vectorized function. A wide matrix is decomposed as its transpose."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.kit.vectorize.conventions import with_singular_signs
from dynops.ops.linalg.batch.items import FLAG, Arrays, Cotangents, adjoint
from dynops.ops.linalg.batch.settings import result_dtype
from dynops.ops.linalg.orthogonal.items import (
    are_used,
    checked,
    over_gaps,
    skew,
    through_complement,
)
from dynops.ops.linalg.svd.routine import decompose


def _through_bases(u: Array, s: Array, v: Array, of_u: Array | None, of_v: Array | None) -> Array:
    """The cotangent of `a @ v`, given those of the bases."""
    n, thin = s.shape[-1], u[..., : s.shape[-1]]
    is_used, j, k = np.zeros(n, bool), np.zeros((n, n), s.dtype), np.zeros((n, n), s.dtype)
    if of_u is not None:
        is_used, of_thin = are_used(of_u[..., :n]), through_complement(u, of_u, n)
        j = skew(inside := adjoint(thin) @ of_thin)
    if of_v is not None:
        is_used, k = is_used | are_used(of_v), skew(adjoint(v) @ of_v)
    across, down, is_diagonal = s[..., None, :], s[..., None], np.eye(n, dtype=bool)
    is_needed = is_used[..., None, :] | is_used[..., None]
    # On the diagonal, only complex vectors can turn.
    can_turn = is_needed if np.iscomplexobj(u) else is_needed & ~is_diagonal
    turns = over_gaps(j + k, across - down, is_needed & ~is_diagonal)
    found = thin @ (turns + over_gaps(j - k, across + down, can_turn))
    if of_u is None or u.shape[-2] == n:
        return found
    is_needed = are_used(of_u[..., :n]) | are_used(of_u[..., n:]).any(-1, keepdims=True)
    return found + over_gaps(of_thin - thin @ inside, across, is_needed[..., None, :])


def backward(operands: Arrays, results: Arrays, cotangents: Cotangents, *, columns: int) -> Arrays:
    a, n = operands[0], operands[0].shape[-1]
    s, u, conjugate = (results if columns else _decomposed(a, n))[2:]
    of_s, of_u, of_conjugate = cotangents[2:] if columns else (cotangents[2], None, None)
    terms = [] if of_s is None else [u[..., :n] * of_s[..., None, :]]
    if of_u is not None or of_conjugate is not None:
        of_v = None if of_conjugate is None else of_conjugate.conj()
        terms.append(_through_bases(u, s, conjugate.conj(), of_u, of_v))
    return [sum(terms[1:], terms[0]) @ conjugate.swapaxes(-1, -2)]


def cost(a: Sequence[int]) -> int:
    """The instructions of an unrolled SVD, given the matrix's shape."""
    return a[1] ** 2 * (6 * a[0] + 8 * a[1] + 40)


ROUTINE = Routine(decompose, cost, backward, is_serial=True)


def _decomposed(a: Array, columns: int) -> Arrays:
    """The routine's two flags, the values, and the bases unless `columns` is 0."""
    m, n = a.shape[-2:]
    bases = [((m, columns), a.dtype), ((n, n), a.dtype)] if columns else []
    return ROUTINE([a], [FLAG, FLAG, ((n,), a.real.dtype), *bases], columns=columns)


def _results(a: Array, columns: int, check: bool) -> Arrays:
    """The values, and the bases of the longer side and of the shorter one."""
    a = a.astype(result_dtype(a.dtype), copy=False)
    tall = a if a.shape[-2] >= a.shape[-1] else a.swapaxes(-1, -2)
    if not tall.shape[-1]:
        identity = tall.sum(-1, keepdims=True) + np.eye(tall.shape[-2], columns, dtype=a.dtype)
        return tall.real.sum(-2), identity, tall[..., :0, :]
    return checked(_decomposed(tall, columns), check)


def svd(_: DType, a: Array, *, full_matrices: bool, check: bool) -> tuple[Array, Array, Array]:
    m, n = a.shape[-2:]
    s, long, short = _results(a, max(m, n) if full_matrices else min(m, n), check)
    u, v = (long, short) if m >= n else (short, long)
    return with_singular_signs(u, s, v.swapaxes(-1, -2))


def svdvals(_: DType, a: Array, *, check: bool) -> Array:
    return _results(a, 0, check)[0]


SVD, SVDVALS = svd, svdvals
