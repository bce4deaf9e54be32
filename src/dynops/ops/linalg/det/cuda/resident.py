"""LU with partial pivoting of small matrices that stay in registers.

`GROUP` neighbouring threads share a matrix, and each holds some whole rows. No rows are exchanged:
a pivot's row is sent to the others by shuffles, and then eliminates itself.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.det.cuda.determinant import (
    NO_KEY,
    empty_product,
    multiplier,
    needs_fallback,
    outcome_of,
    reciprocal,
    store_results,
    times_pivot,
)
from dynops.ops.linalg.lu.cuda.pivoting import minus_product, pivot_key, row_of, size_of
from dynops.runtime.cuda.tuples import (
    Number,
    Numbers,
    load_number,
    padded,
    select,
    shuffle,
    stack_numbers,
    unstack_numbers,
    unvectorised,
    widened,
)

SIZES = ("a", "matrix_stride", "row_stride", "column_stride", "count", "n")


@triton.jit
def group_maximum(value: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Give each thread the greatest value among the `GROUP` threads that share its matrix."""
    if GROUP > 1:
        groups = tl.reshape(value, (value.shape[0] // GROUP, GROUP))
        greatest = tl.broadcast_to(tl.max(groups, 1, keep_dims=True), groups.shape)
        value = tl.reshape(greatest, value.shape)
    return value


@triton.jit
def _eliminate(
    rows: "tuple[Numbers, ...]", lane: tl.tensor, GROUP: tl.constexpr, ROWS: tl.constexpr
) -> "tuple[tuple[Numbers, ...], Number, tl.tensor]":
    """Do one step of the elimination. Return the new rows, the pivot, and its key.

    Columns move one place to the left, so every step is the same code and the loop stays rolled.
    """
    width: tl.constexpr = len(rows[0])
    key = pivot_key(rows[0][0], lane, ROWS)
    for r in tl.static_range(1, len(rows)):
        key = tl.maximum(key, pivot_key(rows[r][0], lane + r * GROUP, ROWS))
    key = group_maximum(key, GROUP)
    chosen = row_of(key, ROWS)

    top = ()
    for column in tl.static_range(width):
        offered = rows[0][column]
        for r in tl.static_range(1, len(rows)):
            offered = select(chosen >= r * GROUP, rows[r][column], offered)
        top += (offered,)
    if GROUP > 1:
        source = (chosen % GROUP)[None, :]
        top = unstack_numbers([shuffle(part, source, GROUP) for part in stack_numbers(top)], width)

    inverse, rest = reciprocal(top[0]), ()
    for r in tl.static_range(len(rows)):
        ratio, row = multiplier(rows[r][0], top[0], inverse), ()
        for column in tl.static_range(1, width):
            row += (unvectorised(minus_product(rows[r][column], ratio, top[column])),)
        rest += (row + (ratio,),)  # noqa: RUF005, as Triton cannot unpack
    return rest, top[0], key


@triton.jit
def _first_columns(row: "Numbers", COUNT: tl.constexpr) -> "Numbers":
    kept = ()
    for column in tl.static_range(COUNT):
        kept += (row[column],)
    return kept


@triton.jit
def _parity(bits: tl.tensor) -> tl.tensor:
    """Return 1 if an odd number of bits is set, and else 0."""
    for step in tl.static_range(6 if bits.dtype == tl.uint64 else 5):
        bits ^= bits >> (1 << step)
    return bits & 1


@triton.jit(do_not_specialize=(*SIZES, "signs", "logs"))
def logdet_resident(
    a: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    fallback_flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    SIDE: tl.constexpr,
    STEP: tl.constexpr,
    GROUP: tl.constexpr,
    MATRICES: tl.constexpr,
    PARTS: tl.constexpr,
    IS_VAST: tl.constexpr,
) -> None:
    """Compute the determinants of `MATRICES` matrices in each program, for any n up to `SIDE`.

    `GROUP` divides `SIDE`. As columns are eliminated, the rows are narrowed by `STEP` at a time.
    With `IS_VAST`, offsets within a program's own matrices need 64 bits.
    """
    whole_side: tl.constexpr = padded(SIDE)
    first, thread = tl.program_id(0).to(tl.int64) * MATRICES, tl.arange(0, MATRICES * GROUP)
    lane, matrix = thread % GROUP, first + thread // GROUP

    # Neighbouring threads read along a row. Unstacking then gives each its own rows.
    offset: tl.constexpr = tl.int64 if IS_VAST else tl.int32
    item = tl.minimum(thread // GROUP, tl.minimum(count - first, MATRICES).to(tl.int32) - 1)
    rows, column = (), tl.arange(0, whole_side)[None, :]
    for r in tl.static_range(SIDE // GROUP):
        own = lane + r * GROUP
        start = item * matrix_stride.to(offset) + own * row_stride.to(offset)
        is_entry = (own < n)[:, None] & (column < n)
        index = start[:, None] + column * column_stride.to(offset)
        block = widened(load_number(a + first * matrix_stride * PARTS, index, PARTS, is_entry))
        row = unstack_numbers([tl.trans(part) for part in block], SIDE)
        if r == 0:
            largest = size_of(row[0])
        for c in tl.static_range(SIDE):
            largest = tl.maximum(largest, size_of(row[c]))
        rows += (row,)
    # Reduce now, or the compiler would keep every original entry to do so after the loops.
    largest = group_maximum(largest, GROUP)

    # Each pivot passes over the unused rows above it. Only the parity of their number counts.
    one = tl.full(thread.shape, 1, tl.uint64 if SIDE > 32 else tl.uint32)
    used, passed = one - 1, one - 1
    least, greatest = tl.full(thread.shape, NO_KEY, tl.int32), tl.zeros_like(thread)
    det = empty_product(tl.zeros_like(largest), PARTS)
    for width in tl.static_range(SIDE, 0, -STEP):
        rows = [_first_columns(wider, width) for wider in rows]
        for _ in tl.range(width - STEP, tl.minimum(n, width), loop_unroll_factor=1):
            rows, pivot, key = _eliminate(rows, lane, GROUP, whole_side)
            bit = one << row_of(key, whole_side).to(one.dtype)
            used |= bit
            passed ^= ~used & (bit - 1)
            det = times_pivot(det, pivot)
            least, greatest = tl.minimum(least, key), tl.maximum(greatest, key)

    sign, log, modulus = outcome_of(det, _parity(passed))
    is_stored = (lane == 0) & (matrix < count)
    store_results(signs, logs, matrix, sign, log, modulus, is_stored)
    is_flagged = needs_fallback(least, greatest, largest, n)
    tl.store(fallback_flags + matrix, is_flagged, is_stored)
