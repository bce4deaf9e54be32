"""Powers and roots of floats, as vector code."""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from dynops.compiler import maths
from dynops.compiler.maths import LN2_HIGH, LN2_LOW, ordered_sum, polynomial, two_product
from dynops.compiler.simd import clip, fma, maximum
from dynops.compiler.values import Value, lift, select

HUGE_POWER = 2.0**70  # to this power, every float but 1 and -1 overflows or vanishes
TWO_THIRDS_LOW = 2.0**-53 / 3  # what 2/3 loses in float64

SHORTCUTS: dict[float | None, Callable[[Value], Value]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: select(x == -math.inf, math.inf, abs(maths.sqrt(x))),
    1: lambda x: x,
    2: lambda x: x * x,
}


def _constant_in(x: Value) -> float | None:
    """The number in every lane of a value, if there is one and it is known while compiling."""
    if not isinstance(x.ir, ir.Constant):
        return None
    numbers = {lane.constant for lane in (x.ir.constant if x.lanes else [x.ir])}
    return numbers.pop() if len(numbers) == 1 else None


def _split_around_one(x: Value) -> tuple[Value, Value]:
    """Split a positive number into a mantissa near 1 and an exponent, both in float64."""
    normal, shift = maths.normalise(x)
    mantissa, exponent = maths.split(normal, math.sqrt(0.5))
    return mantissa.astype(np.float64), (exponent + shift).astype(np.int32).astype(np.float64)


def _single_power(x: Value, y: Value) -> Value:
    """x^y for a float32 x that is not negative, by short series in float64."""
    mantissa, twos = _split_around_one(x)
    s = (mantissa - 1) / (mantissa + 1)
    atanh = polynomial(s * s, [2 / math.log(2) / (2 * term + 1) for term in range(6)])
    log2 = maths.with_log_limits(x.astype(np.float64), fma(s, atanh, twos))
    product = clip(y.astype(np.float64) * log2, -200, 200)
    whole, exponent = maths.round_product(product, 1)
    taylor = [math.log(2) ** term / math.factorial(term) for term in range(9)]
    return (polynomial(product - whole, taylor) * maths.power_of_two(exponent)).astype(np.float32)


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive float64 to about 63 bits, as the sum of two numbers."""
    mantissa, twos = _split_around_one(x)
    # log(mantissa) = 2 atanh(s) = 2 s + s^3 (2/3 + 2/5 s^2 ...), where s = f / (2 + f).
    f = mantissa - 1
    divisor, divisor_low = ordered_sum(2, f)
    inverse = 1 / divisor
    s = f * inverse
    back, back_low = two_product(s, divisor)
    s_low = (f - back - fma(s, divisor_low, back_low)) * inverse
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    series = polynomial(square, [2 / (2 * term + 5) for term in range(11)])
    factor, factor_low = ordered_sum(2 / 3, fma(square, series, TWO_THIRDS_LOW))
    tail, low = two_product(cube, factor)
    low = fma(fma(square_low, s, cube_low), factor, fma(cube, factor_low, low))
    low = fma(s_low, polynomial(square, [2, 2, 2]), low)  # times the derivative of 2 atanh
    near, near_low = ordered_sum(s + s, tail)
    high, high_low = ordered_sum(twos * LN2_HIGH, near)
    return ordered_sum(high, fma(twos, LN2_LOW, low + near_low + high_low))


def _double_power(x: Value, y: Value) -> Value:
    """x^y for a float64 x that is not negative. A power that float64 can hold comes out exact."""
    log, log_low = _long_log(x)
    y, limit = clip(y, -HUGE_POWER, HUGE_POWER), maths.exp_limit(x.dtype)
    product, low = two_product(y, maths.with_log_limits(x, log))
    low = select(abs(product) < limit, fma(y, log_low, low), 0)
    product = clip(product, -limit, limit)
    twos, exponent = maths.round_product(product, 1 / math.log(2))
    r, r_low = ordered_sum(fma(twos, -LN2_HIGH, product), fma(twos, -LN2_LOW, low))
    head, head_low = ordered_sum(1, r)
    return maths.ldexp(head + fma(r * r, maths.exp_tail(r), fma(r_low, head, head_low)), exponent)


def shortcut_for(y: Value) -> Callable[[Value], Value] | None:
    """A power in one operation, if the exponent is a constant that has one."""
    return SHORTCUTS.get(_constant_in(y)) if y.dtype.kind == "f" else None


def power(x: Value, y: Value) -> Value:
    """x^y, with the special cases of C's `pow`."""
    size = (_single_power if x.dtype == np.float32 else _double_power)(abs(x), y)
    is_whole, half = maths.trunc(y) == y, y * 0.5
    size = select((y == 0) | (x == 1) | ((x == -1) & is_whole), 1, size)
    signed = select(is_whole & (maths.trunc(half) != half), maths.copysign(size, x), size)
    return select((x < 0) & (x > -math.inf) & (maths.trunc(y) != y), math.nan, signed)


def cbrt(x: Value) -> Value:
    size = abs(x)
    rough = maths.exp(maths.scaled_log(*maths.normalise(size)) * (1 / 3))
    root = maths.halves(rough)[0]  # short, so that its square is exact
    other = size / (root * root)
    root = fma(root, (other - root) / fma(root, 2, other), root)  # a step of Halley's method
    return select((size > 0) & (size < math.inf), maths.copysign(root, x), x)


def hypot(x: Value, y: Value) -> Value:
    """sqrt(x^2 + y^2), scaled so that no square overflows or vanishes."""
    x, y, bias = abs(x), abs(y), maths.layout_of(x.dtype).bias
    large, edge, step = maximum(x, y), 2.0 ** int(0.4 * bias), 2.0 ** int(0.7 * bias)
    is_huge, is_tiny, one = large > edge, large < 1 / edge, lift(1, x.dtype, x.lanes)
    there = select(is_huge, 1 / step, select(is_tiny, step, one))
    back = select(is_huge, step, select(is_tiny, 1 / step, one))
    a, b = x * there, y * there
    return select((x == math.inf) | (y == math.inf), math.inf, maths.sqrt(fma(a, a, b * b)) * back)
