"""The rows of `test_special_values.py`, and what it means for the GPU to answer as the CPU does."""

from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import as_dtype
from dynops.kit.verify.accuracy import finfo


class Row(NamedTuple):
    """One call. The first axis of its results runs over `cases`, which so share a kernel.

    `pooled` names the axes of a result, such as a frame's bins, along which errors are measured
    together. Either device may be 4 ulp from the exact result, so by default they may be 8 apart.
    Below the normal numbers an ulp shrinks no further. A result that is made from subnormal numbers
    inherits their coarse steps, so one that is under `least_size` has the ulp of that size.

    Some cases are `unordered`: infinities meet in a sum whose order is each device's own. One order
    gives `inf + 1` where another gives `inf - inf` or `0 * inf`, so neither answer is the right
    one. There the same elements must be non-finite, but an infinity may stand for a NaN.
    """

    operator: str
    title: str
    cases: list[str]
    inputs: tuple
    attributes: dict
    pooled: tuple[int, ...] = ()
    ulps: float = 8
    unordered: tuple[str, ...] = ()
    is_quick: bool = False
    least_size: float = 0


def special_numbers(dtype):
    limits = finfo(as_dtype(dtype))
    return {
        "NaN": np.nan,
        "inf": np.inf,
        "-inf": -np.inf,
        "largest": float(limits.max),
        "-largest": -float(limits.max),
        "subnormal": float(limits.smallest_normal) * 0.375,
        "least subnormal": float(limits.smallest_subnormal),
    }


def with_entry(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


def _kinds(values):
    """0 for a finite part, 1 or -1 for an infinite one, and 2 for both parts of a NaN."""
    parts = np.stack([values.real, values.imag])
    return np.where(np.isnan(values), 2, np.sign(parts) * np.isinf(parts))


def disagreement(row, case, found, expected):
    """Describe how the GPU's result for one case differs from the CPU's, or return ""."""
    if expected.dtype.kind == "i":
        return "" if np.array_equal(found, expected) else f"{case}: {found}, and not {expected}"
    limits = finfo(expected.dtype)
    found, expected = (
        np.asarray(x).astype(complex).astype(np.clongdouble) for x in (found, expected)
    )
    is_finite = np.isfinite(expected)
    if case in row.unordered:
        is_wrong = np.isfinite(found) != is_finite
    else:
        is_wrong = (_kinds(found) != _kinds(expected)).any(0)
    if not is_wrong.any():
        ours, theirs = np.where(is_finite, found, 0), np.where(is_finite, expected, 0)
        error, size = (
            np.sqrt(np.mean(abs(x) ** 2, row.pooled, keepdims=True))
            for x in (ours - theirs, theirs)
        )
        ulp = np.maximum(size, max(row.least_size, float(limits.smallest_normal))) * float(
            limits.eps
        )
        is_wrong = (error > row.ulps * ulp) & (abs(ours - theirs) >= error)
    if not is_wrong.any():
        return ""
    at = tuple(np.argwhere(is_wrong)[0].tolist())
    return (
        f"{case}: {is_wrong.sum()} of {is_wrong.size} differ. "
        f"At {at} the GPU has {complex(found[at])}, and the CPU {complex(expected[at])}."
    )
