"""The kernels that solve systems: for small matrices, for large ones, and for the LU's fallback.

With `orders`, the matrices `a` are an LU's factors. Without, they are the caller's triangles, and
those with a zero on the diagonal are flagged. Triangle 0 is the lower, and triangle 1 the upper.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import BATCH, Matrix, stored_rows, zero_of
from dynops.ops.linalg.lu import thresholds
from dynops.ops.linalg.lu.cuda.blocked import in_workspace
from dynops.ops.linalg.lu.cuda.fallback import factor_carefully, next_flagged
from dynops.ops.linalg.lu.cuda.pivot_product import BIAS, NO_ENTRY, exponent_of, shifted
from dynops.ops.linalg.lu.cuda.pivoting import size_of
from dynops.ops.linalg.substitution.cuda.sides import (
    SIDES,
    Sides,
    load_sides,
    sides_at,
    store_solutions,
)
from dynops.ops.linalg.substitution.cuda.sweep import load_strip, solve_block, store_strip, sweep
from dynops.runtime.cuda.tuples import Number

TRIANGLES = ("flags", "first", "first_triangle", "last_triangle", "unit_triangle")
ROOM_BELOW, ROOM_ABOVE = tl.constexpr(thresholds.ROOM_BELOW), tl.constexpr(thresholds.ROOM_ABOVE)


@triton.jit(do_not_specialize=(*BATCH, *SIDES, *TRIANGLES))
def solve_small(
    a: tl.tensor,
    orders: "tl.tensor | None",
    b: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    first: tl.int64,
    count: tl.int64,
    columns: tl.int64,
    n: tl.int32,
    kind: tl.int32,
    first_triangle: tl.int32,
    last_triangle: tl.int32,
    unit_triangle: tl.int32,
    axes: "tuple[tl.tensor, ...]",
    row_strides: "tuple[tl.tensor, tl.tensor]",
    SIDE: tl.constexpr,
    LANES: tl.constexpr,
    A_PARTS: tl.constexpr,
    B_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Solve systems with any n up to `SIDE`. Each thread keeps one column in its registers."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[None, :]
    index, exists = tl.minimum(lane, count * columns - 1), lane < count * columns
    matrix, i = index // columns, tl.arange(0, SIDE)[:, None]
    order = None if orders is None else orders + matrix * (n + 1)
    entries = a + matrix * matrix_stride * A_PARTS
    m = Matrix(entries, row_stride, column_stride, n, order, zero_of(out, A_PARTS))
    s = sides_at(b, out, kind, axes, row_strides, first * columns + index, columns, B_PARTS, PARTS)
    x = load_sides(s, stored_rows(m, i), i < n, zero_of(out, PARTS), B_PARTS)
    is_singular = lane < 0
    for triangle in range(first_triangle, last_triangle + 1):
        x, is_singular = solve_block(m, x, 0, triangle == 1, triangle == unit_triangle)
    store_solutions(s, i, exists & (i < n), x, is_singular, B_PARTS)
    if orders is None:
        tl.store(flags + matrix, is_singular, exists & (s.column == 0))


@triton.jit(do_not_specialize=(*BATCH, *SIDES, *TRIANGLES))
def solve_strips(
    a: tl.tensor,
    orders: "tl.tensor | None",
    b: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    strips: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    first: tl.int64,
    count: tl.int64,
    columns: tl.int64,
    n: tl.int32,
    kind: tl.int32,
    first_triangle: tl.int32,
    last_triangle: tl.int32,
    unit_triangle: tl.int32,
    axes: "tuple[tl.tensor, ...]",
    row_strides: "tuple[tl.tensor, tl.tensor]",
    TILE: tl.constexpr,
    A_PARTS: tl.constexpr,
    B_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Solve systems of any size. Programs take the batch's strips of `TILE` columns in turn."""
    program, line = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    strip, each = strips + program * n * TILE * PARTS, tl.cdiv(columns, TILE)
    while program < count * each:
        matrix, column = program // each, program % each * TILE + line[None, :]
        order = None if orders is None else orders + matrix * (n + 1)
        entries = a + matrix * matrix_stride * A_PARTS
        m = Matrix(entries, row_stride, column_stride, n, order, zero_of(out, A_PARTS))
        index = (first + matrix) * columns + tl.minimum(column, columns - 1)
        s = sides_at(b, out, kind, axes, row_strides, index, columns, B_PARTS, PARTS)
        for top in range(0, n, TILE):
            i = top + line[:, None]
            given = load_sides(s, stored_rows(m, i), i < n, zero_of(out, PARTS), B_PARTS)
            store_strip(strip, i, n, given)
        is_singular = column < 0
        for triangle in range(first_triangle, last_triangle + 1):
            is_singular = sweep(m, strip, triangle == 1, triangle == unit_triangle, TILE, PARTS)
        for top in range(0, n, TILE):
            i = top + line[:, None]
            x = load_strip(strip, i, n, TILE, PARTS)
            store_solutions(s, i, (i < n) & (column < columns), x, is_singular, B_PARTS)
        if orders is None:
            tl.store(flags + matrix + column, is_singular, column == 0)
        program += tl.num_programs(0)


