"""The last fallback: unblocked LU with rook pivoting, for a matrix that plain LU may get wrong.

It works on a copy in float64, stored row by row. Rows and columns are scaled by powers of two,
which takes care of the range. Each pivot is the largest of both its row and its column, which
bounds growth.
"""

from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Pointer, inline, simd
from dynops.compiler.maths import layout_of
from dynops.compiler.pointers import WORD, address_of, as_int64
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.field import Field, Number, swap
from dynops.ops.linalg.batch.cpu.matrices import Batch, Matrix
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.ops.linalg.lu.cpu.pivot_product import (
    Determinant,
    from_constant,
    from_pivot,
    negated_if,
    product,
)
from dynops.ops.linalg.lu.thresholds import HASH_FACTOR, NO_ENTRY, SLACK_BINADES, WIDEST_SPREAD
from dynops.runtime.cpu.dispatch import is_announced

DOUBLE = np.dtype(np.float64)
LANES = 4  # short rows are the usual case, and long ones wait for memory
INFINITY = layout_of(DOUBLE).infinity
LARGEST_SHIFT = layout_of(DOUBLE).bias - 1


def buffer_bytes(a: SquareBatch) -> int:
    """The size of a `Rook`'s buffer: the matrix, and then its two tables."""
    return a.n * (ceil_div(a.n, LANES) * LANES * a.parts * DOUBLE.itemsize + 4 * WORD)


class Rook(NamedTuple):
    """The parts of the fallback's buffer. Each table has n entries for rows, then n for columns."""

    entries: Bytes  # the matrix, which ends up as a unit L below U
    pitch: int  # bytes between its rows
    exponents: Pointer[int]  # of the powers of two that the rows and columns are divided by
    order: Pointer[int]  # for each position, the caller's row or column


def rook_at(field: Field, buffer: Bytes, n: int) -> Rook:
    pitch = (n + field.lanes - 1) // field.lanes * field.nbytes
    exponents = as_int64(buffer + n * pitch)
    return Rook(buffer, pitch, exponents, exponents + 2 * n)


def nanoseconds(a: SquareBatch) -> float:
    """Estimate the fallback's time for one matrix whose rows come from memory."""
    return a.parts**2 * a.n**3 / 6 + 20 * a.n**2


@inline
def is_abandoned(counter: int) -> bool:
    """Whether the caller was interrupted. `counter` is what `abandon_counter` returned."""
    return counter != 0 and is_announced(counter)


@inline
def are_equal(a: Matrix, first: int, second: int) -> bool:
    """Whether two rows of the caller's matrix are equal."""
    for column in range(a.g.n):
        x, y = a.entry(first, column), a.entry(second, column)
        if simd.lane_bits((x[0] != y[0]) | (x[-1] != y[-1])):
            return False
    return True


@inline
def survey(a: Matrix, r: Rook) -> tuple[bool, bool]:
    """Find the exponents that scale the rows, and then the columns.

    Returns whether the matrix holds a NaN, and whether it is plainly singular: it has a zero row or
    column, or a repeated row, which is found by hashing.
    """
    n, scalar, exponents, hashes = a.g.n, a.scalar, r.exponents, r.order
    has_nan = is_singular = False
    for column in range(n):
        exponents[n + column] = NO_ENTRY
    for row in range(n):
        largest = hashed = 0
        for column in range(n):
            largest = max(largest, a.size(row, column))
        has_nan, is_singular = has_nan or largest > INFINITY, is_singular or largest == 0
        exponents[row] = exponent = scalar.exponent(largest)
        for column in range(n):
            entry = a.entry(row, column)
            bits = simd.first_integer(entry[0].view(np.int64) + 2 * entry[-1].view(np.int64))
            hashed += (bits ^ bits >> 32) * (2 * column + HASH_FACTOR)
            size = scalar.size(entry)
            if size:
                exponents[n + column] = max(exponents[n + column], scalar.exponent(size) - exponent)
        hashes[row] = hashed
        # Skip the search if the answer is known, or if the row is not finite.
        for other in range(0 if is_singular or largest >= INFINITY else row):
            if hashes[other] == hashed and not is_singular:
                is_singular = are_equal(a, row, other)
    for column in range(n):
        is_singular = is_singular or exponents[n + column] == NO_ENTRY
    return has_nan, is_singular


@inline
def exponent_of(a: Matrix, row: int, column: int) -> int:
    """The exponent of an entry, or NO_ENTRY for a zero."""
    size = a.size(row, column)
    return a.scalar.exponent(size) if size else NO_ENTRY


