"""The slow path, for the rare matrix that plain LU may have got wrong.

It works in float64. Rows and columns are scaled by powers of two, which takes care of the range.
Each pivot is the largest of both its row and its column (rook pivoting), which bounds growth.
"""

import math
from typing import Any

import numpy as np

from dynops.compiler import Bytes, Pointer, inline, kernel, simd
from dynops.compiler.maths import layout_of
from dynops.compiler.pointers import WORD, address_of, as_int64
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div
from dynops.ops.logdet.cpu.determinant import (
    Batch,
    Determinant,
    negated_if,
    of_pivot,
    product,
    sign_and_log,
    write_results,
)
from dynops.ops.logdet.cpu.field import Field, Number
from dynops.ops.logdet.settings import LogdetSettings
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.dispatch import is_announced

DOUBLE = np.dtype(np.float64)
LANES = 4  # short rows are the usual case, and long ones wait for memory
INFINITY = layout_of(DOUBLE).infinity
NO_ENTRY = -(1 << 20)  # the exponent of a column of zeros
LARGEST_SHIFT = layout_of(DOUBLE).bias - 1


def buffer_bytes(p: LogdetSettings) -> int:
    """The matrix, then an exponent for each row and each column."""
    return p.n * (ceil_div(p.n, LANES) * LANES * p.parts * DOUBLE.itemsize + 2 * WORD)


def nanoseconds(p: LogdetSettings) -> float:
    """For one matrix, when its rows come from memory."""
    return p.parts**2 * p.n**3 / 6 + 20 * p.n**2


@inline
def is_abandoned(counter: int) -> bool:
    return counter != 0 and is_announced(counter)


@inline
def size_of(one: Field, stored: DType, entry: Bytes) -> Any:
    return one.magnitude(one.read(entry, stored))[0]


@inline
def is_upper(one: Field, stored: DType, matrix: Bytes, n: int, down: int, across: int) -> bool:
    for row in range(1, n):
        for column in range(row):
            if size_of(one, stored, matrix + (row * down + column * across)):
                return False
    return True


@inline
def find_exponents(
    g: Batch, one: Field, stored: DType, matrix: Bytes, exponents: Pointer[int]
) -> tuple[bool, bool]:
    """For the rows, then the columns. Returns whether there is a NaN, and a row or column of 0."""
    n, has_nan, has_zeros = g.n, False, False
    for column in range(n):
        exponents[n + column] = NO_ENTRY
    for row in range(n):
        source, largest = matrix + row * g.row_stride, 0
        for column in range(n):
            largest = max(largest, size_of(one, stored, source + column * g.column_stride))
        has_nan, has_zeros = has_nan or largest > INFINITY, has_zeros or largest == 0
        exponents[row] = one.exponent(largest)
        for column in range(n):
            size = size_of(one, stored, source + column * g.column_stride)
            if size:
                relative = one.exponent(size) - exponents[row]
                exponents[n + column] = max(exponents[n + column], relative)
    for column in range(n):
        has_zeros = has_zeros or exponents[n + column] == NO_ENTRY
    return has_nan, has_zeros


@inline
def copy_scaled(
    g: Batch, field: Field, stored: DType, a: Bytes, exponents: Pointer[int], w: Bytes, pitch: int
) -> None:
    one, n = field.single, g.n
    for row in range(n):
        field.store(w + ((row + 1) * pitch - field.nbytes), field.constant(0))
        for column in range(n):
            # Only the shift of a zero can be out of range.
            shift = min(-exponents[row] - exponents[n + column], LARGEST_SHIFT)
            entry = one.read(a + (row * g.row_stride + column * g.column_stride), stored)
            one.store(one.at(w + row * pitch, column), one.scaled(entry, one.power(shift)))


