"""How `verify` measures the error in a decomposition's results."""

import math

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.measures import rms
from dynops.ops.linalg.batch.items import adjoint


def misfit(found: Array, expected: Array) -> float:
    """The RMS over a batch of each matrix's relative error, divided by the root of its side.

    Rounding errors grow about so with the side, in LAPACK too.
    """
    if not np.isfinite(expected).all():
        return math.nan
    with np.errstate(all="ignore"):
        top = abs(expected).max((-2, -1), keepdims=True, initial=np.finfo(np.float64).tiny)
        error, size = (np.linalg.norm(x / top, axis=(-2, -1)) for x in (found - expected, expected))
        errors = np.nan_to_num(error / np.maximum(size, 1), nan=math.inf)
    return rms(errors) / math.sqrt(max(1, min(expected.shape[-2:])))


def values_misfit(found: Array, expected: Array) -> float:
    """The `misfit` of the diagonal matrices that hold some values."""
    return misfit(*(x[..., None] * np.eye(x.shape[-1]) for x in (found, expected)))


def skewness(basis: Array) -> float:
    """How far some columns are from orthonormal, as a `misfit`."""
    gram = adjoint(basis) @ basis
    return misfit(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape))
