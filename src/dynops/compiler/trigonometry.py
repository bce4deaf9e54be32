"""The trigonometric functions and their inverses, as vector code.

An angle is first reduced by a multiple of pi/2. Usual angles take Cody and Waite's method, which
subtracts short pieces of pi/2. Larger ones take Payne and Hanek's, on a rare path that multiplies
by as many bits of 2/pi as they need.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynops.compiler import flow, maths, pointers
from dynops.compiler.maths import copysign, ordered_sum, polynomial
from dynops.compiler.simd import clip, fma, maximum
from dynops.compiler.values import INT32, INT64, Value, lift, llvm_type, select

FLOAT64 = np.dtype(np.float64)
CHUNK_BITS, CHUNKS = 24, 50  # 2/pi is stored in chunks, enough for the largest float64

# By itemsize.
USUAL_ANGLE = {4: 2.0**12, 8: 2.0**22}  # the largest for Cody and Waite's method
NEGLIGIBLE = {4: 2.0**-60, 8: 2.0**-122}  # beside the least angle that any float is reduced to
SINE_TERMS, COSINE_TERMS, ARCSINE_TERMS = {4: 4, 8: 8}, {4: 5, 8: 8}, {4: 5, 8: 13}


class Reduced(NamedTuple):
    """The angle quadrant * pi/2 + high + low, where |high| is at most about pi/4."""

    quadrant: Value  # an integer, of which only the last two bits count
    high: Value
    low: Value


@functools.cache
def _half_pi() -> Fraction:
    """pi/2 to more bits than the chunks hold, by Euler's series 1 + 1/3 + (1 2)/(3 5) ..."""
    one = 1 << CHUNK_BITS * (CHUNKS + 2)
    total, term, count = 0, one, 0
    while term:
        count += 1
        total, term = total + term, term * count // (2 * count + 1)
    return Fraction(total, one)


@functools.cache
def _pieces_of_half_pi(*places: int) -> list[float]:
    """Floats that add up to pi/2: one that ends at each binary place, and then the rest."""
    rest, pieces = _half_pi(), []
    for place in places:
        pieces.append(round(rest * 2**place) / 2**place)
        rest -= Fraction(pieces[-1])
    return [*pieces, float(rest)]


def _chunk_of_two_over_pi(index: Value) -> Value:
    """Load one chunk of the bits of 2/pi, as a whole float64."""
    bits = int(2 ** (CHUNK_BITS * CHUNKS) / _half_pi())
    chunks = [(bits >> CHUNK_BITS * place) % 2**CHUNK_BITS for place in reversed(range(CHUNKS))]
    address = pointers.constant_table(np.array(chunks, FLOAT64)) + index * FLOAT64.itemsize
    return Value(pointers.load(address.ir, llvm_type(FLOAT64), False, FLOAT64.itemsize), FLOAT64)


def _reduce_usual(x: Value) -> Reduced:
    """Reduce an angle by pieces of pi/2 so short that their multiples are exact."""
    half = (maths.layout_of(x.dtype).fraction_bits + 1) // 2
    first, second, third, rest = _pieces_of_half_pi(half - 1, 2 * half, 3 * half + 1)
    count, quadrant = maths.round_product(x, 2 / math.pi)
    high, low = ordered_sum(fma(count, -second, fma(count, -first, x)), count * -third)
    return Reduced(quadrant, *ordered_sum(high, fma(count, -rest, low)))


def _reduce_large(x: Value) -> Reduced:
    """Reduce any finite angle, by summing its exact products with the chunks of 2/pi, modulo 4.

    A lane that needs no more chunks adds zeros, so it does not depend on the other lanes.
    """
    wide, zero = x.astype(FLOAT64), lift(0, FLOAT64, x.lanes)
    scaled, quadrant, high, low, index = map(
        flow.Variable, (wide, zero, zero, zero, lift(0, INT64))
    )
    with flow.repeating() as go_on_if:
        shifted, chunk = scaled.value * 2.0**-CHUNK_BITS, _chunk_of_two_over_pi(index.value)
        total, lost = high.value, low.value
        for part in maths.halves(shifted) if x.dtype == FLOAT64 else [shifted]:
            term = part * chunk
            term -= 8 * maths.trunc(term * 0.125)
            before, total = total, total + term
            added = total - before  # Knuth's TwoSum, since either term may be the larger
            lost += (before - (total - added)) + (term - added)
        whole = maths.rint(total)
        quadrant.value += whole
        high.value, low.value = ordered_sum(total - whole, lost)
        index.value += 1
        goes_on = abs(shifted) > NEGLIGIBLE[x.dtype.itemsize]
        scaled.value = select(goes_on, shifted, 0)
        go_on_if(flow.any_lane(goes_on))
    first, rest = _pieces_of_half_pi(52)
    angle, lost = maths.two_product(high.value, first)
    lost = fma(low.value, first, fma(high.value, rest, lost))
    rounded = (angle + lost).astype(x.dtype)
    lost += angle - rounded.astype(FLOAT64)
    count = quadrant.value.astype(INT32).astype(maths.layout_of(x.dtype).integer)
    return Reduced(count, rounded, lost.astype(x.dtype))


