"""Blocked LU through the workspace: a panel in registers, then one product for the rest.

A determinant needs neither L nor U. So the panel is reduced by Gauss-Jordan steps to the weights
with which its pivot rows cancel it, and the next matrix is the Schur complement: the other rows
less those weights times the pivot rows. There is no triangular solve, and no row is moved in place.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.det.cuda.determinant import (
    NO_KEY,
    PivotProduct,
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
    dot,
    load_number,
    stack_numbers,
    store_number,
    unstack_numbers,
    unvectorised,
    widened,
)

# What a matrix carries from one panel to the next, in float64. The phase takes two places.
PHASE, MANTISSA, EXPONENT, EXCHANGES, LEAST, GREATEST, LARGEST, STATE_SIZE = map(
    tl.constexpr, (0, 2, 3, 4, 5, 6, 7, 8)
)
SIZES = ("source", "matrix_stride", "row_stride", "column_stride", "size", "n")


@triton.jit
def row_at(rows: tl.tensor, is_chosen: tl.tensor) -> tl.tensor:
    """Give every thread the row that the chosen thread holds. Integer sums do that fastest."""
    bits = rows.to(tl.int64 if rows.dtype == tl.float64 else tl.int32, bitcast=True)
    chosen = tl.sum(tl.where(is_chosen[None, :], bits, 0), 1, keep_dims=True)
    return tl.broadcast_to(chosen.to(rows.dtype, bitcast=True), rows.shape)


@triton.jit
def _resume(state: tl.tensor, zeros: tl.tensor, PARTS: tl.constexpr) -> PivotProduct:
    """Load the pivots' product that the previous panel left in the state."""
    phase = (tl.load(state + PHASE).to(zeros.dtype) + zeros,)
    if PARTS == 2:
        phase += (tl.load(state + PHASE + 1).to(zeros.dtype) + zeros,)
    exponent = tl.load(state + EXPONENT).to(tl.int32) + zeros.to(tl.int32)
    return PivotProduct(phase, tl.load(state + MANTISSA) + zeros, exponent)


@triton.jit(do_not_specialize=(*SIZES, "signs", "logs", "first"))
def factor_panel(
    source: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    states: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    fallback_flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    first: tl.int64,
    size: tl.int32,
    n: tl.int32,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Reduce the first columns of a `size` x `size` matrix, which began as n x n.

    A program takes one matrix, and each row of the panel stays with one thread. `order` gets the
    pivots' rows and then the others. The last panel writes the results.
    """
    matrix, row = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS)
    state, order = states + matrix * STATE_SIZE, order + matrix * n
    column, is_free = tl.arange(0, WIDTH)[None, :], row < size
    index = matrix * matrix_stride + row[:, None] * row_stride + column * column_stride
    block = widened(load_number(source, index, PARTS, is_free[:, None] & (column < size)))
    panel = unstack_numbers([tl.trans(loaded) for loaded in block], WIDTH)

    zeros, passed = tl.zeros_like(panel[0][0]), tl.zeros_like(row)
    if size == n:
        det = empty_product(zeros, PARTS)
        exchanges, least, greatest = 0, tl.full((), NO_KEY, tl.int32), 0
        sizes = size_of(panel[0])
        for c in tl.static_range(1, WIDTH):
            sizes = tl.maximum(sizes, size_of(panel[c]))
        largest = tl.max(sizes)
    else:
        det = _resume(state, zeros, PARTS)
        exchanges = tl.load(state + EXCHANGES).to(tl.int32)
        least = tl.load(state + LEAST).to(tl.int32)
        greatest = tl.load(state + GREATEST).to(tl.int32)
        largest = tl.load(state + LARGEST).to(zeros.dtype)
    for k in range(tl.minimum(size, WIDTH)):
        key = tl.max(tl.where(is_free, pivot_key(panel[0], row, ROWS), -1))
        chosen = row_of(key, ROWS)
        tl.store(order + k, chosen)
        top = unstack_numbers([row_at(part, row == chosen) for part in stack_numbers(panel)], WIDTH)
        ratio, rotated = multiplier(panel[0], top[0], reciprocal(top[0])), ()
        for c in tl.static_range(1, WIDTH):
            rotated += (unvectorised(minus_product(panel[c], ratio, top[c])),)
        panel = rotated + (ratio,)  # noqa: RUF005, the next column comes first, so the loop stays rolled
        is_free &= row != chosen
        passed += (is_free & (row < chosen)).to(tl.int32)
        det = times_pivot(det, top[0])
        least, greatest = tl.minimum(least, key), tl.maximum(greatest, key)

    exchanges, is_first = (exchanges + tl.sum(passed)) % 2, row == 0
    if size > WIDTH:
        place = tl.cumsum(is_free.to(tl.int32), 0) - 1
        tl.store(order + WIDTH + place, row, is_free)
        places = (matrix * WIDTH + tl.trans(column)) * n + place[None, :]
        store_number(weights, places, stack_numbers(panel), is_free[None, :])
        fields = state + 0 * row
        for i in tl.static_range(PARTS):
            tl.store(fields + PHASE + i, det.phase[i], is_first)
        tl.store(fields + MANTISSA, det.mantissa, is_first)
        tl.store(fields + EXPONENT, det.exponent, is_first)
        tl.store(state + EXCHANGES, exchanges)
        tl.store(state + LEAST, least)
        tl.store(state + GREATEST, greatest)
        tl.store(state + LARGEST, largest)
    else:
        sign, log, modulus = outcome_of(det, exchanges)
        store_results(signs, logs, first + matrix + 0 * row, sign, log, modulus, is_first)
        tl.store(fallback_flags + first + matrix, needs_fallback(least, greatest, largest, n))


@triton.jit(do_not_specialize=(*SIZES, "width"))
def schur_complement(
    source: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    states: tl.tensor,
    target: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    pitch: tl.int64,
    size: tl.int32,
    n: tl.int32,
    width: tl.int32,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Compute what is left of a matrix after a panel of `width` columns, a tile in each program."""
    left = size - width
    tiles = tl.cdiv(left, TILE)
    matrix, tile = (tl.program_id(0) // (tiles * tiles)).to(tl.int64), tl.program_id(0)
    row = tile // tiles % tiles * TILE + tl.arange(0, TILE)[:, None]
    column, k = tile % tiles * TILE + tl.arange(0, TILE)[None, :], tl.arange(0, DEPTH)[:, None]
    start = matrix * matrix_stride + (width + column) * column_stride
    is_entry, is_top = (row < left) & (column < left), (k < width) & (column < left)

    pivots = tl.load(order + matrix * n + k, k < width, 0)
    top = widened(load_number(source, start + pivots * row_stride, PARTS, is_top))
    index = (matrix * width + k) * n + tl.trans(row)
    ratios = load_number(weights, index, PARTS, (k < width) & (tl.trans(row) < left))
    change = dot([tl.trans(part) for part in ratios], top, PRECISION)
    own = tl.load(order + matrix * n + width + row, row < left, 0)
    old = widened(load_number(source, start + own * row_stride, PARTS, is_entry))
    new = (old[0] - change[0], old[1] - change[1]) if PARTS == 2 else (old[0] - change[0],)
    store_number(target, (matrix * n + row) * pitch + column, new, is_entry)
    if size == n:  # growth is measured against the largest entry, and positive floats sort as bits
        largest = tl.maximum(tl.max(size_of(old)), tl.max(size_of(top))).to(tl.float64)
        field = (states + matrix * STATE_SIZE + LARGEST).to(tl.pointer_type(tl.int64))
        tl.atomic_max(field, largest.to(tl.int64, bitcast=True), sem="relaxed")