@triton.jit
def _sides_and_exponents(
    m: Matrix, s: Sides, exponents: tl.tensor, i: tl.tensor, B_PARTS: tl.constexpr
) -> "tuple[Number, tl.tensor]":
    """Load the right-hand sides of the factors' rows i, and the exponents that scaled those."""
    rows = stored_rows(m, i)
    return load_sides(s, rows, i < m.n, m.zero, B_PARTS), tl.load(exponents + rows).to(tl.int32)


@triton.jit
def _fill_scaled(
    m: Matrix,
    s: Sides,
    exponents: tl.tensor,
    strip: tl.tensor,
    TILE: tl.constexpr,
    B_PARTS: tl.constexpr,
) -> tl.tensor:
    """Fill a strip with right-hand sides whose rows are scaled as the matrix's.

    Each column is also divided by a power of two of its own, whose exponent is returned.
    """
    line, largest = tl.arange(0, TILE)[:, None], tl.full((TILE, TILE), NO_ENTRY, tl.int32)
    least = -largest
    for top in range(0, m.n, TILE):
        given, own = _sides_and_exponents(m, s, exponents, top + line, B_PARTS)
        size = size_of(given)
        largest = tl.maximum(largest, exponent_of(size) - own)
        least = tl.where(size == 0, least, tl.minimum(least, exponent_of(size) - own))
    highest, lowest = tl.max(largest, 0, keep_dims=True), tl.min(least, 0, keep_dims=True)
    shift = tl.minimum(lowest + (BIAS - ROOM_BELOW), highest)
    shift = tl.maximum(shift, highest - (BIAS - ROOM_ABOVE))
    for top in range(0, m.n, TILE):
        given, own = _sides_and_exponents(m, s, exponents, top + line, B_PARTS)
        store_strip(strip, top + line, m.n, shifted(given, -own - shift))
    return shift


@triton.jit(do_not_specialize=(*BATCH, *SIDES))
def solve_fallback(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    factors: tl.tensor,
    orders: tl.tensor,
    tables: tl.tensor,
    strips: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    columns: tl.int64,
    n: tl.int32,
    kind: tl.int32,
    axes: "tuple[tl.tensor, ...]",
    row_strides: "tuple[tl.tensor, tl.tensor]",
    TILE: tl.constexpr,
    A_PARTS: tl.constexpr,
    B_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Replace the solutions of the flagged matrices. Only the singular ones stay flagged."""
    program, line = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    m, strip = in_workspace(factors, orders, program, n, PARTS), strips + program * n * TILE * PARTS
    matrix = next_flagged(flags, program, count)
    while matrix < count:
        entries = a + matrix * matrix_stride * A_PARTS
        given = Matrix(entries, row_stride, column_stride, n, None, zero_of(factors, A_PARTS))
        scaling, unknowns, least, greatest = factor_carefully(given, m, tables, TILE, False)
        tl.store(flags + matrix, (least == 0) & (greatest == greatest))
        has_failed = (least == 0) | (greatest != greatest)
        for left in range(0, columns, TILE):
            column = left + line[None, :]
            index = matrix * columns + tl.minimum(column, columns - 1)
            s = sides_at(b, out, kind, axes, row_strides, index, columns, B_PARTS, PARTS)
            shift = _fill_scaled(m, s, scaling.exponents, strip, TILE, B_PARTS)
            for triangle in range(tl.where(has_failed, 0, 2)):
                sweep(m, strip, triangle == 1, triangle == 0, TILE, PARTS)
            for top in range(0, n, TILE):
                i = top + line[:, None]
                rows = tl.load(unknowns + i, i < n, 0)
                own = tl.load(scaling.exponents + n + rows).to(tl.int32)
                x = shifted(load_strip(strip, i, n, TILE, PARTS), shift - own)
                store_solutions(s, rows, (i < n) & (column < columns), x, has_failed, B_PARTS)
        matrix = next_flagged(flags, matrix + tl.num_programs(0), count)
