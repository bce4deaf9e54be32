"""Substitution through one triangle of a matrix: forwards if it is the lower, else backwards.

A block of unknowns is a tensor with a row for each unknown and a lane for each right-hand side. A
strip is `TILE` such lanes for all n unknowns, stored row by row in the workspace.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import Matrix, like, load_entries, picked, stored_rows
from dynops.ops.linalg.lu.cuda.pivoting import divided, minus_product, size_of
from dynops.runtime.cuda.tuples import Number, dot, load_number, minus, select, store_number


@triton.jit
def solve_block(
    m: Matrix, x: "Number", top: tl.tensor, is_upper: tl.tensor, is_unit: tl.tensor
) -> "tuple[Number, tl.tensor]":
    """Solve with the diagonal block that begins at `top`. Also return which lanes divided by 0.

    Rows beyond n end up with any values. A step names rows by bits, so there are at most 32. No
    test of a row is used twice, since keeping its result costs more than repeating it.
    """
    side: tl.constexpr = x[0].shape[0]
    line, count = tl.arange(0, side)[:, None], tl.minimum(m.n - top, side)
    rows = m.entries + stored_rows(m, tl.minimum(top + line, m.n - 1)) * m.row_stride * len(m.zero)
    bits, is_singular = 1 << line, tl.zeros((1, x[0].shape[1]), tl.int1)
    for step in tl.range(count, loop_unroll_factor=1):
        k = tl.where(is_upper, count - 1 - step, step)
        known = picked(x, bits & (1 << k) != 0, 0)
        if not is_unit:
            pivot = like(load_entries(m, top + k, top + k), x)
            known, is_singular = divided(known, pivot), is_singular | (size_of(pivot) == 0)
        is_later = bits & tl.where(is_upper, (1 << k) - 1, -2 << k) != 0
        column = like(load_number(rows, (top + k) * m.column_stride, len(m.zero)), x)
        x = select(is_later, minus_product(x, column, known), select(line == k, known, x))
    return x, is_singular


@triton.jit
def load_strip(
    strip: tl.tensor, i: tl.tensor, n: tl.tensor, TILE: tl.constexpr, PARTS: tl.constexpr
) -> "Number":
    return load_number(strip, i * TILE + tl.arange(0, TILE)[None, :], PARTS, i < n)


@triton.jit
def store_strip(strip: tl.tensor, i: tl.tensor, n: tl.tensor, x: "Number") -> None:
    """Store rows of a strip, after every thread's earlier loads and before its later ones."""
    lanes: tl.constexpr = x[0].shape[1]
    tl.debug_barrier()
    store_number(strip, i * lanes + tl.arange(0, lanes)[None, :], x, i < n)
    tl.debug_barrier()


@triton.jit
def sweep(
    m: Matrix,
    strip: tl.tensor,
    is_upper: tl.tensor,
    is_unit: tl.tensor,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> tl.tensor:
    """Solve for a strip in place, a block at a time. Return which lanes divided by 0."""
    line, last = tl.arange(0, TILE), (m.n - 1) // TILE * TILE
    is_singular = tl.zeros((1, TILE), tl.int1)
    for solved in range(0, m.n, TILE):
        top = tl.where(is_upper, last - solved, solved)
        x = load_strip(strip, top + line[:, None], m.n, TILE, PARTS)
        for earlier in range(0, solved, TILE):
            k = tl.where(is_upper, last - earlier, earlier) + line
            block = like(load_entries(m, top + line[:, None], k[None, :]), x)
            x = minus(x, dot(block, load_strip(strip, k[:, None], m.n, TILE, PARTS), "ieee"))
        x, has_zero = solve_block(m, x, top, is_upper, is_unit)
        store_strip(strip, top + line[:, None], m.n, x)
        is_singular |= has_zero
    return is_singular
