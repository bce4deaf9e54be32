"""Elementary functions of float32 and float64 values, from plain vector arithmetic.

Each reduces its argument to a small range, and evaluates a polynomial there: a Taylor series for
exp, log and atan, and a Chebyshev fit for erf. None branches, so every lane takes the same path.
`exponentials.py` and `trigonometry.py` build the other functions from the pieces here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler.simd import clip, fma, maximum, minimum
from dynops.compiler.values import TARGET, Real, Value, lift, select, unify
from dynops.core.dtypes import DType

LN2_HIGH = 0.693145751953125  # short, so that its product with an exponent is exact
LN2_LOW = 1.42860682030941723212e-6

# By itemsize: the least degrees at which the polynomials' own error is under half an ulp.
EXP_DEGREES = {4: 7, 8: 13}
ERF_DEGREES = {4: (6, 8), 8: (12, 22)}  # for arguments below 1, and above
TANH_IS_ONE, ERF_IS_ONE = 20.0, 6.0  # from here on they round to 1, even in float64
LOG_SQUARE_BOUND, ATAN_SQUARE_BOUND = 0.03, 0.18  # no reduced argument's square is larger


class FloatLayout(NamedTuple):
    """How a float dtype's bits are divided into an exponent and a fraction."""

    integer: DType  # signed, of the same size
    fraction_bits: int
    bias: int

    @property
    def infinity(self) -> int:
        """The bits of positive infinity."""
        return self.bits_of_power(self.bias + 1)

    def bits_of_power(self, exponent: int) -> int:
        """The bits of the float 2^exponent."""
        return (exponent + self.bias) << self.fraction_bits


def layout_of(dtype: DType) -> FloatLayout:
    info = np.finfo(dtype)
    return FloatLayout(np.dtype(f"i{dtype.itemsize}"), info.nmant, info.maxexp - 1)


def sqrt(x: Value) -> Value:
    return x.call("llvm.sqrt")


def floor(x: Value) -> Value:
    return x.call("llvm.floor")


def trunc(x: Value) -> Value:
    return x.call("llvm.trunc")


def rint(x: Value) -> Value:
    return x.call("llvm.roundeven")


def copysign(size: Real, sign: Value) -> Value:
    return lift(size, sign.dtype, sign.lanes).call("llvm.copysign", sign)


def signbit(x: Value) -> Value:
    is_set: Value = x.view(layout_of(x.dtype).integer) < 0
    return is_set


def round_product(x: Value, factor: float) -> tuple[Value, Value]:
    """Round x * factor to a whole number, as a float and as an integer.

    The product must be under a quarter of 2^digits, where floats are still half a unit apart.
    """
    layout = layout_of(x.dtype)
    rounder = 1.5 * 2.0**layout.fraction_bits  # adding it rounds to an integer: its ulp is 1
    shifted, bits = fma(x, factor, rounder), int(np.array(rounder, x.dtype).view(layout.integer))
    return shifted - rounder, shifted.view(layout.integer) - bits


