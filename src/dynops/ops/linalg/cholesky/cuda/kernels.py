"""Cholesky factors: of small matrices in registers, and of large ones in the workspace.

A small matrix is a tensor indexed by matrix, row and column. Both its triangles are kept up to
date, so that a step can pick its row as well as its column by a masked sum, with no transpose.

A large one goes through the blocked LU's copy and updates, with a panel of its own that needs no
pivots. Each finished column is mirrored into its row, where the LU has U.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import (
    BATCH,
    Matrix,
    like,
    load_entries,
    picked,
    store_entries,
    zero_of,
)
from dynops.ops.linalg.lu.cuda.blocked import in_workspace, reduced
from dynops.ops.linalg.lu.cuda.pivoting import divided, minus_product
from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import Number, conjugate, select, store_number

ROW, COLUMN = tl.constexpr(1), tl.constexpr(2)  # the axes of small matrices


@triton.jit
def _root(diagonal: "Number") -> "Number":
    """The real root of a positive real part, and else NaN, which then reaches every later root."""
    square = tl.where(diagonal[0] > 0, diagonal[0], float("nan"))
    return (tl.sqrt(square) if square.dtype == tl.float64 else tl.sqrt_rn(square),)


@triton.jit
def _store_factor(
    out: tl.tensor,
    out_strides: "tuple[tl.tensor, ...]",
    matrix: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    entries: "Number",
    has_failed: tl.tensor,
    mask: tl.tensor,
) -> None:
    """Store entries of the result: zeros above the diagonal, or NaNs if the matrix has failed."""
    strides = revealed(out_strides)
    entries = [tl.where(has_failed, float("nan"), tl.where(i < j, 0, part)) for part in entries]
    store_number(out, matrix * strides[0] + i * strides[1] + j * strides[2], entries, mask)


@triton.jit(do_not_specialize=(*BATCH, "out"))
def cholesky_resident(
    a: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    out_strides: "tuple[tl.tensor, ...]",
    SIDE: tl.constexpr,
    MATRICES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Factor `MATRICES` matrices in each program, with any n up to `SIDE`."""
    matrix = (tl.program_id(0).to(tl.int64) * MATRICES + tl.arange(0, MATRICES))[:, None, None]
    i, j = tl.arange(0, SIDE)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    entries = a + tl.minimum(matrix, count - 1) * matrix_stride * PARTS
    given = Matrix(entries, row_stride, column_stride, n, None, zero_of(out, PARTS))
    w = load_entries(given, tl.maximum(i, j), tl.minimum(i, j))
    w, has_failed = select(i < j, conjugate(w), w), matrix < 0
    for k in tl.range(n, loop_unroll_factor=1):
        left, top = picked(w, j == k, COLUMN), picked(w, i == k, ROW)
        root = _root(picked(left, i == k, ROW))
        left, has_failed = select(i == k, like(root, w), divided(left, root)), root[0] != root[0]
        new = select(j == k, left, minus_product(w, left, divided(top, root)))
        w = select((i >= k) & (j >= k), new, w)
    is_entry = (matrix < count) & (i < n) & (j < n)
    _store_factor(out, out_strides, matrix, i, j, w, has_failed, is_entry)
    tl.store(flags + matrix, has_failed, matrix < count)


@triton.jit(do_not_specialize=("n", "start"))
def cholesky_panel(
    factors: tl.tensor,
    orders: tl.tensor,
    n: tl.int32,
    start: tl.int32,
    WIDTH: tl.constexpr,
    LINE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Finish the columns of the panel that begins at `start`. A program takes one matrix."""
    m = in_workspace(factors, orders, tl.program_id(0), n, PARTS)
    for k in range(start, tl.minimum(start + WIDTH, n)):
        root = _root(reduced(m, k, k, k, WIDTH, 1))
        store_entries(m, k, k, like(root, m.zero))
        for top in range(k + 1, n, LINE):
            i = top + tl.arange(0, LINE)[:, None]
            column = divided(reduced(m, i, k, k, WIDTH, 1), root)
            store_entries(m, i, k, column)
            store_entries(m, k, i, conjugate(column))
        tl.debug_barrier()


@triton.jit(do_not_specialize=("out", "flags", "first", "n"))
def store_factors(
    factors: tl.tensor,
    orders: tl.tensor,
    out: tl.tensor,
    flags: tl.tensor,
    first: tl.int64,
    n: tl.int32,
    out_strides: "tuple[tl.tensor, ...]",
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Copy factors from the workspace to the result, `TILE` rows in each program."""
    matrix, top = tl.program_id(0) // tl.cdiv(n, TILE), tl.program_id(0) % tl.cdiv(n, TILE) * TILE
    m, i = in_workspace(factors, orders, matrix, n, PARTS), top + tl.arange(0, TILE)[:, None]
    last_root = load_entries(m, n - 1, n - 1)[0]
    has_failed = last_root != last_root
    for left in range(0, n, TILE):
        j = left + tl.arange(0, TILE)[None, :]
        entries, is_entry = load_entries(m, i, j), (i < n) & (j < n)
        _store_factor(out, out_strides, first + matrix, i, j, entries, has_failed, is_entry)
    tl.store(flags + matrix + i, has_failed, i == 0)
