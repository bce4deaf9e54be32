"""The blocked LU: partial pivoting on a row-major copy of the matrix in the workspace.

One program eliminates a panel of `WIDTH` columns by Crout's method: a step brings only its own
column and row up to date. Then the rest of the matrix takes all of the panel's steps at once, as a
matrix product with a tile for each program.

A table of the order of n rows has one more entry, which counts the exchanges.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import (
    BATCH,
    LARGEST_N,
    Matrix,
    load_entries,
    store_entries,
    zero_of,
)
from dynops.ops.linalg.lu.cuda.pivoting import (
    divided,
    leading_bits,
    needs_fallback,
    pivot_key,
    row_of,
    size_bits,
    size_of,
)
from dynops.ops.linalg.lu.cuda.survey import copy_rows, has_equal_rows, largest_entry
from dynops.runtime.cuda.tuples import Number, dot, minus, select, times


@triton.jit
def in_workspace(
    factors: tl.tensor, orders: tl.tensor, index: tl.tensor, n: tl.tensor, PARTS: tl.constexpr
) -> Matrix:
    """The workspace's matrix with an index."""
    index = index.to(tl.int64)
    entries, order = factors + index * n * n * PARTS, orders + index * (n + 1)
    return Matrix(entries, n, tl.full((), 1, tl.int32), n, order, zero_of(factors, PARTS))


