"""What the determinant's kernels share: multipliers, the pivots' product, and the results."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.linalg.lu.cuda.pivoting import leading_bits
from dynops.runtime.cuda.tuples import (
    Number,
    absolute,
    conjugate,
    constant,
    negated,
    quotient,
    scaled,
    squared_norm,
    store_number,
    times,
)

# Random matrices grow by about n^(2/3), orthogonal ones by up to n.
GROWTH_PER_ROW = tl.constexpr(16)
# Pivots within this factor of 1 lose nothing to underflow, and their squares fit too.
SAFE_SINGLE, SAFE_DOUBLE = tl.constexpr(2.0**60), tl.constexpr(2.0**508)
MANTISSA_BITS, BIAS = tl.constexpr(52), tl.constexpr(1023)
SQRT_HALF_BITS = tl.constexpr(0x3FE6A09E667F3BCD)
NO_KEY = tl.constexpr(0x7FFFFFFF)  # above every key, so that a minimum can start from it
ANGLE_STEPS = tl.constexpr(3)  # each cubes the error, which starts below a third


class PivotProduct(NamedTuple):
    """A product of pivots, equal to phase * mantissa * 2^exponent, which cannot overflow."""

    phase: Number
    mantissa: tl.tensor  # float64, within a factor of sqrt(2) of 1
    exponent: tl.tensor


@triton.jit
def reciprocal(pivot: "Number") -> "Number":
    """Return 1 / pivot, for a pivot whose square is in range."""
    one = constant(1, pivot[0])
    if len(pivot) == 1:
        inverse = (quotient(one, pivot[0]),)
    else:
        inverse = scaled(conjugate(pivot), quotient(one, squared_norm(pivot)))
    return inverse


@triton.jit
def multiplier(entry: "Number", pivot: "Number", inverse: "Number") -> "Number":
    """Return entry / pivot, given the pivot's inverse.

    It is exactly 1 for the pivot's own row and for any copy of it, which thus become zeros.
    """
    ratio, is_same = times(entry, inverse), entry[0] == pivot[0]
    if len(entry) == 2:
        is_same &= entry[1] == pivot[1]
        ratio = tl.where(is_same, 1, ratio[0]), tl.where(is_same, 0, ratio[1])
    else:
        ratio = (tl.where(is_same, 1, ratio[0]),)
    return ratio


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
def needs_fallback(
    least_key: tl.tensor, greatest_key: tl.tensor, largest_entry: tl.tensor, n: tl.tensor
) -> tl.tensor:
    """Whether range or pivot growth may have cost accuracy. An overflow ends up in a pivot."""
    is_double: tl.constexpr = largest_entry.dtype == tl.float64
    reach = constant(SAFE_DOUBLE if is_double else SAFE_SINGLE, largest_entry)
    limit = tl.minimum(reach, largest_entry * (n * GROWTH_PER_ROW))
    return (least_key < leading_bits(1 / reach)) | (greatest_key > leading_bits(limit))


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    """Return 2^exponent, or the nearest power that is a normal float64."""
    biased = tl.minimum(tl.maximum(exponent + BIAS, 1), 2 * BIAS)
    return (biased.to(tl.int64) << MANTISSA_BITS).to(tl.float64, bitcast=True)


@triton.jit
def outcome_of(det: PivotProduct, exchanges: tl.tensor) -> "tuple[Number, tl.tensor, tl.tensor]":
    """Return the determinant's sign, the logarithm of its modulus, and its modulus."""
    sign = [tl.where(exchanges % 2 != 0, negated(part), part) for part in det.phase]
    if len(sign) == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        size = absolute(sign)
        sign = [quotient(part, size) + 0 for part in sign]
    log_two = constant(math.log(2), det.mantissa)
    log = tl.fma(det.exponent.to(tl.float64), log_two, tl.log(det.mantissa))
    half = det.exponent >> 1
    return sign, log, det.mantissa * power_of_two(half) * power_of_two(det.exponent - half)


@triton.jit
def _angle(sign: "Number") -> tl.tensor:
    """The argument of a number on the unit circle, or 0 for 0.

    Triton has no arctangent, so a rough guess is refined by adding the sine of its error.
    """
    x, y = sign[0].to(tl.float64), sign[1].to(tl.float64)
    angle = tl.where(y < 0, x - 1, 1 - x) * constant(math.pi / 2, x)
    for _ in range(ANGLE_STEPS):
        angle += y * tl.cos(angle) - x * tl.sin(angle)
    return tl.where((x == 0) & (y == 0), 0, angle)


@triton.jit
def store_results(
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    matrix: tl.tensor,
    sign: "Number",
    log: tl.tensor,
    modulus: tl.tensor,
    mask: tl.tensor,
) -> None:
    """Store the results. With no `logs` the operator is `det`, and with no `signs` `logdet`."""
    if logs is None:
        store_number(signs, matrix, [tl.where(x == 0, 0, x * modulus) for x in sign], mask)
    elif signs is not None:
        store_number(signs, matrix, sign, mask)
        tl.store(logs + matrix, log, mask)
    elif len(sign) == 2:
        store_number(logs, matrix, (log, _angle(sign)), mask)
    else:
        tl.store(logs + matrix, tl.where(sign[0] < 0, float("nan"), log), mask)