@inline
def prefer_columns(a: Matrix, r: Rook) -> None:
    """Scale the columns before the rows instead, unless that leaves a smaller determinant.

    `survey` scales the rows first, which misjudges them if it is the columns that differ.
    """
    n, top, bottom = a.g.n, NO_ENTRY, -NO_ENTRY
    rows, columns = r.order, r.order + n  # the order is not in use yet, so it holds the exponents
    for column in range(n):
        columns[column] = NO_ENTRY
    for row in range(n):
        for column in range(n):
            columns[column] = max(columns[column], exponent_of(a, row, column))
    for column in range(n):
        top, bottom = max(top, columns[column]), min(bottom, columns[column])
    for column in range(n):
        columns[column] = min(columns[column] + SLACK_BINADES, top)
    gain = 0
    for row in range(n):
        largest = NO_ENTRY
        for column in range(n):
            largest = max(largest, exponent_of(a, row, column) - columns[column])
        rows[row] = largest
        gain += r.exponents[row] + r.exponents[n + row] - largest - columns[row]
    if gain >= 0 and top - bottom <= WIDEST_SPREAD:
        for index in range(2 * n):
            r.exponents[index] = r.order[index]


@inline
def copy_scaled(a: Matrix, field: Field, r: Rook) -> None:
    """Copy the caller's matrix into the buffer, scaled by the exponents, and reset the order."""
    scalar, n = a.scalar, a.g.n
    for row in range(n):
        r.order[row] = r.order[n + row] = row
        target = r.entries + row * r.pitch
        field.store(target + (r.pitch - field.nbytes), field.constant(0))
        for column in range(n):
            # Only the shift of a zero can be out of range.
            shift = min(-r.exponents[row] - r.exponents[n + column], LARGEST_SHIFT)
            entry = scalar.scaled(a.entry(row, column), scalar.power(shift))
            scalar.store(scalar.at(target, column), entry)


@inline
def find_pivot(scalar: Field, w: Bytes, pitch: int, k: int, n: int) -> tuple[int, int]:
    """Find the row and column of an entry that is the largest in both, from step k on."""
    row, column, best = k, k, 0
    while True:
        for other in range(k, n):
            size = scalar.size(scalar.load(scalar.at(w + row * pitch, other)))
            if size > best:
                column, best = other, size
        searched = row
        for other in range(k, n if best else k):  # a row of zeros ends the search
            size = scalar.size(scalar.load(scalar.at(w + other * pitch, column)))
            if size > best:
                row, best = other, size
        if row == searched:
            return row, column


@inline
def normalise(scalar: Field, pivot: Number) -> tuple[Number, int]:
    """Split off a pivot's exponent, so that even a subnormal pivot can then be squared."""
    exponent = scalar.exponent(scalar.size(pivot))
    return scalar.scaled(pivot, scalar.power(-exponent)), exponent


@inline
def eliminate(field: Field, r: Rook, n: int, abandon: int, keeps_order: bool) -> Determinant:
    """Factor the scaled matrix in place, and return its determinant. A zero pivot ends it early.

    With `keeps_order`, the pivots are taken from the diagonal.
    """
    scalar, w, pitch, order = field.single, r.entries, r.pitch, r.order
    det = from_constant(scalar, 1)
    for k in range(n):
        row, column = (k, k) if keeps_order else find_pivot(scalar, w, pitch, k, n)
        line, start = w + k * pitch, k // field.lanes * field.nbytes
        swap(field, line, w + row * pitch, pitch // field.nbytes, field.nbytes)
        swap(scalar, scalar.at(w, k), scalar.at(w, column), n if column != k else 0, pitch)
        order[k], order[row] = order[row], order[k]
        order[n + k], order[n + column] = order[n + column], order[n + k]
        pivot, exponent = normalise(scalar, scalar.load(scalar.at(line, k)))
        det = product(scalar, det, from_pivot(scalar, pivot, exponent))
        det = negated_if(scalar, (row != k) != (column != k), det)
        if scalar.size(pivot) == 0 or is_abandoned(abandon):
            break
        is_right = field.integers.counting() > k % field.lanes  # the lanes that are not L's
        for below in range(k + 1, n):
            target = w + below * pitch
            entry = scalar.load(scalar.at(target, k))
            if scalar.size(entry):
                ratio = scalar.quotient(scalar.scaled(entry, scalar.power(-exponent)), pivot)
                multiplier, head = field.spread(ratio), field.load(target + start)
                for at in range(start + field.nbytes, pitch, field.nbytes):
                    old, left = field.load(target + at), field.load(line + at)
                    field.store(target + at, field.minus_product(old, left, multiplier))
                reduced = field.minus_product(head, field.load(line + start), multiplier)
                field.store(target + start, field.select(is_right, reduced, head))
                scalar.store(scalar.at(target, k), ratio)
    return det


def abandon_counter(g: Batch, operands: Pointer[Bytes]) -> int:
    """The address of the counter that Ctrl-C sets, or 0 if the call is not watched."""
    return g.is_watched * address_of(operands[g.workspace])


def double_field(a: SquareBatch) -> Field:
    """The field that the fallback computes in."""
    return Field.of(DOUBLE, LANES, a.parts)
