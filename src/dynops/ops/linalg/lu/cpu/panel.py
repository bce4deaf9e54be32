"""Unblocked LU of a panel: as many lines as a vector has lanes, each laid along the vectors.

A line is a column of the block in `factor_block.py`, and a position is an index along the lines.
Nothing is exchanged here: a position that has given a pivot is only marked as spent.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, simd
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers
from dynops.ops.linalg.lu.cpu.weights import weighted


class PanelBuffers(Record):
    """The buffers of `factor_lines`, all in the scratch."""

    lines: Offset  # the panel
    spent: Offset  # -1 for each position that has given a pivot, and else 0
    multipliers: Offset  # a vector of multipliers for each step of the panel
    line_pitch: int  # bytes between the panel's lines


def transposed(numbers: Numbers) -> Numbers:
    """Transpose a square of numbers, which has as many vectors as lanes."""
    return tuple(zip(*map(simd.transpose, zip(*numbers, strict=True)), strict=True))


def load_rows(field: Field, column: Bytes, pitch: int, rows: Pointer[int]) -> Numbers:
    """Load a square from the rows whose numbers are listed in `rows`."""
    return tuple(field.load(column + rows[lane] * pitch) for lane in range(field.lanes))


def store_rows(
    field: Field, column: Bytes, pitch: int, rows: Pointer[int], numbers: Numbers
) -> None:
    for lane, number in enumerate(numbers):
        field.store(column + rows[lane] * pitch, number)


def later_multipliers(
    field: Field, rows: Numbers, lower: Bytes, pitch: int, pivots: Bytes
) -> Numbers:
    """Turn a vector of later lines, in the panel's pivot rows, into their multipliers.

    This is forward substitution through the panel's own triangle, `lower`.
    """
    solved = list(rows)
    for k in range(field.lanes):
        solved[k] = field.quotient(solved[k], field.broadcast(field.at(pivots, k)))
        for row in range(k + 1, field.lanes):
            left = field.broadcast(field.at(lower + row * pitch, k))
            solved[row] = field.minus_product(solved[row], left, solved[k])
    return tuple(solved)


@inline
def first_largest(best: Value, where: Value, none: int) -> int:
    """Return the least position among the lanes with the greatest size. `none` exceeds all."""
    position: int = simd.least(simd.select(best == simd.greatest(best), where, none)).astype("i8")
    return position


@inline
def search(field: Field, line: Bytes, vectors: int, weights: Bytes) -> int:
    """Find the position of a line's first largest weighted entry."""
    positions = field.integers.counting()
    best, where = field.integers.splat(-1), positions
    for v in range(vectors):
        weight = field.vector.load(weights + v * field.vector.nbytes)
        size = weighted(field, field.magnitude(field.load(line + v * field.nbytes)), weight)
        best, where = simd.maximum(size, best), simd.select(size > best, positions, where)
        positions += field.lanes
    return first_largest(best, where, vectors * field.lanes)


@inline
def multiplier_of(field: Field, line: Bytes, position: int, pivot: Number, kept: Bytes) -> Number:
    """Divide a line's entry by the pivot, store that at `kept`, and return it in every lane."""
    scalar = field.single
    ratio = scalar.quotient(scalar.load(scalar.at(line, position)), pivot)
    scalar.store(kept, ratio)
    return field.spread(ratio)


def keep_multipliers(
    field: Field, column: Bytes, pitch: int, rows: Pointer[int], multipliers: Bytes
) -> None:
    """Write the panel's own multipliers into its pivot rows, right of the diagonal."""
    for k in range(field.lanes - 1):
        at, own = column + rows[k] * pitch, field.load(multipliers + k * field.nbytes)
        field.store(at, field.select(field.integers.counting() > k, own, field.load(at)))


@inline
def reduce_and_search(
    field: Field,
    line: Bytes,
    pivot_line: Bytes,
    vectors: int,
    multiplier: Number,
    spent: Bytes,
    weights: Bytes,
    position: int,
) -> int:
    """Subtract a multiple of the pivot's line, and find the next pivot in the same pass.

    It also marks the current pivot's position as spent.
    """
    positions = field.integers.counting()
    best, where = field.integers.splat(-1), positions
    for v in range(vectors):
        at, marks = v * field.nbytes, spent + v * field.vector.nbytes
        number = field.minus_product(field.load(line + at), field.load(pivot_line + at), multiplier)
        field.store(line + at, number)
        mark = simd.amend(positions == position, -1, field.integers.load(marks))
        simd.store(marks, mark)
        weight = field.vector.load(weights + v * field.vector.nbytes)
        # A spent position has the size -1, which loses even to a zero.
        size = weighted(field, field.magnitude(number), weight) | mark
        best, where = simd.maximum(size, best), simd.select(size > best, positions, where)
        positions += field.lanes
    return first_largest(best, where, vectors * field.lanes)


@inline
def factor_lines(
    b: PanelBuffers,
    field: Field,
    first: int,
    vectors: int,
    positions: Pointer[int],
    pivots: Bytes,
    weights: Bytes,
    scratch: Bytes,
    ahead: Bytes,
) -> Bytes:
    """Factor the panel from line `first` on, and store each line's pivot and its position.

    Meanwhile it prefetches from `ahead`, and returns how far that got.
    """
    scalar, lines, spent, pitch = field.single, scratch + b.lines, scratch + b.spent, b.line_pitch
    for v in range(vectors):
        simd.store(spent + v * field.vector.nbytes, field.integers.splat(0))
    field.store(pivots, field.constant(1))  # the lines before `first` are padding, with pivots of 1
    following = search(field, lines + first * pitch, vectors, weights)
    for k in range(first, field.lanes):
        line, position = lines + k * pitch, following
        pivot = scalar.load(scalar.at(line, position))
        scalar.store(scalar.at(pivots, k), pivot)
        positions[k], kept = position, scratch + (b.multipliers + k * field.nbytes)
        if k + 1 < field.lanes:  # the search's long latency then overlaps the other lines' work
            ratio = multiplier_of(field, line + pitch, position, pivot, scalar.at(kept, k + 1))
            following = reduce_and_search(
                field, line + pitch, line, vectors, ratio, spent, weights, position
            )
        for later in range(k + 2, field.lanes):
            target = lines + later * pitch
            ratio = multiplier_of(field, target, position, pivot, scalar.at(kept, later))
            for at in range(0, vectors * field.nbytes, field.nbytes):
                reduced = field.minus_product(field.load(target + at), field.load(line + at), ratio)
                field.store(target + at, reduced)
            prefetch(ahead)
            ahead += CACHE_LINE
    return ahead
