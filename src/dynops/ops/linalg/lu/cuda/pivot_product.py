"""The product of an LU's pivots, and the powers of two that keep numbers in range."""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.linalg.lu import thresholds
from dynops.runtime.cuda.tuples import Number, absolute, negated, quotient, scaled, times

MANTISSA_BITS, BIAS = tl.constexpr(52), tl.constexpr(1023)
SQRT_HALF_BITS = tl.constexpr(0x3FE6A09E667F3BCD)
NO_ENTRY = tl.constexpr(thresholds.NO_ENTRY)


class PivotProduct(NamedTuple):
    """A product of pivots, equal to phase * mantissa * 2^exponent, which cannot overflow."""

    phase: Number
    mantissa: tl.tensor  # float64, within a factor of sqrt(2) of 1
    exponent: tl.tensor


@triton.jit
def empty_product(zeros: tl.tensor, PARTS: tl.constexpr) -> PivotProduct:
    """The product of no pivots, with the shape and dtype of `zeros`."""
    phase = (zeros + 1, zeros) if PARTS == 2 else (zeros + 1,)
    return PivotProduct(phase, (zeros + 1).to(tl.float64), zeros.to(tl.int32))


@triton.jit
def times_pivot(det: PivotProduct, pivot: "Number") -> PivotProduct:
    """Multiply the product by a pivot that is in the safe range."""
    if len(pivot) == 1:
        size = tl.abs(pivot[0])
        phase = (tl.where(pivot[0] < 0, negated(det.phase[0]), det.phase[0]),)
    else:
        size = absolute(pivot)
        phase = times(det.phase, [quotient(part, size) for part in pivot])
    bits = (det.mantissa * size.to(tl.float64)).to(tl.int64, bitcast=True)
    shift = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = (bits - (shift << MANTISSA_BITS)).to(tl.float64, bitcast=True)
    return PivotProduct(phase, mantissa, det.exponent + shift.to(tl.int32))


@triton.jit
def exponent_of(size: tl.tensor) -> tl.tensor:
    """A float64's binary exponent, limited to what one multiplication can undo, or NO_ENTRY."""
    biased = size.to(tl.int64, bitcast=True) >> MANTISSA_BITS & (2 * BIAS + 1)
    exponent = biased.to(tl.int32) - BIAS
    return tl.where(size == 0, NO_ENTRY, tl.minimum(tl.maximum(exponent, 1 - BIAS), BIAS - 1))


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    """Return 2^exponent, or the nearest power that is a normal float64."""
    biased = tl.minimum(tl.maximum(exponent + BIAS, 1), 2 * BIAS)
    return (biased.to(tl.int64) << MANTISSA_BITS).to(tl.float64, bitcast=True)


@triton.jit
def shifted(number: "Number", exponent: tl.tensor) -> "Number":
    """Multiply a float64 number by 2^exponent, in two steps, as the power may be out of range."""
    half = exponent >> 1
    return scaled(scaled(number, _power_of_two(half)), _power_of_two(exponent - half))
