"""What all strategies share: finding a matrix in the batch, and the product of its pivots.

That is kept as mantissa and exponent, so that one logarithm ends the job.
"""

import math
from typing import Any, NamedTuple

from dynops.compiler import Bytes, Pointer, Record, Value, inline, maths, simd
from dynops.compiler.simd import fma, select
from dynops.core.dtypes import DType
from dynops.ops.linalg.logdet.cpu.field import Field, Number, dot, negated
from dynops.ops.linalg.logdet.settings import SquareBatch
from dynops.runtime.cpu.batches import Axis, locate, pack_axes


class Batch(Record):
    """Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
    count: int
    n: int
    row_stride: int
    column_stride: int
    workspace: int  # its place among the operands, after the outputs
    is_watched: int  # whether the counter at the start of the workspace can abandon a fallback


def batch_fields(p: SquareBatch, is_watched: bool) -> dict[str, object]:
    return {
        "axes": pack_axes(p.axes),
        "count": p.batch,
        "n": p.n,
        "row_stride": p.row_stride,
        "column_stride": p.column_stride,
        "workspace": p.workspace,
        "is_watched": int(is_watched),
    }


@inline
def find_item(g: Batch, operands: Pointer[Bytes], item: int) -> tuple[Bytes, Bytes, Bytes]:
    """A matrix, its place in the next operand, and that in the last."""
    in_a, in_first, in_second = locate(g.axes, item)
    return operands[0] + in_a, operands[1] + in_first, operands[g.workspace - 1] + in_second


# Random matrices grow by about n^(2/3), orthogonal ones by up to n.
GROWTH_PER_ROW = 16
RANGE_MARGIN = 3  # binades between half of the dtype's range and the safe range of pivots


class Determinant(NamedTuple):
    """phase (high + low) 2^exponent. With `low`, a logarithm near 0 keeps all its digits."""

    phase: Number
    high: Value  # in [1, 2)
    low: Value
    exponent: Value
    least: Value  # the magnitudes of the smallest and largest pivots
    greatest: Value


def of_pivot(field: Field, pivot: Number, exponent: Value | int) -> Determinant:
    """Of the 1 x 1 matrix `pivot 2^exponent`."""
    if field.parts == 1:
        size = abs(pivot[0])
        phase: Number = (select(pivot[0] < 0, -1, field.vector.splat(1)),)
    else:
        size = maths.sqrt(dot(pivot, pivot))
        phase = tuple(part / size for part in pivot)
    (mantissa, own), magnitude = maths.split(size), field.magnitude(pivot)
    return Determinant(phase, mantissa, field.vector.splat(0), own + exponent, magnitude, magnitude)


def product(field: Field, a: Determinant, b: Determinant) -> Determinant:
    high = a.high * b.high
    low = fma(a.low, b.high, fma(a.high, b.low, fma(a.high, b.high, -high)))
    carry: Value = high >= 2
    zero = tuple(part - part for part in a.phase)
    return Determinant(
        (a.phase[0] * b.phase[0],)
        if field.parts == 1
        else field.minus_product(zero, negated(a.phase), b.phase),
        select(carry, high * 0.5, high),
        select(carry, low * 0.5, low),
        a.exponent + b.exponent + carry.astype(a.exponent.dtype),
        simd.minimum(a.least, b.least),
        simd.maximum(a.greatest, b.greatest),
    )


def across_lanes(field: Field, whole: Determinant) -> Determinant:
    def lanes(start: int, count: int) -> Determinant:
        phase, *others = whole
        parts = tuple(simd.take(part, start, count) for part in phase)
        return Determinant(parts, *(simd.take(value, start, count) for value in others))

    for half in (field.lanes >> shift for shift in range(1, field.lanes.bit_length())):
        whole = product(field, lanes(0, half), lanes(half, half))
    return whole


def negated_if(field: Field, mask: Any, whole: Determinant) -> Determinant:
    return whole._replace(phase=field.select(mask, negated(whole.phase), whole.phase))


def has_tiny_pivot(field: Field, whole: Determinant) -> Value:
    is_tiny: Value = whole.least < field.layout.bits_of_power(RANGE_MARGIN - field.layout.bias // 2)
    return is_tiny


def is_out_of_range(field: Field, whole: Determinant) -> Value:
    """Whether an overflow or an underflow may have changed the result.

    An overflow ends up in a pivot. What an underflow loses is far below the last digit of any
    pivot in the safe range, which is half of the dtype's, so that squares fit too.
    """
    highest = field.layout.bits_of_power(field.layout.bias // 2 - RANGE_MARGIN)
    is_outside: Value = has_tiny_pivot(field, whole) | (whole.greatest > highest)
    return is_outside


def has_grown(field: Field, pivot: Value, largest_entry: Value, n: int) -> Value:
    """Whether a pivot has grown enough to cost digits. Both are weighted magnitudes."""
    real = field.vector.dtype
    is_too_large: Value = pivot.view(real) > largest_entry.view(real) * (n * GROWTH_PER_ROW)
    return is_too_large


class Outcome(NamedTuple):
    sign: Number
    log: Value
    modulus: Value


def outcome_of(field: Field, whole: Determinant) -> Outcome:
    phase = whole.phase
    if field.parts == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        size = maths.sqrt(dot(phase, phase))
        phase = tuple(part / size + 0 for part in phase)
    log = maths.scaled_log(whole.high, whole.exponent, whole.low / whole.high)
    return Outcome(phase, log, *field.shifted((whole.high + whole.low,), whole.exponent))


def logarithm(sign: Number, log: Value) -> Number:
    if len(sign) == 2:
        return log, maths.atan2(sign[1], sign[0])
    return (select(sign[0] < 0, math.nan, log),)


def value_of(found: Outcome) -> Number:
    """A part that is zero stays so, even where the modulus overflows."""
    return tuple(select(part == 0, 0, part * found.modulus) for part in found.sign)


OPERATORS = "logdet", "slogdet", "det"
LOGDET, SLOGDET, DET = range(len(OPERATORS))


@inline
def write_results(
    operator: int, field: Field, real: DType, found: Outcome, first: Bytes, second: Bytes
) -> None:
    """With the lanes adjacent."""
    if operator == SLOGDET:
        field.write(first, found.sign, real)
        simd.store_as(second, found.log, real)
    elif operator == DET:
        field.write(first, value_of(found), real)
    else:
        field.write(first, logarithm(found.sign, found.log), real)
