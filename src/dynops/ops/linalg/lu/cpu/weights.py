"""Scaled partial pivoting: weights that keep a matrix's accuracy whichever side is badly scaled.

A pivot is the largest entry of a line, be that a column or a row, so the scales of those lines make
no difference. The scales of the lines that cross them do: a large one would win the first pivot
even with a relatively small entry, and swamp the others. So each crossing line has a weight, a
power of two that lifts it towards the matrix's largest entry, and candidates are compared after
multiplying by it. The entries themselves are not scaled.

A crossing line can also look small only because the largest line is small there. Weights would
then do harm, so they are used only if they do not loosen Hadamard's bound on the determinant, taken
as the product of the lines' largest entries.
"""

import math

from dynops.compiler import Bytes, Value, inline, simd
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.lu.thresholds import EVEN_RATIO, HEADROOM_BINADES, LOG_BITS, SLACK_BINADES


def clipped(field: Field, lift: Value) -> Value:
    """Limit the exponent of a weight to what leaves weighted entries in range."""
    most = field.layout.bias - HEADROOM_BINADES
    exponent: Value = simd.clip(lift, -most, most)
    return exponent


def weighted(field: Field, magnitude: Value, weight: Value) -> Value:
    """Multiply a magnitude by a weight."""
    return (magnitude.view(field.vector.dtype) * weight).view(field.layout.integer)


@inline
def weigh_line(
    field: Field, line: Bytes, pitch: int, n: int, weights: Bytes, is_one_matrix: bool
) -> tuple[Value, Value]:
    """Find each lane's largest weighted magnitude, and the logarithm of how much it has grown.

    If `is_one_matrix` is set, the lanes are lines of one matrix. Otherwise each lane has its own
    weights.
    """
    plain = heaviest = field.integers.splat(0)
    for index in range(n):
        size = field.magnitude(field.load(line + index * pitch))
        if is_one_matrix:
            weight = field.vector.broadcast(weights + index * field.vector.itemsize)
        else:
            weight = field.vector.load(weights + index * field.vector.nbytes)
        plain = simd.maximum(size, plain)
        heaviest = simd.maximum(weighted(field, size, weight), heaviest)
    # A float's bits, read as an integer, are close to its logarithm in fixed point.
    return heaviest, (heaviest - plain) >> (field.layout.fraction_bits - LOG_BITS)


@inline
def measure_rows(field: Field, bundle: Bytes, n: int, sizes: Bytes) -> tuple[Value, Value]:
    """Store each row's largest magnitude, in every lane. Returns the least and the greatest."""
    least, greatest = field.vector.splat(math.inf), field.vector.splat(0)
    for pair in range((n + 1) // 2):  # two rows at once halve the loops' overhead
        rows = pair, n - 1 - pair
        upper, lower = (bundle + row * n * field.nbytes for row in rows)
        first = second = field.vector.splat(0)
        for at in range(0, n * field.nbytes, field.nbytes):
            for parts in zip(field.load(upper + at), field.load(lower + at), strict=True):
                first = simd.maximum(abs(parts[0]), first)
                second = simd.maximum(abs(parts[1]), second)
        for row, size in zip(rows, (first, second), strict=True):
            simd.store(sizes + row * field.vector.nbytes, size)
            least, greatest = simd.minimum(size, least), simd.maximum(size, greatest)
    return least, greatest


@inline
def weigh_bundle(field: Field, bundle: Bytes, n: int, weights: Bytes) -> tuple[Value, bool]:
    """Return each lane's largest magnitude, and whether any lane's rows are uneven.

    Only if they are does `weights` end up holding the rows' weights.
    """
    least, greatest = measure_rows(field, bundle, n, weights)
    largest, is_uneven = greatest.view(field.layout.integer), least * EVEN_RATIO < greatest
    if not simd.lane_bits(is_uneven):
        return largest, False
    # The gain is the logarithm of how much the weights tighten Hadamard's bound.
    gain, offsets = field.integers.splat(0), range(0, n * field.vector.nbytes, field.vector.nbytes)
    for at in offsets:
        binades = (largest - field.integers.load(weights + at)) >> field.layout.fraction_bits
        lift = clipped(field, simd.select(is_uneven, simd.maximum(binades - SLACK_BINADES, 0), 0))
        simd.store(weights + at, field.power(lift))
        gain += lift << LOG_BITS
    for column in range(n):
        line = bundle + column * field.nbytes
        gain -= weigh_line(field, line, n * field.nbytes, n, weights, is_one_matrix=False)[1]
    for at in offsets:
        simd.store(weights + at, simd.amend(gain < 0, 1, field.vector.load(weights + at)))
    return largest, True
