"""Measures of error against an exact result. A NaN or infinity must be matched by the same."""

import numpy as np

from dynops.core.dtypes import Array


def in_double(x: Array) -> Array:
    """Convert floats and complex numbers to double precision. Integers stay as they are."""
    return x if x.dtype.kind in "biu" else x.astype(complex if x.dtype.kind == "c" else float)


def differences(result: Array, exact: Array) -> tuple[Array, Array]:
    """Two arrays: each element's absolute error, and the size of its exact value if finite."""
    if result.dtype.kind in "iu" and exact.dtype.kind in "iu":  # float64 would lose low bits
        gaps = np.abs(result.astype(object) - exact.astype(object))
        return np.asarray(gaps, np.float64), np.abs(exact.astype(np.float64))
    wide = np.result_type(result.dtype, exact.dtype, np.float64)
    result, exact = (np.asarray(array).astype(wide, copy=False) for array in (result, exact))
    with np.errstate(all="ignore"):
        agree = (result == exact) | (np.isnan(result) & np.isnan(exact))
        error = np.nan_to_num(np.abs(result - exact), nan=np.inf, posinf=np.inf)
    return np.where(agree, 0, error), np.where(np.isfinite(exact), np.abs(exact), 0)


def rms(sizes: Array) -> float:
    """The root mean square of some magnitudes, scaled first so that no square overflows."""
    top = sizes.max(initial=0)
    return float(top * np.sqrt(((sizes / top) ** 2).mean()) if 0 < top < np.inf else top)


def rms_error(result: Array, exact: Array) -> float:
    """The RMS error over the exact result's RMS. It suits results whose elements share a scale."""
    error, size = differences(result, exact)
    return rms(error) / (rms(size) or 1)


def trimmed_error(result: Array, exact: Array) -> float:
    """`rms_error` without the worst twentieth of the finite errors.

    It suits any formula on a batch, where an unstable item's luck would otherwise decide.
    """
    error, size = differences(result, exact)
    kept = np.sort(error, axis=None)[: error.size - error.size // 20]
    return np.inf if np.isinf(error).any() else rms(kept) / (rms(size) or 1)


def median_error(result: Array, exact: Array) -> float:
    """The median of the elements' errors, each relative to its exact size or to 1 if that is more.

    It suits a batch of separate problems, of which a few are sure to be ill-conditioned.
    """
    error, size = differences(result, exact)
    if np.isinf(error).any():
        return np.inf
    return float(np.median(error / np.maximum(size, 1))) if error.size else 0
