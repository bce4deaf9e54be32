"""Detecting products that could be subnormal, which the instruction vdpbf16ps flushes to zero.

That instruction multiplies the bfloat16 pairs of `pairs.py`. Apart from flushing, it rounds just as
two FMAs would. So kernels keep track of the least nonzero magnitudes of their operands, and a tile
of the result falls back to FMAs where those could make a subnormal.
"""

from collections.abc import Iterable
from functools import reduce
from typing import cast

import numpy as np

from dynops.compiler import Value, simd
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array

BIAS, FRACTION_BITS = 127, 7
# With biased exponents that add up to this, every product, and so every sum, is a multiple of
# the least normal float32.
LEAST_EXPONENTS = 2 * (BIAS + FRACTION_BITS) - 126
NO_EXPONENT = 0xFF  # the least exponent before any nonzero number has been seen


def initial_least(vector: VectorType) -> Value:
    """The least magnitudes before any number has been seen."""
    return VectorType(np.dtype(np.uint16), 2 * vector.lanes).splat(0xFFFF)


def lower_least(least: Value, pairs: Iterable[Value]) -> Value:
    """Lower the least magnitudes, lane by lane, to those of the bfloat16 in `pairs`.

    The shift drops the sign, and the subtraction turns a zero into the largest.
    """
    sizes = ((each.view(np.uint16) << 1) - 1 for each in pairs)
    return simd.minimum(least, reduce(simd.minimum, sizes))  # type: ignore[no-any-return]


def least_exponent(sizes: Value) -> int:
    """The biased exponent of the least of a vector of least magnitudes."""
    return cast(int, simd.least(sizes).astype(np.int64) >> FRACTION_BITS + 1)


def least_exponent_in(numbers: Array) -> int:
    """The least exponent in a bfloat16 array, found on the host in parts that stay in the cache."""
    parts = np.array_split(numbers.view(np.uint16), 1 + (len(numbers) >> 16))
    sizes = (((part << 1) - np.uint16(1)).min(initial=0xFFFF) for part in parts)
    return int(min(sizes)) >> FRACTION_BITS + 1


def may_flush(a: int, b: int) -> bool:
    """Whether factors with these least exponents could make a subnormal number."""
    # A biased exponent of 0 means that a factor may itself be subnormal.
    return (a == 0) | (b == 0) | (a + b < LEAST_EXPONENTS)
