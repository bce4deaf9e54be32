"""Copying a matrix into the workspace, and what is learnt about its rows on the way.

A matrix's survey is a table of 2 n integers: the `size_bits` of each row's largest entry, and then
each row's hash. Hashes find equal rows, which the blocked LU's rounding would not cancel exactly.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import Matrix, like, load_entries, store_entries
from dynops.ops.linalg.lu import thresholds
from dynops.ops.linalg.lu.cuda.pivoting import size_bits, size_of
from dynops.runtime.cuda.tuples import Number, minus

HASH_FACTOR = tl.constexpr(thresholds.HASH_FACTOR)


@triton.jit
def _hashed(entries: "Number", j: tl.tensor) -> tl.tensor:
    """Mix entries with their columns. Adding 0 turns a -0 into 0."""
    mixed = (j + 1).to(tl.int64) * HASH_FACTOR
    for part in tl.static_range(len(entries)):
        mixed = mixed + (entries[part].to(tl.float64) + 0).to(tl.int64, bitcast=True)
        mixed = (mixed ^ mixed >> 32) * HASH_FACTOR
        mixed ^= mixed >> 29
    return mixed


@triton.jit
def copy_rows(a: Matrix, m: Matrix, survey: tl.tensor, top: tl.tensor, TILE: tl.constexpr) -> None:
    """Copy and survey `TILE` rows, from `top` on, and start their order."""
    i, line = top + tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    tl.store(m.order + i, i, i < m.n)
    tl.store(m.order + m.n, 0, top == 0)
    tl.debug_barrier()
    sizes, hashes = tl.zeros((TILE, TILE), tl.int64), tl.zeros((TILE, TILE), tl.int64)
    for left in range(0, m.n, TILE):
        entries = like(load_entries(a, i, left + line), m.zero)
        store_entries(m, i, left + line, entries)
        sizes = tl.maximum(sizes, size_bits(entries))
        hashes += _hashed(entries, left + line)
    tl.store(survey + i, tl.max(sizes, 1, keep_dims=True), i < m.n)
    tl.store(survey + m.n + i, tl.sum(hashes, 1, keep_dims=True), i < m.n)


@triton.jit
def largest_entry(survey: tl.tensor, n: tl.tensor, LINE: tl.constexpr) -> tl.tensor:
    """The size of a matrix's largest entry, as a float64. It is NaN if any entry is."""
    sizes = tl.zeros((LINE,), tl.int64)
    for top in range(0, n, LINE):
        i = top + tl.arange(0, LINE)
        sizes = tl.maximum(sizes, tl.load(survey + i, i < n, 0))
    return tl.max(sizes).to(tl.float64, bitcast=True)


@triton.jit
def has_equal_rows(a: Matrix, survey: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Whether two rows are equal and finite. Each is compared with the first that has its hash."""
    hashes, line, found = survey + a.n, tl.arange(0, TILE)[None, :], 0
    for top in range(0, a.n, TILE):
        i = top + tl.arange(0, TILE)[:, None]
        own, twins = tl.load(hashes + i, i < a.n, 0), tl.broadcast_to(i, (TILE, TILE))
        for left in range(0, top + TILE, TILE):
            is_alike = own == tl.load(hashes + left + line, left + line < a.n, 0)
            twins = tl.minimum(twins, tl.where(is_alike, left + line, i))
        twin = tl.min(twins, 1, keep_dims=True)
        is_equal = ((twin < i) & (i < a.n)).to(tl.int32)
        for left in range(0, a.n * tl.max(is_equal), TILE):
            change = minus(load_entries(a, i, left + line), load_entries(a, twin, left + line))
            is_equal &= tl.min((size_of(change) == 0).to(tl.int32), 1, keep_dims=True)
        found |= tl.max(is_equal)
    return found != 0