def halves(x: Value) -> tuple[Value, Value]:
    """Split a finite number into the leading half of its digits, and the rest."""
    layout = layout_of(x.dtype)
    high = (x.view(layout.integer) & -(2 << layout.fraction_bits // 2)).view(x.dtype)
    return high, x - high


def ordered_sum(large: Real, small: Value) -> tuple[Value, Value]:
    """Dekker's Fast2Sum: a rounded sum and what it lost, given the larger term first."""
    total = large + small
    return total, small - (total - large)


def two_product(a: Value, b: Real) -> tuple[Value, Value]:
    """A rounded product, and what the rounding lost."""
    product = a * b
    if TARGET.get().has_fma:
        return product, fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = map(halves, unify(a, b))
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def power_of_two(exponent: Value) -> Value:
    """2^exponent, as a float of the integer's size. The result must be a normal number."""
    dtype = np.dtype(f"f{exponent.dtype.itemsize}")
    layout = layout_of(dtype)
    return ((exponent + layout.bias) << layout.fraction_bits).view(dtype)


def split(x: Value, least: float = 1) -> tuple[Value, Value]:
    """Split a positive normal number into a mantissa in [least, 2 least) and an exponent."""
    layout = layout_of(x.dtype)
    bits, start = x.view(layout.integer), int(np.array(least, x.dtype).view(layout.integer))
    exponent = (bits - start) >> layout.fraction_bits
    return (bits - (exponent << layout.fraction_bits)).view(x.dtype), exponent


def normalise(x: Value) -> tuple[Value, Value]:
    """Write a positive number, which may be subnormal, as a normal one times 2^exponent."""
    digits = layout_of(x.dtype).fraction_bits + 1
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    exponent = select(is_subnormal, lift(-digits, layout_of(x.dtype).integer), 0)
    return select(is_subnormal, x * 2.0**digits, x), exponent


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    total = lift(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _odd_series(square: Value, largest: float) -> Value:
    """x/3 + x^2/5 + x^3/7 ..., to full precision for |x| up to `largest`."""
    terms = math.ceil(math.log(np.finfo(square.dtype).eps, largest))
    return square * polynomial(square, [1 / (2 * term + 3) for term in range(terms)])


def scaled_log(x: Value, exponent: Real = 0, correction: Real = 0) -> Value:
    """log(x 2^exponent) + correction, for a positive normal x and a small correction."""
    mantissa, own = split(x, math.sqrt(0.5))
    twos, f = (own + exponent).astype(x.dtype), mantissa - 1
    # log(1 + f) = 2 atanh(s), arranged so that the exact f carries most of it.
    s = f / (mantissa + 1)
    series = _odd_series(s * s, LOG_SQUARE_BOUND)
    rest = fma(s, fma(series, 2, -f), fma(twos, LN2_LOW, correction))
    return fma(twos, LN2_HIGH, f + rest)


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), in (-pi, pi].

    The arguments must be finite or NaN. The signs of zeros are ignored.
    """
    across, up = abs(x), abs(y)
    small, large = minimum(across, up), maximum(across, up)
    is_steep = small > large * math.tan(math.pi / 8)  # then measure from the diagonal
    t = select(is_steep, small - large, small) / select(is_steep, small + large, large)
    angle = fma(t, _odd_series(-(t * t), ATAN_SQUARE_BOUND), t)
    angle = select(is_steep, angle + math.pi / 4, select(large == 0, large, angle))
    angle = select(up > across, math.pi / 2 - angle, angle)
    angle = select(x < 0, math.pi - angle, angle)
    return select((x != x) | (y != y), x + y, select(y < 0, -angle, angle))


def exp_tail(r: Value) -> Value:
    """(exp(r) - 1 - r) / r^2, for |r| up to log(2) / 2."""
    powers = range(2, EXP_DEGREES[r.dtype.itemsize] + 1)
    return polynomial(r, [1 / math.factorial(power) for power in powers])


def exp_limit(dtype: DType) -> float:
    """The size of argument from which exp is 0 or infinity."""
    layout = layout_of(dtype)
    return (layout.bias + layout.fraction_bits + 2) * math.log(2)


def reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """Find an integer n and a small q such that exp(x) = 2^n (1 + q)."""
    twos, exponent = round_product(x, 1 / math.log(2))
    r = fma(twos, -LN2_LOW, fma(twos, -LN2_HIGH, x))
    return exponent, fma(r * r, exp_tail(r), r)


def ldexp(x: Value, exponent: Value) -> Value:
    """x 2^exponent, for an x near 1. The result may overflow or be subnormal."""
    if TARGET.get().has("avx512f"):  # AVX-512 scales in one instruction, and rounds the same
        return x.call("llvm.ldexp", exponent.astype(np.int32))
    half = exponent >> 1
    return x * power_of_two(half) * power_of_two(exponent - half)


def exp(x: Value, twos: int = 0) -> Value:
    """exp(x) 2^twos."""
    limit = exp_limit(x.dtype)
    exponent, q = reduce_by_ln2(clip(x, -limit, limit))
    exponent += twos
    if TARGET.get().has("avx512f"):
        return ldexp(q + 1, exponent)
    half = exponent >> 1  # as `ldexp` does, with the addition fused into the first step
    return fma(q, power_of_two(half), power_of_two(half)) * power_of_two(exponent - half)


def with_log_limits(x: Value, result: Value) -> Value:
    """Correct a logarithm of x where x is zero, negative, infinite or NaN."""
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log(x: Value) -> Value:
    return with_log_limits(x, scaled_log(*normalise(x)))


def tanh(x: Value) -> Value:
    exponent, q = reduce_by_ln2(2 * minimum(TANH_IS_ONE, abs(x)))
    scale = power_of_two(exponent)
    grown = fma(q, scale, scale - 1)  # exp(2 |x|) - 1, without the cancellation
    return copysign(grown / (grown + 2), x)


@functools.cache
def _fit(function: Callable[[float], float], low: float, degree: int) -> list[float]:
    """The coefficients of a Chebyshev fit to a function on [low, 1].

    The polynomial's variable runs from -1 to 1 over that range.
    """
    nodes = np.polynomial.chebyshev.chebpts1(16 * degree)  # many, to average out their rounding
    samples = np.array([function((1 + low + (1 - low) * node) / 2) for node in nodes])
    series = np.zeros(degree + 1)
    for _ in range(2):  # the second fit corrects the rounding of the first
        rest = samples - np.polynomial.chebyshev.chebval(nodes, series)
        series += np.polynomial.chebyshev.chebfit(nodes, rest, degree)
    return [float(term) for term in np.polynomial.chebyshev.cheb2poly(series)]


def approximate(function: Callable[[float], float], x: Value, low: float, degree: int) -> Value:
    """Evaluate `_fit`'s polynomial at an x in [low, 1]."""
    mapped = fma(x, 2 / (1 - low), -(1 + low) / (1 - low))
    return polynomial(mapped, _fit(function, low, degree))


def _erf_excess(square: float) -> float:
    """erf(x) / x - 1, as a function of x^2."""
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _scaled_erfc(inverse: float) -> float:
    """erfc(x) exp(x^2), as a function of 1 / x."""
    return math.erfc(1 / inverse) * math.exp(inverse**-2)


def erf(x: Value) -> Value:
    """The error function: a polynomial below 1, and above it one for the scaled complement."""
    near_degree, far_degree = ERF_DEGREES[x.dtype.itemsize]
    size = minimum(ERF_IS_ONE, abs(x))
    square = size * size
    near = fma(size, approximate(_erf_excess, square, 0, near_degree), size)
    far = 1 - exp(-square) * approximate(_scaled_erfc, 1 / size, 1 / ERF_IS_ONE, far_degree)
    return copysign(select(size < 1, near, far), x)
