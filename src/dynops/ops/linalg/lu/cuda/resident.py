"""The resident LU: partial pivoting on small matrices that stay in registers.

`GROUP` neighbouring threads share a matrix, and each holds some whole rows. No rows are exchanged:
a pivot's row is sent to the others by shuffles. If only the determinant is wanted, that row then
eliminates itself. Otherwise it is left as it is, and each column is stored once it is finished.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import BATCH, like, zero_of
from dynops.ops.linalg.lu.cuda.pivot_product import PivotProduct, empty_product, times_pivot
from dynops.ops.linalg.lu.cuda.pivoting import (
    leading_bits,
    minus_product,
    needs_fallback,
    pivot_key,
    row_of,
    size_of,
)
from dynops.runtime.cuda.tuples import (
    Number,
    Numbers,
    conjugate,
    constant,
    load_number,
    padded,
    quotient,
    scaled,
    select,
    shuffle,
    squared_norm,
    stack_numbers,
    store_number,
    times,
    unstack_numbers,
    unvectorised,
)

NO_KEY = tl.constexpr(0x7FFFFFFF)  # above every key, so that a minimum can start from it
PHASES = tl.constexpr(4)  # how often the rows are narrowed to the columns that are left


@triton.jit
def _group_maximum(value: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Give each thread the greatest value among the `GROUP` threads that share its matrix."""
    if GROUP > 1:
        groups = tl.reshape(value, (value.shape[0] // GROUP, GROUP))
        greatest = tl.broadcast_to(tl.max(groups, 1, keep_dims=True), groups.shape)
        value = tl.reshape(greatest, value.shape)
    return value


@triton.jit
def _reciprocal(pivot: "Number") -> "Number":
    """Return 1 / pivot, for a pivot whose square is in range."""
    one = constant(1, pivot[0])
    if len(pivot) == 1:
        inverse = (quotient(one, pivot[0]),)
    else:
        inverse = scaled(conjugate(pivot), quotient(one, squared_norm(pivot)))
    return inverse


@triton.jit
def _multiplier(entry: "Number", pivot: "Number", inverse: "Number") -> "Number":
    """Return entry / pivot, given the pivot's inverse.

    It is exactly 1 for the pivot's own row and for any copy of it, which thus become zeros.
    """
    ratio, is_same = times(entry, inverse), entry[0] == pivot[0]
    if len(entry) == 2:
        is_same &= entry[1] == pivot[1]
        ratio = tl.where(is_same, 1, ratio[0]), tl.where(is_same, 0, ratio[1])
    else:
        ratio = (tl.where(is_same, 1, ratio[0]),)
    return ratio


@triton.jit
def _eliminate(
    rows: "tuple[Numbers, ...]",
    lane: tl.tensor,
    used: "tl.tensor | None",
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
) -> "tuple[tuple[Numbers, ...], Number, tl.tensor]":
    """Do one step of the elimination. Return the new rows, the pivot, and its key.

    The finished column moves from the front to the end, so every step is the same code and the loop
    stays rolled. `used` has a bit for each row that is to be left as it is.
    """
    width: tl.constexpr = len(rows[0])
    for r in tl.static_range(len(rows)):
        own, entry = lane + r * GROUP, rows[r][0]
        bits = leading_bits(size_of(entry) if len(entry) == 2 else entry[0])
        candidate = pivot_key(bits, own, ROWS)
        if used is not None:
            candidate = tl.where(used >> own.to(used.dtype) & 1 == 0, candidate, -1)
        if r == 0:
            key = candidate
        key = tl.maximum(key, candidate)
    key = _group_maximum(key, GROUP)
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

    inverse, rest = _reciprocal(top[0]), ()
    for r in tl.static_range(len(rows)):
        ratio, row = _multiplier(rows[r][0], top[0], inverse), ()
        finished = ratio
        if used is not None:
            own = lane + r * GROUP
            is_left = (used >> own.to(used.dtype) & 1 != 0) | (own == chosen)
            finished = select(is_left, rows[r][0], ratio)
            ratio = [tl.where(is_left, 0, part) for part in ratio]
        for column in tl.static_range(1, width):
            row += (unvectorised(minus_product(rows[r][column], ratio, top[column])),)
        rest += (row + (finished,),)  # noqa: RUF005, as Triton cannot unpack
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


@triton.jit
def factor_in_registers(
    a: tl.tensor,
    factors: "tl.tensor | None",
    orders: "tl.tensor | None",
    flags: tl.tensor,
    strides: "tuple[tl.tensor, tl.tensor, tl.tensor]",
    count: tl.tensor,
    n: tl.tensor,
    zero: "Number",
    SIDE: tl.constexpr,
    GROUP: tl.constexpr,
    MATRICES: tl.constexpr,
    A_PARTS: tl.constexpr,
    IS_VAST: tl.constexpr,
) -> "tuple[PivotProduct, tl.tensor, tl.tensor, tl.tensor]":
    """Factor a program's `MATRICES` matrices, with any n up to `SIDE`, in the type of `zero`.

    Each thread gets its pivots' product, the parity of the row exchanges, its matrix's number, and
    whether it is the one to store a result. `factors` are stored column by column.

    `GROUP` divides `SIDE`. With `IS_VAST`, offsets within a program's own matrices need 64 bits.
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
        start = item * strides[0].to(offset) + own * strides[1].to(offset)
        is_entry = (own < n)[:, None] & (column < n)
        index = start[:, None] + column * strides[2].to(offset)
        block = like(load_number(a + first * strides[0] * A_PARTS, index, A_PARTS, is_entry), zero)
        row = unstack_numbers([tl.trans(part) for part in block], SIDE)
        if r == 0:
            largest = size_of(row[0])
        for c in tl.static_range(SIDE):
            largest = tl.maximum(largest, size_of(row[c]))
        rows += (row,)
    # Reduce now, or the compiler would keep every original entry to do so after the loops.
    largest = _group_maximum(largest, GROUP)

    # Each pivot passes over the unused rows above it. Only the parity of their number counts.
    one = tl.full(thread.shape, 1, tl.uint64 if SIDE > 32 else tl.uint32)
    used, passed, padding = one - 1, one - 1, ~((one << (n - 1).to(one.dtype)) * 2 - 1)
    least, greatest = tl.full(thread.shape, NO_KEY, tl.int32), tl.zeros_like(thread)
    det, k = empty_product(tl.zeros_like(largest), len(zero)), 0
    is_storer = (lane == 0) & (matrix < count)
    step: tl.constexpr = max(1, SIDE // PHASES)
    for width in tl.static_range(SIDE, 0, -step):
        rows = [_first_columns(wider, width) for wider in rows]
        for _ in tl.range(width - step, tl.minimum(n, width), loop_unroll_factor=1):
            if factors is None:
                rows, pivot, key = _eliminate(rows, lane, None, GROUP, whole_side)
            else:
                rows, pivot, key = _eliminate(rows, lane, used | padding, GROUP, whole_side)
                tl.store(orders + matrix * (n + 1) + k, row_of(key, whole_side), is_storer)
                for r in tl.static_range(len(rows)):
                    place, exists = (matrix * n + k) * n + lane + r * GROUP, lane + r * GROUP < n
                    store_number(factors, place, rows[r][width - 1], exists & (matrix < count))
                k += 1
            bit = one << row_of(key, whole_side).to(one.dtype)
            used |= bit
            passed ^= ~used & (bit - 1)
            det = times_pivot(det, pivot)
            least, greatest = tl.minimum(least, key), tl.maximum(greatest, key)
    tl.store(flags + matrix, needs_fallback(least, greatest, largest, n), is_storer)
    return det, _parity(passed), matrix, is_storer


@triton.jit(do_not_specialize=(*BATCH, "flags"))
def factor_resident(
    a: tl.tensor,
    factors: tl.tensor,
    orders: tl.tensor,
    flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    SIDE: tl.constexpr,
    GROUP: tl.constexpr,
    MATRICES: tl.constexpr,
    A_PARTS: tl.constexpr,
    PARTS: tl.constexpr,
    IS_VAST: tl.constexpr,
) -> None:
    """Store the factors of small matrices, and the order of their rows."""
    strides, zero = (matrix_stride, row_stride, column_stride), zero_of(factors, PARTS)
    factor_in_registers(
        a, factors, orders, flags, strides, count, n, zero, SIDE, GROUP, MATRICES, A_PARTS, IS_VAST
    )