@triton.jit
def reduced(
    m: Matrix, i: tl.tensor, j: tl.tensor, k: tl.tensor, WIDTH: tl.constexpr, AXIS: tl.constexpr
) -> "Number":
    """The entries (i, j) as they are after the steps of the current panel that come before step k.

    They lie in one row if `AXIS` is 0, and in one column if it is 1.
    """
    steps = tl.expand_dims(k // WIDTH * WIDTH + tl.arange(0, WIDTH), 1 - AXIS)
    steps = tl.where(steps < k, steps, m.n)
    products = times(load_entries(m, i, steps), load_entries(m, steps, j))
    return minus(load_entries(m, i, j), [tl.sum(part, AXIS, keep_dims=True) for part in products])


@triton.jit
def exchange(order: tl.tensor, first: tl.tensor, second: tl.tensor, n: tl.tensor) -> None:
    """Exchange two entries of an order, and count that."""
    if first != second:
        ours, theirs, count = tl.load(order + first), tl.load(order + second), tl.load(order + n)
        tl.debug_barrier()
        tl.store(order + first, theirs)
        tl.store(order + second, ours)
        tl.store(order + n, count + 1)
    tl.debug_barrier()


@triton.jit
def eliminate(
    m: Matrix, k: tl.tensor, stop: tl.tensor, WIDTH: tl.constexpr, LINE: tl.constexpr
) -> None:
    """Do step k, `LINE` entries at a time. Its pivot comes from the rows before `stop`."""
    line, keys = tl.arange(0, LINE), tl.zeros((LINE, 1), tl.int64)
    for top in range(k, m.n, LINE):
        i = top + line[:, None]
        column = reduced(m, i, k, k, WIDTH, 1)
        store_entries(m, i, k, column)
        keys = tl.maximum(keys, tl.where(i < stop, pivot_key(size_bits(column), i, LARGEST_N), 0))
    exchange(m.order, k, row_of(tl.max(keys), LARGEST_N), m.n)
    pivot = load_entries(m, k, k)
    for first in range(k + 1, m.n, LINE):
        i, j = first + line[:, None], first + line[None, :]
        below, right = load_entries(m, i, k), reduced(m, k, j, k, WIDTH, 0)
        store_entries(m, i, k, select(size_of(below) == 0, below, divided(below, pivot)))
        store_entries(m, k, j, right)
    tl.debug_barrier()


@triton.jit
def update_tile(
    m: Matrix,
    start: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Apply the steps of the panel that begins at `start` to the tile whose corner is given."""
    i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
    steps = start + tl.arange(0, WIDTH)
    change = dot(load_entries(m, i, steps[None, :]), load_entries(m, steps[:, None], j), "ieee")
    store_entries(m, i, j, minus(load_entries(m, i, j), change))


@triton.jit
def pivot_range(m: Matrix, LINE: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """The sizes of the least and the greatest pivot, as float64. A NaN counts as the greatest."""
    least = tl.broadcast_to(size_bits(load_entries(m, 0, 0)), (LINE, 1))
    greatest = least
    for top in range(0, m.n, LINE):
        k = tl.minimum(top + tl.arange(0, LINE)[:, None], m.n - 1)
        sizes = size_bits(load_entries(m, k, k))
        least, greatest = tl.minimum(least, sizes), tl.maximum(greatest, sizes)
    return tl.min(least).to(tl.float64, bitcast=True), tl.max(greatest).to(tl.float64, bitcast=True)


@triton.jit(do_not_specialize=BATCH)
def copy_matrices(
    a: tl.tensor,
    factors: tl.tensor,
    orders: tl.tensor,
    surveys: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    n: tl.int32,
    TILE: tl.constexpr,
    A_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Copy matrices into the workspace and survey them, `TILE` rows in each program."""
    matrix, top = tl.program_id(0) // tl.cdiv(n, TILE), tl.program_id(0) % tl.cdiv(n, TILE) * TILE
    entries = a + matrix * matrix_stride * A_PARTS
    given = Matrix(entries, row_stride, column_stride, n, None, zero_of(factors, A_PARTS))
    m = in_workspace(factors, orders, matrix, n, PARTS)
    copy_rows(given, m, surveys + matrix * 2 * n, top, TILE)


@triton.jit(do_not_specialize=("n", "start"))
def factor_panel(
    factors: tl.tensor,
    orders: tl.tensor,
    n: tl.int32,
    start: tl.int32,
    WIDTH: tl.constexpr,
    LINE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Do the steps of the panel that begins at `start`. A program takes one matrix."""
    m = in_workspace(factors, orders, tl.program_id(0), n, PARTS)
    for k in range(start, tl.minimum(start + WIDTH, n)):
        eliminate(m, k, n, WIDTH, LINE)


@triton.jit(do_not_specialize=("n", "start", "is_hermitian"))
def schur_complement(
    factors: tl.tensor,
    orders: tl.tensor,
    n: tl.int32,
    start: tl.int32,
    is_hermitian: tl.int32,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Update what lies beyond a panel. In a Hermitian matrix, only the lower triangle counts."""
    tile, tiles = tl.program_id(0), tl.cdiv(n - start - WIDTH, TILE)
    top, left = start + WIDTH + tile // tiles % tiles * TILE, start + WIDTH + tile % tiles * TILE
    if (is_hermitian == 0) | (left <= top):
        m = in_workspace(factors, orders, tile // (tiles * tiles), n, PARTS)
        update_tile(m, start, top, left, WIDTH, TILE)


@triton.jit(do_not_specialize=(*BATCH, "flags"))
def flag_matrices(
    a: tl.tensor,
    factors: tl.tensor,
    orders: tl.tensor,
    surveys: tl.tensor,
    flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    n: tl.int32,
    TILE: tl.constexpr,
    LINE: tl.constexpr,
    A_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Flag the factored matrices that need the fallback. A program takes one matrix."""
    dtype: tl.constexpr = factors.dtype.element_ty
    matrix = tl.program_id(0)
    entries, survey = a + matrix * matrix_stride * A_PARTS, surveys + matrix * 2 * n
    given = Matrix(entries, row_stride, column_stride, n, None, zero_of(factors, A_PARTS))
    pivots = pivot_range(in_workspace(factors, orders, matrix, n, PARTS), LINE)
    least, greatest = [leading_bits(size.to(dtype)) for size in pivots]
    is_doubtful = needs_fallback(least, greatest, largest_entry(survey, n, LINE).to(dtype), n)
    tl.store(flags + matrix, is_doubtful | has_equal_rows(given, survey, TILE))
