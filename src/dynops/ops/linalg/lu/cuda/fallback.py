"""The fallback: the blocked LU on a scaled copy in float64, with one program for a whole matrix.

Rows and columns are divided by powers of two, which takes care of the range. Before each step, a
column is brought forward whose largest entry is also the largest of its row. That is rook pivoting,
which bounds growth. The choices follow those of `lu/cpu/rook_pivoting.py`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import LARGEST_N, Matrix, load_entries, store_entries
from dynops.ops.linalg.lu import thresholds
from dynops.ops.linalg.lu.cuda.blocked import (
    eliminate,
    exchange,
    pivot_range,
    reduced,
    update_tile,
)
from dynops.ops.linalg.lu.cuda.pivot_product import BIAS, NO_ENTRY, exponent_of, shifted
from dynops.ops.linalg.lu.cuda.pivoting import pivot_key, row_of, size_bits, size_of
from dynops.ops.linalg.lu.cuda.survey import copy_rows, has_equal_rows, largest_entry

TABLES = tl.constexpr(8)  # of n integers: 2 for a survey, 4 for exponents, 2 for the columns' order
SCAN = tl.constexpr(256)  # flags that are read at once
SLACK_BINADES = tl.constexpr(thresholds.SLACK_BINADES)
WIDEST_SPREAD = tl.constexpr(thresholds.WIDEST_SPREAD)


class Scaling(NamedTuple):
    """The powers of two that a matrix's rows and columns are divided by."""

    exponents: tl.tensor  # a table, with the caller's rows and then the caller's columns
    total: tl.tensor  # their sum


