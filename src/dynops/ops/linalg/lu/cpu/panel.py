"""Eliminating within a panel: as many lines as a vector has lanes, each laid along the vectors.

Nothing is exchanged here. A position whose row has given a pivot is only marked as spent.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, simd
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers
from dynops.ops.linalg.lu.cpu.weights import weighted


class PanelBuffers(Record):
    lines: Offset
    spent: Offset
    multipliers: Offset
    line_pitch: int


def transposed(numbers: Numbers) -> Numbers:
    return tuple(zip(*map(simd.transpose, zip(*numbers, strict=True)), strict=True))


def load_rows(field: Field, column: Bytes, pitch: int, rows: Pointer[int]) -> Numbers:
    return tuple(field.load(column + rows[lane] * pitch) for lane in range(field.lanes))


def store_rows(
    field: Field, column: Bytes, pitch: int, rows: Pointer[int], numbers: Numbers
) -> None:
    for lane, number in enumerate(numbers):
        field.store(column + rows[lane] * pitch, number)


def solve(field: Field, rows: Numbers, lower: Bytes, pitch: int, pivots: Bytes) -> Numbers:
    """From a panel's pivot rows to the multipliers of a vector of later lines."""
    solved = list(rows)
    for k in range(field.lanes):
        solved[k] = field.quotient(solved[k], field.broadcast(field.at(pivots, k)))
        for row in range(k + 1, field.lanes):
            left = field.broadcast(field.at(lower + row * pitch, k))
            solved[row] = field.minus_product(solved[row], left, solved[k])
    return tuple(solved)


@inline
def first_largest(best: Value, where: Value, none: int) -> int:
    position: int = simd.least(simd.select(best == simd.greatest(best), where, none)).astype("i8")
    return position


@inline
def search(field: Field, line: Bytes, vectors: int, weights: Bytes) -> int:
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
    one = field.single
    ratio = one.quotient(one.load(one.at(line, position)), pivot)
    one.store(kept, ratio)
    return field.spread(ratio)


def keep_multipliers(
    field: Field, column: Bytes, pitch: int, rows: Pointer[int], multipliers: Bytes
) -> None:
    """In the panel's pivot rows, right of the diagonal."""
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
    """From line `first` on. Gives each line's pivot and its position; prefetches from `ahead`."""
    one, lines, spent, pitch = field.single, scratch + b.lines, scratch + b.spent, b.line_pitch
    for v in range(vectors):
        simd.store(spent + v * field.vector.nbytes, field.integers.splat(0))
    field.store(pivots, field.constant(1))
    following = search(field, lines + first * pitch, vectors, weights)
    for k in range(first, field.lanes):
        line, position = lines + k * pitch, following
        pivot = one.load(one.at(line, position))
        one.store(one.at(pivots, k), pivot)
        positions[k], kept = position, scratch + (b.multipliers + k * field.nbytes)
        if k + 1 < field.lanes:  # the search's long latency then overlaps the other lines' work
            ratio = multiplier_of(field, line + pitch, position, pivot, one.at(kept, k + 1))
            following = reduce_and_search(
                field, line + pitch, line, vectors, ratio, spent, weights, position
            )
        for later in range(k + 2, field.lanes):
            target = lines + later * pitch
            ratio = multiplier_of(field, target, position, pivot, one.at(kept, later))
            for at in range(0, vectors * field.nbytes, field.nbytes):
                reduced = field.minus_product(field.load(target + at), field.load(line + at), ratio)
                field.store(target + at, reduced)
            prefetch(ahead)
            ahead += CACHE_LINE
    return ahead
