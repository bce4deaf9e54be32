"""LU with partial pivoting and substitution, for matrices that stay in registers.

A tensor is indexed by matrix, row and column. No rows are exchanged: each has the number of the
step in which it gave the pivot. A row or a column is picked out by a masked sum, so every step is
the same code and the loops stay rolled.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.resident import COLUMN, ROW, offsets, own_items, picked
from dynops.ops.linalg.lu.cuda.pivoting import divided, minus_product, pivot_key, row_of, size_of
from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import Number, converted, load_number, select, store_number


@triton.jit
def _factor(a: "Number", n: tl.tensor, SIDE: tl.constexpr) -> "tuple[Number, tl.tensor]":
    """Return the factors, and the step in which each row gave the pivot.

    The multipliers take the place of what they clear. Rows that only pad keep the step `SIDE`.
    """
    row, column = tl.arange(0, SIDE)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    step = tl.full((a[0].shape[0], SIDE, 1), SIDE, tl.int32)
    for k in tl.range(n, loop_unroll_factor=1):
        own = picked(a, column == k, COLUMN)
        key = tl.where((step == SIDE) & (row < n), pivot_key(own, row, SIDE), -1)
        is_pivot = row == row_of(tl.max(key, ROW, keep_dims=True), SIDE)
        step = tl.where(is_pivot, k, step)
        ratio = divided(own, picked(own, is_pivot, ROW))
        new = select(column == k, ratio, minus_product(a, ratio, picked(a, is_pivot, ROW)))
        a = select((step == SIDE) & (column >= k) & (size_of(own) != 0), new, a)
    return a, step


@triton.jit(do_not_specialize=("a", "b", "out", "failed", "n", "is_unit"))
def solve_resident(
    a: tl.tensor,
    b: "tl.tensor | None",
    out: tl.tensor,
    failed: tl.tensor,
    n: tl.int32,
    is_unit: tl.int32,
    shape: "tuple[tl.tensor, ...]",
    a_strides: "tuple[tl.tensor, ...]",
    b_strides: "tuple[tl.tensor, ...]",
    out_strides: "tuple[tl.tensor, ...]",
    failed_strides: "tuple[tl.tensor, ...]",
    SIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    MATRICES: tl.constexpr,
    A_PARTS: tl.constexpr,
    B_PARTS: tl.constexpr,
    IS_UPPER: tl.constexpr,
) -> None:
    """Factor `MATRICES` matrices in each program, and solve for some of their columns.

    `shape` has the lengths of two batch axes, the number of columns, and how many of them one
    program takes. With no `b`, the results are inverses. With `IS_UPPER`, the matrices are their
    own factors.
    """
    parts: tl.constexpr = 2 if A_PARTS + B_PARTS > 2 else 1
    dtype: tl.constexpr = out.dtype.element_ty
    sizes = revealed(shape)
    shares = tl.cdiv(sizes[2], sizes[3])
    outer, inner, exists = own_items(tl.program_id(0) // shares, sizes, MATRICES)
    row, column = tl.arange(0, SIDE)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    is_row = exists & (row < n)
    places = offsets(a_strides, outer, inner, row, column)
    factors = converted(load_number(a, places, A_PARTS, is_row & (column < n)), dtype, parts)
    if IS_UPPER:
        step = tl.broadcast_to(row, (MATRICES, SIDE, 1))
    else:
        factors, step = _factor(factors, n, SIDE)
    pivots = picked(factors, column == step, COLUMN)
    is_zero = is_row & (size_of(pivots) == 0) & (is_unit == 0)
    is_singular = tl.max(is_zero.to(tl.int8), ROW, keep_dims=True)
    tl.store(failed + offsets(failed_strides, outer, inner, 0, 0), is_singular, exists)

    first = tl.program_id(0) % shares * sizes[3]
    for start in range(first, tl.minimum(first + sizes[3], sizes[2]), WIDTH):
        own = start + tl.arange(0, WIDTH)[None, None, :]
        is_entry = is_row & (own < sizes[2])
        if b is None:
            found = converted((is_entry & (row == own),), dtype, parts)
        else:
            given = load_number(b, offsets(b_strides, outer, inner, row, own), B_PARTS, is_entry)
            found = converted(given, dtype, parts)
        if not IS_UPPER:
            for k in tl.range(n, loop_unroll_factor=1):
                known, lower = picked(found, step == k, ROW), picked(factors, column == k, COLUMN)
                found = select(step > k, minus_product(found, lower, known), found)
        for k in tl.range(n - 1, -1, -1, loop_unroll_factor=1):
            known, upper = picked(found, step == k, ROW), picked(factors, column == k, COLUMN)
            known = select(is_unit != 0, known, divided(known, picked(pivots, step == k, ROW)))
            found = select(
                step < k, minus_product(found, upper, known), select(step == k, known, found)
            )
        found = [tl.where(is_singular != 0, float("nan"), part) for part in found]
        store_number(out, offsets(out_strides, outer, inner, step, own), found, is_entry)