@triton.jit
def next_flagged(flags: tl.tensor, start: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A program's first flagged matrix from `start` on, or `count`. Programs take them in turn."""
    programs, found, start = tl.num_programs(0).to(tl.int64), count, start.to(tl.int64)
    while (start < count) & (found == count):
        items = start + programs * tl.arange(0, SCAN)
        found = tl.min(tl.where(tl.load(flags + items, items < count, 0) != 0, items, count))
        start += programs * SCAN
    return found


@triton.jit
def _find_triangles(m: Matrix, TILE: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """Whether a matrix is upper triangular, and whether it is lower triangular."""
    above, below = tl.zeros((TILE, TILE), tl.int32), tl.zeros((TILE, TILE), tl.int32)
    for top in range(0, m.n, TILE):
        for left in range(0, m.n, TILE):
            i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
            is_entry = size_of(load_entries(m, i, j)) != 0
            above |= (is_entry & (i < j)).to(tl.int32)
            below |= (is_entry & (i > j)).to(tl.int32)
    return tl.max(below) == 0, tl.max(above) == 0


@triton.jit
def _find_exponents(
    m: Matrix,
    across: "tl.tensor | None",
    found: tl.tensor,
    ceiling: tl.tensor,
    TILE: tl.constexpr,
    AXIS: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """Store the exponent of the largest entry along `AXIS`. Return their sum and the least of them.

    The crossing lines are first scaled by their own exponents, `across`. An exponent is raised by
    the slack, as far as `ceiling`.
    """
    total, least = 0, BIAS + 0
    for first in range(0, m.n, TILE):
        own = tl.expand_dims(first + tl.arange(0, TILE), AXIS)
        largest = tl.full((TILE, TILE), NO_ENTRY, tl.int32)
        for start in range(0, m.n, TILE):
            other = tl.expand_dims(start + tl.arange(0, TILE), 1 - AXIS)
            entries = load_entries(m, own, other) if AXIS == 1 else load_entries(m, other, own)
            exponent = exponent_of(size_of(entries))
            if across is not None:
                relative = exponent - tl.load(across + other, other < m.n, 0).to(tl.int32)
                exponent = tl.where(exponent == NO_ENTRY, NO_ENTRY, relative)
            largest = tl.maximum(largest, exponent)
        line = tl.max(largest, AXIS, keep_dims=True)
        line = tl.maximum(line, tl.minimum(line + SLACK_BINADES, ceiling))
        tl.store(found + own, line, own < m.n)
        total += tl.sum(tl.where(own < m.n, line, 0))
        least = tl.minimum(least, tl.min(tl.where(own < m.n, line, BIAS)))
    tl.debug_barrier()
    return total, least


@triton.jit
def _choose_scaling(
    m: Matrix, tables: tl.tensor, largest: tl.tensor, is_triangular: tl.tensor, TILE: tl.constexpr
) -> "tuple[Scaling, tl.tensor]":
    """Scale the rows first or the columns first, whichever leaves the larger determinant.

    Also returns whether a row or a column is all zeros.
    """
    n, other, top = m.n, tables + 2 * m.n, exponent_of(largest)
    rows, least_row = _find_exponents(m, None, tables, NO_ENTRY, TILE, 1)
    columns, least_column = _find_exponents(m, tables, tables + n, NO_ENTRY, TILE, 0)
    other_columns, bottom = _find_exponents(m, None, other + n, top, TILE, 0)
    other_total = other_columns + _find_exponents(m, other + n, other, NO_ENTRY, TILE, 1)[0]
    is_better = (other_total <= rows + columns) & (top - bottom <= WIDEST_SPREAD) & ~is_triangular
    exponents = tables + tl.where(is_better, 2 * n, 0)
    scaling = Scaling(exponents, tl.where(is_better, other_total, rows + columns))
    return scaling, tl.minimum(least_row, least_column) == NO_ENTRY


@triton.jit
def _scale(m: Matrix, exponents: tl.tensor, TILE: tl.constexpr) -> None:
    """Divide a matrix's rows and columns by the powers of two with these exponents."""
    for top in range(0, m.n, TILE):
        for left in range(0, m.n, TILE):
            i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
            shift = tl.load(exponents + i, i < m.n, 0) + tl.load(exponents + m.n + j, j < m.n, 0)
            store_entries(m, i, j, shifted(load_entries(m, i, j), -shift))
    tl.debug_barrier()


@triton.jit
def _search(
    m: Matrix, line: tl.tensor, k: tl.tensor, TILE: tl.constexpr, AXIS: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """The size and place of the largest entry at step k, in a row (`AXIS` 0) or a column (1)."""
    keys = tl.expand_dims(tl.zeros((TILE,), tl.int64), AXIS)
    for first in range(k, m.n, TILE):
        at = tl.expand_dims(first + tl.arange(0, TILE), AXIS)
        entries = reduced(m, at, line, k, TILE, 1) if AXIS else reduced(m, line, at, k, TILE, 0)
        keys = tl.maximum(keys, tl.where(at < m.n, pivot_key(size_bits(entries), at, LARGEST_N), 0))
    key = tl.max(keys)
    return key // LARGEST_N, row_of(key, LARGEST_N)


@triton.jit
def _bring_forward(m: Matrix, columns: tl.tensor, k: tl.tensor, TILE: tl.constexpr) -> None:
    """Exchange column k with one whose largest entry is also the largest of its row."""
    row, column, best, size = k, k, tl.full((), -1, tl.int64), tl.zeros((), tl.int64)
    while size > best:
        best, column = _search(m, row, k, TILE, 0)
        rival, row = _search(m, column, k, TILE, 1)
        best, size = tl.maximum(best, size), rival
    for top in range(0, tl.where(column != k, m.n, 0), TILE):
        i = top + tl.arange(0, TILE)[:, None]
        ours, theirs = load_entries(m, i, k), load_entries(m, i, column)
        store_entries(m, i, k, theirs)
        store_entries(m, i, column, ours)
    exchange(columns, k, column, m.n)


@triton.jit
def _factor(m: Matrix, columns: tl.tensor, keeps_order: tl.tensor, TILE: tl.constexpr) -> None:
    """Factor a matrix in place. With `keeps_order`, the pivots are taken from the diagonal."""
    for start in range(0, m.n, TILE):
        for k in range(start, tl.minimum(start + TILE, m.n)):
            if ~keeps_order:
                _bring_forward(m, columns, k, TILE)
            eliminate(m, k, tl.where(keeps_order, k + 1, m.n), TILE, TILE)
        for top in range(start + TILE, m.n, TILE):
            for left in range(start + TILE, m.n, TILE):
                update_tile(m, start, top, left, TILE, TILE)
        tl.debug_barrier()


@triton.jit
def factor_carefully(
    a: Matrix, m: Matrix, tables: tl.tensor, TILE: tl.constexpr, IS_DETERMINANT: tl.constexpr
) -> "tuple[Scaling, tl.tensor, tl.tensor, tl.tensor]":
    """Factor `a` into `m`. Return its scaling, its columns' order, and its `pivot_range`.

    A matrix is not factored if it holds a NaN, which is then its range, or if it has a zero row, a
    zero column or equal rows, when its range is 0. Nor is a triangle, for its determinant.
    """
    tables += tl.program_id(0).to(tl.int64) * TABLES * m.n
    columns = tables + 6 * m.n
    tl.debug_barrier()  # the previous matrix is done with
    tl.store(columns + m.n, 0)
    for top in range(0, m.n, TILE):
        j = top + tl.arange(0, TILE)
        tl.store(columns + j, j, j < m.n)
        copy_rows(a, m, tables, top, TILE)
    tl.debug_barrier()
    largest = largest_entry(tables, m.n, TILE)
    is_upper, is_lower = _find_triangles(a, TILE)
    is_triangular = is_upper | is_lower
    scaling, has_zero_line = _choose_scaling(a, tables + 2 * m.n, largest, is_triangular, TILE)
    least = tl.where(largest == largest, 0, largest)
    greatest = least
    if (largest == largest) & ~has_zero_line & ~has_equal_rows(a, tables, TILE):
        if is_triangular & IS_DETERMINANT:
            scaling = Scaling(scaling.exponents, scaling.total * 0)
        else:
            _scale(m, scaling.exponents, TILE)
            if ~is_upper:
                _factor(m, columns, is_lower, TILE)
        least, greatest = pivot_range(m, TILE)
    return scaling, columns, least, greatest
