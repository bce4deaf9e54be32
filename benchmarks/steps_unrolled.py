"""Linear algebra written out entry by entry, for the peers that compile array code.

XLA and Inductor call LAPACK for each small matrix, but can fuse these across the batch. An entry is
an array of theirs, `library` is `jax.numpy` or `torch`, and a matrix is a list of rows.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def cholesky(library: ModuleType, a: Sequence[Sequence[T]]) -> list[list[T]]:
    """Give the factor's rows up to the diagonal. Both triangles count, for a symmetric gradient."""
    factor: list[list[T]] = [[] for _ in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = (a[i][j] + a[j][i].conj()) / 2
            rest = rest - sum(row[k] * factor[j][k].conj() for k in range(j))
            row.append(library.sqrt(rest.real) if i == j else rest / factor[j][j])
    return factor


def substitute(factor: Sequence[Sequence[T]], b: Sequence[T]) -> list[T]:
    """Solve a lower triangular system whose diagonal is real."""
    solution: list[T] = []
    for i in range(len(b)):
        known = sum(factor[i][k] * solution[k] for k in range(i))
        solution.append((b[i] - known) / factor[i][i].real)
    return solution


def log_density(
    library: ModuleType, x: Sequence[T], mean: Sequence[T], covariance: Sequence[Sequence[T]]
) -> T:
    factor = cholesky(library, covariance)
    whitened = substitute(factor, [a - b for a, b in zip(x, mean, strict=True)])
    log_det = 2 * sum(library.log(row[-1]) for row in factor)
    return -(sum(w * w for w in whitened) + log_det + len(x) * math.log(2 * math.pi)) / 2
