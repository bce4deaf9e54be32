"""NumPy's rules for the operators and casts, where they differ from the plain instructions."""

import math
import operator
from collections.abc import Callable

import numpy as np

from dynops.compiler import flow, maths, powers, simd, values
from dynops.compiler.values import BOOL, TARGET, Value, emit, lift, llvm_type, select, type_suffix
from dynops.core.dtypes import DType


def cast(value: Value, dtype: DType) -> Value:
    """Convert as `astype` does. Floats become integers by truncating and saturating; NaN is 0."""
    if dtype == BOOL:
        return value if value.dtype == BOOL else value != 0
    if value.dtype.kind != "f" or dtype.kind == "f":
        return value.astype(dtype)
    name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat"
    name += f".{type_suffix(dtype, value.lanes)}.{type_suffix(value.dtype, value.lanes)}"
    return Value(values.intrinsic(name, llvm_type(dtype, value.lanes), value.ir), dtype)


def minimum(a: Value, b: Value) -> Value:
    """The lesser of two values, or NaN if either is."""
    return select(a != a, a, simd.minimum(a, b))


def maximum(a: Value, b: Value) -> Value:
    """The greater of two values, or NaN if either is."""
    return select(a != a, a, simd.maximum(a, b))


def invert(x: Value) -> Value:
    return Value(emit().not_(x.ir), x.dtype)


def _shift(direction: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make a shift safe for any count. One that is out of range shifts every bit out.

    LLVM leaves a shift by the whole width undefined, so that is done in two steps.
    """

    def apply(a: Value, count: Value) -> Value:
        most = 8 * a.dtype.itemsize - 1
        is_whole = (count < 0) | (count > most)
        once = direction(a, select(is_whole, most, count))
        return direction(once, is_whole.astype(a.dtype))

    return apply


left_shift, right_shift = _shift(operator.lshift), _shift(operator.rshift)


def _quotient_bits(dtype: DType) -> int:
    """How many bits a quotient may have for `_short_remainder` to be exact."""
    bits = maths.layout_of(dtype).fraction_bits
    return bits if TARGET.get().has_fma else (bits - 1) // 2


def _short_remainder(a: Value, b: Value) -> Value:
    """The exact remainder of two positive floats whose quotient is short."""
    quotient, rest = maths.trunc(a / b), a
    for part in [b] if TARGET.get().has_fma else maths.halves(b):
        rest = simd.fma(-quotient, part, rest)
    return select(a < b, a, select(rest < 0, rest + b, rest))  # the division may have rounded up


def fmod(a: Value, b: Value) -> Value:
    """The exact remainder, with the sign of `a` as in C. An integer modulo 0 is 0."""
    if a.dtype.kind == "u":
        return remainder(a, b)
    if a.dtype.kind == "i":  # the hardware would trap on 0, and may on -1
        return Value(emit().srem(a.ir, select((b == 0) | (b == -1), 1, b).ir), a.dtype)
    size, divisor = abs(a), abs(b)
    layout, bits = maths.layout_of(a.dtype), _quotient_bits(a.dtype)
    rest = flow.Variable(_short_remainder(size, divisor))
    is_long = (size / divisor >= 2.0**bits) & (divisor > 0) & (size < math.inf)
    with flow.only_if(flow.any_lane(is_long), is_rare=True):
        # Long division: each turn divides by the divisor times a power of two.
        least_multiple = maths.split(maths.normalise(divisor)[0])[0] * 2.0 ** (1 - bits)
        rest.value = select(is_long, size, rest.value)
        with flow.repeating() as go_on_if:
            leading = (rest.value.view(layout.integer) & layout.infinity).view(a.dtype)
            multiple = simd.maximum(leading * least_multiple, divisor)
            rest.value = select(is_long, _short_remainder(rest.value, multiple), rest.value)
            go_on_if(flow.any_lane(is_long & (rest.value >= divisor)))
    return maths.copysign(rest.value, a)


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    differs: Value = (rest != 0) & ((rest < 0) ^ (divisor < 0))
    return differs


def remainder(a: Value, b: Value) -> Value:
    """The remainder, with the sign of `b` as in Python. An integer modulo 0 is 0."""
    if a.dtype.kind != "f":
        return select(b == 0, 0, a % b)
    rest = fmod(a, b)
    return maths.copysign(select(_has_other_sign(rest, b), rest + b, rest), b)


def floor_divide(a: Value, b: Value) -> Value:
    """Divide and round down, as NumPy does."""
    if a.dtype.kind != "f":
        return a // b
    rest = fmod(a, b)
    nearly = (a - rest) / b - _has_other_sign(rest, b).astype(a.dtype)
    below = maths.floor(nearly)
    quotient = select(nearly - below > 0.5, below + 1, below)
    return select(b == 0, a / b, select(nearly == 0, maths.copysign(0, a / b), quotient))


def power(base: Value, exponent: Value) -> Value:
    """Raise to a power. Integers use repeated squaring, and a negative power of one truncates."""
    if base.dtype.kind == "f":
        return powers.power(base, exponent)
    first = select((exponent < 0) & (abs(base) != 1), 0, lift(1, base.dtype, base.lanes))
    unsigned = exponent.view(np.dtype(f"u{base.dtype.itemsize}"))
    result, square, bits = map(flow.Variable, (first, base, unsigned))
    with flow.repeating() as go_on_if:
        result.value = select(bits.value & 1 != 0, result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
        go_on_if(flow.any_lane(bits.value != 0))
    return result.value
