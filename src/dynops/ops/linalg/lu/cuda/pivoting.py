"""Choosing a pivot, eliminating with it and judging it, for real and complex numbers alike."""

import triton
import triton.language as tl

from dynops.ops.linalg.lu import thresholds
from dynops.runtime.cuda.tuples import Number, constant, negated, quotient

GROWTH_PER_ROW = tl.constexpr(thresholds.GROWTH_PER_ROW)
# Pivots within this factor of 1 lose nothing to underflow, and their squares fit too.
SAFE_SINGLE, SAFE_DOUBLE = tl.constexpr(2.0**60), tl.constexpr(2.0**508)


@triton.jit
def size_of(entry: "Number") -> tl.tensor:
    """The larger part's absolute value: within sqrt(2) of the modulus. A NaN stays a NaN."""
    size = tl.abs(entry[0])
    if len(entry) == 2:
        size = tl.maximum(size, tl.abs(entry[1]), propagate_nan=tl.PropagateNan.ALL)
    return size


@triton.jit
def leading_bits(size: tl.tensor) -> tl.tensor:
    """The top 31 bits of a size. As integers they sort as the sizes do, with NaN on top."""
    if size.dtype == tl.float64:
        bits = (size.to(tl.int64, bitcast=True) >> 32).to(tl.int32)
    else:
        bits = size.to(tl.int32, bitcast=True)
    return bits & 0x7FFFFFFF


@triton.jit
def size_bits(entry: "Number") -> tl.tensor:
    """All the bits of an entry's size as a float64. They sort as `leading_bits` do."""
    return size_of(entry).to(tl.float64).to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF


@triton.jit
def pivot_key(bits: tl.tensor, row: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Join the bits of an entry's size with its row, so that one integer maximum picks the pivot.

    The row is stored inverted, so that the first of equal entries wins.
    """
    return (bits | (ROWS - 1)) ^ row


@triton.jit
def row_of(key: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """The row that a `pivot_key` names."""
    return (~key & (ROWS - 1)).to(tl.int32)


@triton.jit
def minus_product(entry: "Number", a: "Number", b: "Number") -> "Number":
    """Return entry - a * b, by fused multiply-adds."""
    real = tl.fma(negated(a[0]), b[0], entry[0])
    if len(entry) == 2:
        imaginary = tl.fma(negated(a[1]), b[0], tl.fma(negated(a[0]), b[1], entry[1]))
        result = tl.fma(a[1], b[1], real), imaginary
    else:
        result = (real,)
    return result


@triton.jit
def divided(x: "Number", y: "Number") -> "Number":
    """Divide x by y. Equal numbers give exactly 1, and no square is formed that could overflow."""
    if len(y) == 1:
        ratio = [quotient(part, y[0]) for part in x]
    else:
        # y's direction is made short enough not to overflow, or long enough for a subnormal y.
        is_double: tl.constexpr = y[0].dtype == tl.float64
        is_tiny = size_of(y) < constant(2.0**-768 if is_double else 2.0**-96, y[0])
        length = tl.where(is_tiny, constant(2.0**256 if is_double else 2.0**32, y[0]), 0.5)
        real, imaginary = [quotient(part, size_of(y)) * length for part in y]
        norm = y[0] * real + y[1] * imaginary
        ratio = (
            quotient(x[0] * real + x[1] * imaginary, norm),
            quotient(x[1] * real - x[0] * imaginary, norm),
        )
    return ratio


@triton.jit
def needs_fallback(
    least_key: tl.tensor, greatest_key: tl.tensor, largest_entry: tl.tensor, n: tl.tensor
) -> tl.tensor:
    """Whether range or pivot growth may have cost accuracy.

    An overflow in the LU ends up in a pivot. A huge entry could also overflow in a substitution.
    """
    is_double: tl.constexpr = largest_entry.dtype == tl.float64
    reach = constant(SAFE_DOUBLE if is_double else SAFE_SINGLE, largest_entry)
    limit = tl.minimum(reach, largest_entry * (n * GROWTH_PER_ROW))
    is_out_of_range = (least_key < leading_bits(1 / reach)) | (largest_entry > reach)
    return is_out_of_range | (greatest_key > leading_bits(limit))
