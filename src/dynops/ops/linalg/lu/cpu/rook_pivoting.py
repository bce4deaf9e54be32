"""The slow path, for the rare matrix that plain LU may have got wrong.

It works in float64. Rows and columns are scaled by powers of two, which takes care of the range.
Each pivot is the largest of both its row and its column (rook pivoting), which bounds growth.
"""

from typing import Any, NamedTuple

import numpy as np

from dynops.compiler import Bytes, Pointer, inline, simd
from dynops.compiler.maths import layout_of
from dynops.compiler.pointers import WORD, address_of, as_int64
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.field import Field, Number
from dynops.ops.linalg.batch.cpu.items import Batch
from dynops.ops.linalg.batch.settings import SquareBatch, Stored
from dynops.ops.linalg.lu.cpu.pivot_product import Determinant, negated_if, of_pivot, product
from dynops.ops.linalg.lu.cpu.weights import SLACK_BINADES
from dynops.runtime.cpu.dispatch import is_announced

DOUBLE = np.dtype(np.float64)
LANES = 4  # short rows are the usual case, and long ones wait for memory
INFINITY = layout_of(DOUBLE).infinity
NO_ENTRY = -(1 << 20)  # the exponent of a column of zeros
LARGEST_SHIFT = layout_of(DOUBLE).bias - 1
# Between the columns' exponents, if they are scaled first. The unknowns must share one scale.
WIDEST_SPREAD = layout_of(DOUBLE).bias // 2
HASH_FACTOR = 0x2545_F491_4F6C_DD1D


def buffer_bytes(p: SquareBatch) -> int:
    """The matrix, then the tables of a `Rook`."""
    return p.n * (ceil_div(p.n, LANES) * LANES * p.parts * DOUBLE.itemsize + 4 * WORD)


class Rook(NamedTuple):
    """A buffer. Each table has n entries for the rows, and then n for the columns."""

    entries: Bytes  # in the end, unit L below U
    pitch: int
    exponents: Pointer[int]
    order: Pointer[int]  # for each position, the caller's row or column


def rook_at(field: Field, buffer: Bytes, n: int) -> Rook:
    pitch = (n + field.lanes - 1) // field.lanes * field.nbytes
    exponents = as_int64(buffer + n * pitch)
    return Rook(buffer, pitch, exponents, exponents + 2 * n)


def nanoseconds(p: SquareBatch) -> float:
    """For one matrix, when its rows come from memory."""
    return p.parts**2 * p.n**3 / 6 + 20 * p.n**2


@inline
def is_abandoned(counter: int) -> bool:
    return counter != 0 and is_announced(counter)


@inline
def size_of(one: Field, stored: Stored, entry: Bytes) -> Any:
    return one.magnitude(one.read(entry, stored))[0]


@inline
def is_triangle(g: Batch, one: Field, stored: Stored, matrix: Bytes, upper: bool) -> bool:
    down, across = (g.row_stride, g.column_stride)[:: 1 if upper else -1]
    for row in range(1, g.n):
        for column in range(row):
            if size_of(one, stored, matrix + (row * down + column * across)):
                return False
    return True


@inline
def is_triangular(g: Batch, one: Field, stored: Stored, matrix: Bytes) -> bool:
    return is_triangle(g, one, stored, matrix, True) or is_triangle(g, one, stored, matrix, False)


@inline
def are_equal(g: Batch, one: Field, stored: Stored, first: Bytes, second: Bytes) -> bool:
    for column in range(g.n):
        x, y = (one.read(row + column * g.column_stride, stored) for row in (first, second))
        if simd.lane_bits((x[0] != y[0]) | (x[-1] != y[-1])):
            return False
    return True


@inline
def survey(g: Batch, one: Field, stored: Stored, matrix: Bytes, r: Rook) -> tuple[bool, bool]:
    """Finds the exponents. Returns whether there is a NaN, and whether it is plainly singular."""
    n, has_nan, is_singular, exponents, hashes = g.n, False, False, r.exponents, r.order
    for column in range(n):
        exponents[n + column] = NO_ENTRY
    for row in range(n):
        source, largest, hashed = matrix + row * g.row_stride, 0, 0
        for column in range(n):
            largest = max(largest, size_of(one, stored, source + column * g.column_stride))
        has_nan, is_singular = has_nan or largest > INFINITY, is_singular or largest == 0
        exponents[row] = exponent = one.exponent(largest)
        for column in range(n):
            entry = one.read(source + column * g.column_stride, stored)
            bits = simd.first_integer(entry[0].view(np.int64) + 2 * entry[-1].view(np.int64))
            hashed += (bits ^ bits >> 32) * (2 * column + HASH_FACTOR)
            size = one.magnitude(entry)[0]
            if size:
                exponents[n + column] = max(exponents[n + column], one.exponent(size) - exponent)
        hashes[row] = hashed
        for other in range(0 if is_singular or largest >= INFINITY else row):
            if hashes[other] == hashed and not is_singular:
                is_singular = are_equal(g, one, stored, source, matrix + other * g.row_stride)
    for column in range(n):
        is_singular = is_singular or exponents[n + column] == NO_ENTRY
    return has_nan, is_singular


