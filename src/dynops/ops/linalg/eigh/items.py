"""`eigh` inside a vectorized function. The input moves as a Hermitian matrix."""

import numpy as np

from dynops.compiler.items.routines import Routine
from dynops.core.dtypes import Array, DType
from dynops.kit.vectorize.conventions import with_signs
from dynops.ops.linalg.batch.items import FLAG, Arrays, Cotangents, adjoint
from dynops.ops.linalg.batch.settings import result_dtype
from dynops.ops.linalg.eigh.routine import decompose
from dynops.ops.linalg.orthogonal.items import are_used, checked, over_gaps, skew


def backward(
    operands: Arrays, results: Arrays, cotangents: Cotangents, *, has_vectors: bool
) -> Arrays:
    values, vectors = (results if has_vectors else _decomposed(operands[0], True))[2:]
    of_values, of_vectors = cotangents[2], cotangents[3] if has_vectors else None
    terms = [] if of_values is None else [vectors * of_values[..., None, :]]
    if of_vectors is not None:
        gaps, is_used = values[..., None, :] - values[..., None], are_used(of_vectors)
        is_off_diagonal = ~np.eye(values.shape[-1], dtype=bool)
        is_needed = (is_used[..., None, :] | is_used[..., None]) & is_off_diagonal
        terms.append(vectors @ over_gaps(skew(adjoint(vectors) @ of_vectors), gaps, is_needed))
    return [sum(terms[1:], terms[0]) @ adjoint(vectors)]


ROUTINE = Routine(decompose, lambda a: a[0] ** 2 * (8 * a[0] + 25), backward, is_serial=True)


def _decomposed(a: Array, has_vectors: bool) -> Arrays:
    """The routine's two flags, the values, and the vectors if they are asked for."""
    forms = [FLAG, FLAG, (a.shape[-1:], a.real.dtype), *[(a.shape[-2:], a.dtype)] * has_vectors]
    return ROUTINE([a], forms, has_vectors=has_vectors)


def _results(a: Array, has_vectors: bool, triangle: str, check: bool) -> Arrays:
    """The values and perhaps the vectors, from either triangle of a matrix of any size."""
    a = a.astype(result_dtype(a.dtype), copy=False)
    if not a.shape[-1]:
        return a.real.sum(-1), a
    return checked(_decomposed(a if triangle == "L" else adjoint(a), has_vectors), check)


def eigh(_: DType, a: Array, *, UPLO: str, check: bool) -> tuple[Array, Array]:
    values, vectors = _results(a, True, UPLO, check)
    return values, with_signs(vectors)


def eigvalsh(_: DType, a: Array, *, UPLO: str, check: bool) -> Array:
    return _results(a, False, UPLO, check)[0]


EIGH, EIGVALSH = eigh, eigvalsh
