"""Data that breaks numerical code, made from random data."""

from collections.abc import Callable

import numpy as np

from dynops.core.dtypes import HALVES, Array, DType, name_of
from dynops.core.measures import in_double

Pattern = Callable[[Array, DType, np.random.Generator], Array]

TIED_VALUES = 4
STRETCHES = (0, 0.3), (0, 0), (0, 0.5), (0.2, 0.8), (0, 0.95), (0.5, 1)  # as shares of a line


def _by_precision(dtype: DType, half: float, single: float, double: float) -> float:
    name = name_of(dtype)
    return half if name in HALVES else double if name in ("float64", "complex128") else single


def offset(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Add a large constant, so that a difference of squares has no digits left."""
    return x + _by_precision(dtype, 2**6, 2**12, 2**26)


def negative(x: Array, _: DType, __: np.random.Generator) -> Array:
    """Make all elements negative, so that a zero as padding or as a first maximum shows."""
    return np.asarray(-1 - abs(x))


def ties(x: Array, _: DType, rng: np.random.Generator) -> Array:
    """Fill the array with only a few distinct values."""
    return np.asarray(rng.choice(x.reshape(-1)[:TIED_VALUES], x.shape))


def zeros(x: Array, _: DType, rng: np.random.Generator) -> Array:
    """Set a third of the elements to zero, and the whole of the last row."""
    sparse = np.where(rng.random(x.shape) < 1 / 3, 0, x)
    if x.ndim > 1:
        sparse[(-1,) * (x.ndim - 1)] = 0
    return sparse


def tiny(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Scale the elements down until their squares underflow."""
    return x * 2.0 ** -(9 if dtype == np.float16 else _by_precision(dtype, 80, 80, 200))


def huge(x: Array, dtype: DType, rng: np.random.Generator) -> Array:
    """Scale the elements up until their squares overflow. Short integers take their whole range."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, x.shape, endpoint=True))
    return x * 2.0 ** (9 if dtype == np.float16 else _by_precision(dtype, 70, 70, 200))


def far_below(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Move the elements so far below zero that their exponentials underflow."""
    return x - _by_precision(dtype, 150, 150, 1000)


def far_above(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Add a constant so large that the elements differ only in their last few bits."""
    return x + _by_precision(dtype, 2**8, 2**17, 2**40)


def level(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Give every element one large negative value. Ties are exact, so nothing excuses a loss."""
    return np.full_like(x, -_by_precision(dtype, 2**11, 2**17, 2**40))


def _with_stretches(x: Array, filler: float) -> Array:
    """Fill a stretch of most lines along the longest axis. The lines differ in where it is."""
    axis = max(reversed(range(x.ndim)), key=x.shape.__getitem__)
    lines = np.moveaxis(x, axis, -1)
    starts, stops = np.resize(STRETCHES, (*lines.shape[:-1], 1, 2)).transpose(-1, *range(x.ndim))
    places = (np.arange(x.shape[axis]) + 1) / x.shape[axis]
    return np.moveaxis(np.where((starts < places) & (places <= stops), filler, lines), -1, axis)


def masked(x: Array, _: DType, __: np.random.Generator) -> Array:
    """Fill stretches with -inf, as a mask does to logits."""
    return _with_stretches(x, -np.inf)


def nans(x: Array, _: DType, __: np.random.Generator) -> Array:
    """Fill stretches with NaN, which must not reach the results that do not depend on them."""
    return _with_stretches(x, np.nan)


def singular(x: Array, _: DType, __: np.random.Generator) -> Array:
    """Zero one column, so that every algorithm meets an exact zero."""
    return np.where(np.arange(x.shape[-1]) == x.shape[-1] // 2, 0, x)


def ill_conditioned(x: Array, dtype: DType, _: np.random.Generator) -> Array:
    """Replace the singular values with ones that span several orders of magnitude."""
    left, values, right = np.linalg.svd(x, full_matrices=False)
    least = 1 / _by_precision(dtype, 1e2, 1e4, 1e4)
    return np.asarray((left * np.geomspace(1, least, values.shape[-1])) @ right)


FOR_MATRICES = singular, ill_conditioned
NOT_FINITE = masked, nans
ACROSS_TILES = ties, far_below, level, *NOT_FINITE  # they test what one tile hands to the next
BEYOND_FORMULAS = tiny, huge, *FOR_MATRICES  # on these, what defeats the baseline is excused
_ALL = offset, negative, ties, zeros, *BEYOND_FORMULAS, far_below, far_above, level, *NOT_FINITE
PATTERNS: dict[str, Pattern] = {each.__name__: each for each in _ALL}


def can_hold(name: str, dtype: DType, rank: int) -> bool:
    """Whether a pattern suits an input of this dtype and rank."""
    pattern = PATTERNS[name]
    if dtype.kind in "biu":
        is_short = dtype.kind != "b" and dtype.itemsize <= 2
        return pattern in (ties, zeros) or (pattern is huge and is_short)
    if pattern in NOT_FINITE:
        return rank >= 1 and dtype.kind != "c"
    return rank >= 2 or pattern not in FOR_MATRICES


def with_pattern(name: str, x: Array, rng: np.random.Generator) -> Array:
    if not x.size:
        return x
    with np.errstate(over="ignore"):
        return np.asarray(PATTERNS[name](in_double(x), x.dtype, rng)).astype(x.dtype)
