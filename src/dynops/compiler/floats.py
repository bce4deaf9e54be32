"""Conversions between the bits of a stored float and a value that can be computed with.

Without F16C, LLVM converts float16 by calling helpers that may not exist, so that is done by hand.

A half is a 16-bit float of either kind: float16 or bfloat16.
"""

import math

import numpy as np

from dynops.compiler.values import TARGET, Value, lift, select
from dynops.core.dtypes import DType

REBIAS = (127 - 15) << 23  # from float16's exponent bias to float32's
FLOAT32_INF = 0x7F80_0000
MAGNITUDE = 0x7FFF_FFFF  # all of a float32's bits but the sign
EXTRA_BITS = 13  # a float32's fraction has this many more than a float16's
HALF_SIGN, HALF_TINY, HALF_INF, HALF_NAN = 0x8000, 0x0400, 0x7C00, 0x7E00  # float16's bits
BFLOAT16_QUIET = 0x40  # keeps a NaN a NaN when the low half of its bits is dropped


def decode(bits: Value, stored: DType) -> Value:
    """The number that some stored bits stand for. A half may come back as a float32."""
    if stored.kind == "b":
        return select(bits != 0, 1, bits)
    if stored.name == "bfloat16":  # the top half of a float32
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if stored.name == "float16" and not TARGET.get().converts_float16:
        return _widen_float16(bits.astype(np.uint32))
    return bits.view(stored.name)


def encode(value: Value, stored: DType, one_nan: bool = False) -> Value:
    """Round a float to a dtype, once, to nearest even. A half may come back as its 16 bits.

    With `one_nan`, every NaN becomes the same one.
    """
    if one_nan:
        value = select(value != value, math.nan, value)
    if stored.itemsize > 2:
        return value.astype(stored)
    single = value if value.dtype == np.float32 else _round_to_odd(value)
    if stored.name == "bfloat16":
        bits = single.view(np.uint32)
        halves = _shift_rounding(bits, 16)
        if not one_nan:  # rounding could turn another NaN into an infinity or a zero
            halves = select(single != single, (bits >> 16) | BFLOAT16_QUIET, halves)
        return halves.astype("u2")
    return single.astype(stored) if TARGET.get().converts_float16 else _narrow_float16(single)


def _round_to_odd(double: Value) -> Value:
    """Round a float64 to float32, so that rounding again to a half is as good as rounding once.

    The method is rounding to odd: truncate, and set the last bit if anything was lost.
    """
    single = double.astype(np.float32)
    back, bits = single.astype(np.float64), single.view(np.uint32)
    inexact: Value = back != double
    too_large: Value = abs(back) > abs(double)
    truncated = bits - too_large.astype(np.uint32)
    return (truncated | inexact.astype(np.uint32)).view(np.float32)


def _shift_rounding(bits: Value, places: int) -> Value:
    """Shift right, and round to nearest with ties to even."""
    just_under_half: int = (1 << places - 1) - 1
    return (bits + ((bits >> places) & 1) + just_under_half) >> places


def _widen_float16(bits: Value) -> Value:
    """Convert float16's bits, held in a uint32, to a float32 by integer arithmetic."""
    sign, magnitude = (bits & HALF_SIGN) << 16, bits & (HALF_SIGN - 1)
    subnormal = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal, inf_or_nan = (magnitude << EXTRA_BITS) + REBIAS, (magnitude << EXTRA_BITS) | FLOAT32_INF
    large = select(magnitude < HALF_INF, normal, inf_or_nan)
    result = select(magnitude < HALF_TINY, subnormal, large)
    return (result | sign).view(np.float32)


def _narrow_float16(single: Value) -> Value:
    """Round a float32 to float16's bits by integer arithmetic."""
    bits = single.view(np.uint32)
    sign, magnitude = (bits >> 16) & HALF_SIGN, bits & MAGNITUDE
    size = magnitude.view(np.float32)
    # The ulp of 0.5 is float16's least subnormal, so the sum's low bits are the rounded result.
    subnormal = (size + 0.5).view(np.uint32) & 0xFFFF
    finite = select(size < 2.0**-14, subnormal, _shift_rounding(magnitude - REBIAS, EXTRA_BITS))
    inf_or_nan = select(size != size, lift(HALF_NAN, bits.dtype), HALF_INF)
    result = select(size < 2.0**16, finite, inf_or_nan)
    return (result | sign).astype(np.uint16)
