"""The relatives of exp and log, as vector code: other bases, and the hyperbolic functions."""

import math

import numpy as np

from dynops.compiler import maths
from dynops.compiler.maths import copysign, power_of_two, sqrt
from dynops.compiler.simd import clip, fma, maximum, minimum
from dynops.compiler.values import Real, Value, select

LOG10_2_HIGH = 1233 / 4096  # short, so that its product with an exponent is exact
LOG10_2_LOW = 4.605038981195213738894724493e-6
EXPM1_IS_MINUS_ONE = -40.0  # from here down it rounds to -1, even in float64
HUGE = 2.0**60  # from here on x + 1 rounds to x, even in float64


def exp2(x: Value) -> Value:
    limit = maths.exp_limit(x.dtype) / math.log(2)
    x = clip(x, -limit, limit)
    whole, exponent = maths.round_product(x, 1)
    r = (x - whole) * math.log(2)
    return maths.ldexp(1 + fma(r * r, maths.exp_tail(r), r), exponent)


def expm1(x: Value, twos: int = 0) -> Value:
    """(exp(x) - 1) 2^twos."""
    exponent, q = maths.reduce_by_ln2(clip(x, EXPM1_IS_MINUS_ONE, maths.exp_limit(x.dtype)))
    exponent += twos
    excess = maximum(exponent - maths.layout_of(x.dtype).bias, 0)  # what one float cannot hold
    scale = power_of_two(exponent - excess)
    return copysign(fma(q, scale, scale - 2.0**twos) * power_of_two(excess), x)


def _split_log(x: Value) -> tuple[Value, Value]:
    """Find a whole n and a small r such that log(x) = n log(2) + r, for a positive x."""
    normal, shift = maths.normalise(x)
    exponent = maths.split(normal, math.sqrt(0.5))[1]
    return (exponent + shift).astype(np.int32).astype(x.dtype), maths.scaled_log(normal, -exponent)


def log2(x: Value) -> Value:
    twos, rest = _split_log(x)
    return maths.with_log_limits(x, fma(rest, 1 / math.log(2), twos))


def log10(x: Value) -> Value:
    twos, rest = _split_log(x)
    small = fma(rest, math.log10(math.e), twos * LOG10_2_LOW)
    return maths.with_log_limits(x, fma(twos, LOG10_2_HIGH, small))


def log1p(x: Value, twos: Real = 0) -> Value:
    """log((1 + x) 2^twos), for a `twos` that is 0 unless x is positive."""
    total = 1 + x
    result = maths.scaled_log(total, twos, (x - (total - 1)) / total)
    return maths.with_log_limits(total, copysign(result, x))


def sinh(x: Value) -> Value:
    size = abs(x)
    grown = expm1(size, -1)  # halved early, as exp(x) overflows before sinh(x) does
    result = fma(minimum(grown / (grown + 0.5), 1), 0.5, grown)
    return select(size < 1 / HUGE, x, copysign(result, x))


def cosh(x: Value) -> Value:
    half = maths.exp(abs(x), -1)
    return half + 0.25 / half


def _log1p_or_doubled(x: Value, usual: Value) -> Value:
    """log(1 + usual), or log(2 x) where x is so large that `usual` may have overflowed."""
    is_huge = x > HUGE
    return log1p(select(is_huge, x, usual), is_huge.astype(maths.layout_of(x.dtype).integer))


def arcsinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return copysign(_log1p_or_doubled(size, size + square / (1 + sqrt(1 + square))), x)


def arccosh(x: Value) -> Value:
    excess = select(x < 1, math.nan, x - 1)
    return _log1p_or_doubled(x, excess + sqrt(fma(excess, excess, 2 * excess)))


def arctanh(x: Value) -> Value:
    size = abs(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)
