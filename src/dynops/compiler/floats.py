"""Between the bits of a stored float and a value that can be computed with.

Without F16C, LLVM converts float16 by calling helpers that may not exist, so that is done by hand.
"""

import numpy as np

from dynops.compiler.values import TARGET, Value, lift, select
from dynops.core.dtypes import DType

REBIAS = (127 - 15) << 23  # from float16's exponent bias to float32's
FLOAT32_INF = 0x7F80_0000
MAGNITUDE = 0x7FFF_FFFF


def decode(bits: Value, stored: DType) -> Value:
    if stored.name == "bfloat16":  # the top half of a float32
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if stored.name == "float16" and not TARGET.get().converts_float16:
        return _widen_float16(bits.astype(np.uint32))
    return bits.view(stored.name)


def encode(value: Value, stored: DType) -> Value:
    if stored.itemsize > 2:
        return value.astype(stored)
    single = value if value.dtype == np.float32 else _round_to_odd(value)
    if stored.name == "bfloat16":
        bits = single.view(np.uint32)
        return select(single != single, (bits >> 16) | 0x40, _shift_rounding(bits, 16)).astype("u2")
    return single.astype(stored) if TARGET.get().converts_float16 else _narrow_float16(single)


def _round_to_odd(double: Value) -> Value:
    """To float32 in such a way that rounding again, to a half, is as good as rounding once."""
    single = double.astype(np.float32)
    back, bits = single.astype(np.float64), single.view(np.uint32)
    inexact: Value = back != double
    too_large: Value = back.call("llvm.fabs") > double.call("llvm.fabs")
    truncated = bits - too_large.astype(np.uint32)
    return (truncated | inexact.astype(np.uint32)).view(np.float32)


def _shift_rounding(bits: Value, places: int) -> Value:
    """To nearest, ties to even."""
    just_under_half: int = (1 << places - 1) - 1
    return (bits + ((bits >> places) & 1) + just_under_half) >> places


def _widen_float16(bits: Value) -> Value:
    sign, magnitude = (bits & 0x8000) << 16, bits & 0x7FFF
    subnormal = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal, inf_or_nan = (magnitude << 13) + REBIAS, (magnitude << 13) | FLOAT32_INF
    result = select(magnitude < 0x0400, subnormal, select(magnitude < 0x7C00, normal, inf_or_nan))
    return (result | sign).view(np.float32)


def _narrow_float16(single: Value) -> Value:
    bits = single.view(np.uint32)
    sign, magnitude = (bits >> 16) & 0x8000, bits & MAGNITUDE
    size = magnitude.view(np.float32)
    subnormal = (size + 0.5).view(np.uint32) & 0xFFFF  # beside 0.5, an ulp is float16's smallest
    finite = select(size < 2.0**-14, subnormal, _shift_rounding(magnitude - REBIAS, 13))
    result = select(size < 2.0**16, finite, select(size != size, lift(0x7E00, bits.dtype), 0x7C00))
    return (result | sign).astype(np.uint16)