@inline
def find_pivot(one: Field, w: Bytes, pitch: int, k: int, n: int) -> tuple[int, int, int]:
    """Its row, its column and its magnitude."""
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
            return row, column, best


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
def eliminate(
    field: Field, w: Bytes, pitch: int, n: int, whole: Determinant, abandon: int
) -> Determinant:
    one = field.single
    for k in range(n):
        row, column, size = find_pivot(one, w, pitch, k, n)
        line, start = w + k * pitch, k // field.lanes * field.nbytes
        swap(
            field,
            line + start,
            w + (row * pitch + start),
            (pitch - start) // field.nbytes,
            field.nbytes,
        )
        swap(one, one.at(line, k), one.at(line, column), n - k, pitch)
        pivot, exponent = normalise(one, one.load(one.at(line, k)))
        whole = product(one, whole, of_pivot(one, pivot, exponent))
        whole = negated_if(one, (row != k) != (column != k), whole)
        if size == 0 or is_abandoned(abandon):
            break
        for below in range(k + 1, n):
            target = w + below * pitch
            entry = one.load(one.at(target, k))
            if one.magnitude(entry)[0]:
                ratio = one.quotient(one.scaled(entry, one.power(-exponent)), pivot)
                multiplier = field.spread(ratio)
                for at in range(start, pitch, field.nbytes):
                    old, left = field.load(target + at), field.load(line + at)
                    field.store(target + at, field.minus_product(old, left, multiplier))
    return whole


def with_special_cases(one: Field, whole: Determinant) -> tuple[Number, Any]:
    sign, log = sign_and_log(one, whole)
    is_zero, is_infinite = whole.least == 0, whole.greatest == INFINITY
    is_nan = (whole.greatest > INFINITY) | (is_zero & is_infinite)
    sign = one.select(is_zero, one.constant(0), sign)
    log = simd.select(is_zero, -math.inf, simd.select(is_infinite, math.inf, log))
    nan = one.vector.splat(math.nan)
    sign = tuple(simd.select(is_nan | (part != part), nan, part) for part in sign)
    return sign, simd.select(is_nan, nan, log)


@kernel
def rook_fallback(
    g: Batch,
    operands: Pointer[Bytes],
    matrix: Bytes,
    first: Bytes,
    second: Bytes,
    buffer: Bytes,
    at_risk: int,
    *,
    field: Field,
    stored: DType,
    real: DType,
) -> None:
    """Replace the results if the matrix is at risk, or upper triangular, which pivots would mix."""
    one, n, down, across = field.single, g.n, g.row_stride, g.column_stride
    abandon = g.is_watched * address_of(operands[2 + g.is_signed])
    is_triangular = is_upper(one, stored, matrix, n, down, across)
    if not (at_risk or is_triangular) or is_abandoned(abandon):
        return
    pitch = (n + field.lanes - 1) // field.lanes * field.nbytes
    exponents = as_int64(buffer + n * pitch)
    has_nan, has_zeros = find_exponents(g, one, stored, matrix, exponents)
    whole = of_pivot(one, one.constant(1), 0)
    if has_nan:
        whole = of_pivot(one, one.constant(math.nan), 0)
    elif has_zeros:
        whole = of_pivot(one, one.constant(0), 0)
    elif is_triangular or is_upper(one, stored, matrix, n, across, down):
        for k in range(n):
            pivot, exponent = normalise(one, one.read(matrix + k * (down + across), stored))
            whole = product(one, whole, of_pivot(one, pivot, exponent))
    else:
        copy_scaled(g, field, stored, matrix, exponents, buffer, pitch)
        total = 0
        for index in range(2 * n):
            total += exponents[index]
        whole = eliminate(field, buffer, pitch, n, of_pivot(one, one.constant(1), total), abandon)
        if is_abandoned(abandon):
            return
    sign, log = with_special_cases(one, whole)
    write_results(g.is_signed, real, sign, log, first, second)


def batch_fields(p: LogdetSettings, is_watched: bool) -> dict[str, object]:
    field = Field.of(DOUBLE, LANES, p.parts)
    return {
        "axes": pack_axes(p.axes),
        "count": p.batch,
        "n": p.n,
        "row_stride": p.row_stride,
        "column_stride": p.column_stride,
        "is_signed": int(p.is_signed),
        "is_watched": int(is_watched),
        "rook_fallback": rook_fallback.compile(field=field, stored=p.stored, real=p.real),
    }