@inline
def exponent_of(g: Batch, one: Field, stored: Stored, matrix: Bytes, row: int, column: int) -> int:
    """The exponent of an entry, or NO_ENTRY for a zero."""
    size = size_of(one, stored, matrix + (row * g.row_stride + column * g.column_stride))
    exponent: int = one.exponent(size) if size else NO_ENTRY
    return exponent


@inline
def prefer_columns(g: Batch, one: Field, stored: Stored, matrix: Bytes, r: Rook) -> None:
    """Scale the columns before the rows instead, unless that leaves a smaller determinant.

    `survey` scales the rows first, which misjudges them if it is the columns that differ.
    """
    n, rows, columns, top, bottom = g.n, r.order, r.order + g.n, NO_ENTRY, -NO_ENTRY
    for column in range(n):
        columns[column] = NO_ENTRY
    for row in range(n):
        for column in range(n):
            columns[column] = max(columns[column], exponent_of(g, one, stored, matrix, row, column))
    for column in range(n):
        top, bottom = max(top, columns[column]), min(bottom, columns[column])
    for column in range(n):
        columns[column] = min(columns[column] + SLACK_BINADES, top)
    gain = 0
    for row in range(n):
        largest = NO_ENTRY
        for column in range(n):
            own = exponent_of(g, one, stored, matrix, row, column) - columns[column]
            largest = max(largest, own)
        rows[row] = largest
        gain += r.exponents[row] + r.exponents[n + row] - largest - columns[row]
    for index in range(2 * n if gain >= 0 and top - bottom <= WIDEST_SPREAD else 0):
        r.exponents[index] = r.order[index]


@inline
def copy_scaled(g: Batch, field: Field, stored: Stored, a: Bytes, r: Rook) -> None:
    one, n = field.single, g.n
    for row in range(n):
        r.order[row] = r.order[n + row] = row
        target = r.entries + row * r.pitch
        field.store(target + (r.pitch - field.nbytes), field.constant(0))
        for column in range(n):
            # Only the shift of a zero can be out of range.
            shift = min(-r.exponents[row] - r.exponents[n + column], LARGEST_SHIFT)
            entry = one.read(a + (row * g.row_stride + column * g.column_stride), stored)
            one.store(one.at(target, column), one.scaled(entry, one.power(shift)))


@inline
def find_pivot(one: Field, w: Bytes, pitch: int, k: int, n: int) -> tuple[int, int]:
    """Its row and its column."""
    row, column, best = k, k, 0
    while True:
        for other in range(k, n):
            size = one.magnitude(one.load(one.at(w + row * pitch, other)))[0]
            if size > best:
                column, best = other, size
        searched = row
        for other in range(k, n if best else k):
            size = one.magnitude(one.load(one.at(w + other * pitch, column)))[0]
            if size > best:
                row, best = other, size
        if row == searched:
            return row, column


@inline
def swap(field: Field, a: Bytes, b: Bytes, count: int, step: int) -> None:
    for index in range(count):
        first, second = field.load(a + index * step), field.load(b + index * step)
        field.store(a + index * step, second)
        field.store(b + index * step, first)


@inline
def normalise(one: Field, pivot: Number) -> tuple[Number, Any]:
    """Even a subnormal pivot can then be squared."""
    exponent = one.exponent(one.magnitude(pivot)[0])
    return one.scaled(pivot, one.power(-exponent)), exponent


@inline
def eliminate(field: Field, r: Rook, n: int, keeps_order: bool, abandon: int) -> Determinant:
    """Of the scaled matrix. It stops at a pivot of zero."""
    one, w, pitch, order = field.single, r.entries, r.pitch, r.order
    whole = of_pivot(one, one.constant(1), 0)
    for k in range(n):
        row, column = (k, k) if keeps_order else find_pivot(one, w, pitch, k, n)
        line, start = w + k * pitch, k // field.lanes * field.nbytes
        swap(field, line, w + row * pitch, pitch // field.nbytes, field.nbytes)
        swap(one, one.at(w, k), one.at(w, column), n if column != k else 0, pitch)
        order[k], order[row] = order[row], order[k]
        order[n + k], order[n + column] = order[n + column], order[n + k]
        pivot, exponent = normalise(one, one.load(one.at(line, k)))
        whole = product(one, whole, of_pivot(one, pivot, exponent))
        whole = negated_if(one, (row != k) != (column != k), whole)
        if one.magnitude(pivot)[0] == 0 or is_abandoned(abandon):
            break
        is_right = field.integers.counting() > k % field.lanes  # of L, in the first vector
        for below in range(k + 1, n):
            target = w + below * pitch
            entry = one.load(one.at(target, k))
            if one.magnitude(entry)[0]:
                ratio = one.quotient(one.scaled(entry, one.power(-exponent)), pivot)
                multiplier, head = field.spread(ratio), field.load(target + start)
                for at in range(start + field.nbytes, pitch, field.nbytes):
                    old, left = field.load(target + at), field.load(line + at)
                    field.store(target + at, field.minus_product(old, left, multiplier))
                reduced = field.minus_product(head, field.load(line + start), multiplier)
                field.store(target + start, field.select(is_right, reduced, head))
                one.store(one.at(target, k), ratio)
    return whole


def abandon_counter(g: Batch, operands: Pointer[Bytes]) -> int:
    return g.is_watched * address_of(operands[g.workspace])


def double_field(p: SquareBatch) -> Field:
    return Field.of(DOUBLE, LANES, p.parts)
