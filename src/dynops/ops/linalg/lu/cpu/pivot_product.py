"""The product of an LU's pivots, and the tests on them that call for the fallback.

The product is kept as a mantissa and an exponent, so that it cannot overflow and needs only one
logarithm at the end.
"""

from typing import NamedTuple, cast

from dynops.compiler import Value, maths, simd
from dynops.compiler.simd import fma, select
from dynops.ops.linalg.batch.cpu.field import Field, Number, dot, negated
from dynops.ops.linalg.lu.thresholds import GROWTH_PER_ROW, RANGE_MARGIN


class Determinant(NamedTuple):
    """A product of pivots, equal to phase * (high + low) * 2^exponent.

    `low` holds the rounding errors of `high`, so that a logarithm near 0 keeps all its digits.
    """

    phase: Number  # the sign, or a complex number of modulus 1
    high: Value  # in [1, 2)
    low: Value
    exponent: Value
    least: Value  # the magnitudes of the smallest and largest pivots
    greatest: Value


def from_pivot(field: Field, pivot: Number, exponent: Value | int) -> Determinant:
    """The determinant of the 1 x 1 matrix `pivot * 2^exponent`."""
    if field.parts == 1:
        size = abs(pivot[0])
        phase: Number = (select(pivot[0] < 0, -1, field.vector.splat(1)),)
    else:
        size = maths.sqrt(dot(pivot, pivot))
        phase = tuple(part / size for part in pivot)
    (mantissa, own), magnitude = maths.split(size), field.magnitude(pivot)
    return Determinant(phase, mantissa, field.vector.splat(0), own + exponent, magnitude, magnitude)


def from_constant(field: Field, value: float) -> Determinant:
    return from_pivot(field, field.constant(value), 0)


def product(field: Field, a: Determinant, b: Determinant) -> Determinant:
    """Multiply two determinants, lane by lane."""
    high = a.high * b.high
    low = fma(a.low, b.high, fma(a.high, b.low, fma(a.high, b.high, -high)))
    carry: Value = high >= 2
    if field.parts == 1:
        phase: Number = (a.phase[0] * b.phase[0],)
    else:
        zero = tuple(part - part for part in a.phase)  # `a` may have fewer lanes than `field`
        phase = field.minus_product(zero, negated(a.phase), b.phase)
    return Determinant(
        phase,
        select(carry, high * 0.5, high),
        select(carry, low * 0.5, low),
        a.exponent + b.exponent + carry.astype(a.exponent.dtype),
        simd.minimum(a.least, b.least),
        simd.maximum(a.greatest, b.greatest),
    )


def across_lanes(field: Field, det: Determinant) -> Determinant:
    """Multiply the determinants in all the lanes into one."""

    def lanes(start: int, count: int) -> Determinant:
        phase, *others = det
        parts = tuple(simd.take(part, start, count) for part in phase)
        return Determinant(parts, *(simd.take(value, start, count) for value in others))

    for half in (field.lanes >> shift for shift in range(1, field.lanes.bit_length())):
        det = product(field, lanes(0, half), lanes(half, half))
    return det


def negated_if(field: Field, mask: Value | bool, det: Determinant) -> Determinant:
    return det._replace(phase=field.select(cast(Value, mask), negated(det.phase), det.phase))


def has_tiny_pivot(field: Field, det: Determinant) -> Value:
    """Whether a pivot is below the safe range."""
    is_tiny: Value = det.least < field.layout.bits_of_power(RANGE_MARGIN - field.layout.bias // 2)
    return is_tiny


def is_out_of_range(field: Field, det: Determinant) -> Value:
    """Whether an overflow or an underflow may have changed the result.

    An overflow ends up in a pivot. What an underflow loses is far below the last digit of any
    pivot in the safe range, which is half of the dtype's, so that squares fit too.
    """
    highest = field.layout.bits_of_power(field.layout.bias // 2 - RANGE_MARGIN)
    is_outside: Value = has_tiny_pivot(field, det) | (det.greatest > highest)
    return is_outside


def has_grown(field: Field, pivot: Value, largest_entry: Value, n: int) -> Value:
    """Whether a pivot has grown enough to cost digits. Both values are weighted magnitudes."""
    real = field.vector.dtype
    is_too_large: Value = pivot.view(real) > largest_entry.view(real) * (n * GROWTH_PER_ROW)
    return is_too_large
