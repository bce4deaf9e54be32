"""What the decompositions share inside a vectorized function."""

import numpy as np

from dynops.core.dtypes import Array
from dynops.ops.linalg.batch.items import Arrays, adjoint, fail_if


def checked(results: Arrays, check: bool) -> Arrays:
    """Make an item fail by the two flags that come first among some results. Returns the others."""
    is_not_finite, has_diverged, *others = results
    fail_if(is_not_finite, "has a matrix that is not finite", check)
    fail_if(has_diverged, "has a matrix that does not converge", check)
    return others


def skew(x: Array) -> Array:
    """The skew-Hermitian part of a matrix."""
    return (x - adjoint(x)) / 2


def are_used(cotangent: Array) -> Array:
    """For each column of a basis, whether the loss depends on it."""
    return (cotangent != 0).any(-2)


def over_gaps(x: Array, gaps: Array, is_needed: Array) -> Array:
    """Divide, but give 0 at a gap of 0 that the loss does not need.

    Vectors have no derivative where their values meet, but that concerns no other vector.
    """
    is_skipped = (gaps == 0) & ~is_needed
    return np.where(is_skipped, 0, x) / np.where(is_skipped, 1, gaps)


def through_complement(basis: Array, cotangent: Array, count: int) -> Array:
    """The cotangent of a basis's first columns, with the share of the columns that complete them.

    Those move only as they must to stay orthogonal to the first.
    """
    if basis.shape[-1] == count:
        return cotangent
    share = basis[..., count:] @ (adjoint(cotangent[..., count:]) @ basis[..., :count])
    return cotangent[..., :count] - share