def _sine_and_cosine(angle: Reduced) -> tuple[Value, Value]:
    """The sine and cosine of a reduced angle, leaving out its quadrant."""
    _, high, low = angle
    square, size = high * high, high.dtype.itemsize
    odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, SINE_TERMS[size] + 1)]
    even = [(-1) ** n / math.factorial(2 * n) for n in range(2, COSINE_TERMS[size] + 1)]
    sine = high + fma(high * square, polynomial(square, odd), low)
    head, lost = ordered_sum(1, square * -0.5)
    return sine, head + fma(square * square, polynomial(square, even), fma(-high, low, lost))


def _sine(angle: Reduced, quarter_turns: int = 0) -> Value:
    """The sine of a reduced angle plus some quarter turns."""
    (sine, cosine), quadrant = _sine_and_cosine(angle), angle.quadrant + quarter_turns
    chosen = select(quadrant & 1 != 0, cosine, sine)
    sign = (quadrant >> 1) << 8 * sine.dtype.itemsize - 1
    return (chosen.view(sign.dtype) ^ sign).view(sine.dtype)


def _tangent(angle: Reduced) -> Value:
    (sine, cosine), is_odd = _sine_and_cosine(angle), angle.quadrant & 1 != 0
    return select(is_odd, -cosine, sine) / select(is_odd, sine, cosine)


def _of_any_angle(function: Callable[[Reduced], Value], x: Value) -> Value:
    """Apply a function to the reduction of x.

    The usual path is complete before the branch, so that LLVM can share it between sin and cos.
    """
    result = flow.Variable(function(_reduce_usual(x)))
    is_large = abs(x) > USUAL_ANGLE[x.dtype.itemsize]
    with flow.only_if(flow.any_lane(is_large), is_rare=True):
        is_large &= abs(x) < math.inf  # the usual path has made infinities NaN
        result.value = select(
            is_large, function(_reduce_large(select(is_large, x, 0))), result.value
        )
    return result.value


def sin(x: Value) -> Value:
    return select(x == 0, x, _of_any_angle(_sine, x))


def cos(x: Value) -> Value:
    return _of_any_angle(functools.partial(_sine, quarter_turns=1), x)


def tan(x: Value) -> Value:
    return select(x == 0, x, _of_any_angle(_tangent, x))


@functools.cache
def _arcsine_series(terms: int) -> list[float]:
    """(arcsin(x) - x) / x^3 in powers of x^2, for |x| up to 1/2: Taylor's series, economised."""
    taylor = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(1, 30)]
    series = np.polynomial.Polynomial(taylor).convert([0, 0.25], np.polynomial.Chebyshev)
    return [float(term) for term in series.truncate(terms).convert(kind=np.polynomial.Polynomial)]


def _folded_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| is above 1/2, and an angle: arccos(|x|) / 2 if so, and else arcsin(|x|)."""
    size = abs(x)
    is_steep = size > 0.5
    square = select(is_steep, fma(size, -0.5, 0.5), x * x)
    sine = select(is_steep, maths.sqrt(square), size)
    series = polynomial(square, _arcsine_series(ARCSINE_TERMS[x.dtype.itemsize]))
    return is_steep, fma(sine * square, series, sine)


def arcsin(x: Value) -> Value:
    is_steep, angle = _folded_arcsine(x)
    return copysign(select(is_steep, fma(angle, -2, math.pi / 2), angle), x)


def arccos(x: Value) -> Value:
    is_steep, angle = _folded_arcsine(x)
    steep = select(x < 0, fma(angle, -2, math.pi), 2 * angle)
    return select(is_steep, steep, math.pi / 2 - copysign(angle, x))


def arctan(x: Value) -> Value:
    """The inverse tangent. Infinities are clipped first, since `atan2` takes finite numbers."""
    most = float(np.finfo(x.dtype).max)
    return copysign(maths.atan2(clip(x, -most, most), lift(1, x.dtype, x.lanes)), x)


def arctan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), with C's results for infinities and signed zeros."""
    large, step = maximum(abs(x), abs(y)), 2.0**60
    # Scale so that no sum overflows and no product is subnormal. Beside infinity, all else is 0.
    scale = select(large > step, 0.25, lift(step, x.dtype, x.lanes))
    scale = select(large == math.inf, 0, scale)
    up = select(abs(y) == math.inf, 1, abs(y) * scale)
    is_unit = (abs(x) == math.inf) | ((x == 0) & (y == 0))
    return copysign(maths.atan2(up, select(is_unit, copysign(1, x), x * scale)), y)
