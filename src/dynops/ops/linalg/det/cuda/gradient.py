"""The gradient of a log-determinant, `scale * inverse(a)^H`, by Gauss-Jordan steps in place.

No rows are exchanged. If row p(k) is the pivot of step k, then at the end its entry j is entry
(k, p(j)) of the inverse. A thread holds one row: of a small matrix, or of a large one's panel.
"""

import triton
import triton.language as tl

from dynops.ops.linalg.det.cuda.blocked import row_at
from dynops.ops.linalg.det.cuda.resident import group_maximum
from dynops.ops.linalg.lu.cuda.pivoting import minus_product, pivot_key, row_of, size_of
from dynops.runtime.cuda.tuples import (
    Number,
    Numbers,
    conjugate,
    constant,
    dot,
    load_number,
    quotient,
    select,
    shuffle,
    squared_norm,
    stack,
    stack_numbers,
    store_number,
    times,
    unstack_numbers,
    unvectorised,
    widened,
)

UNUSED = tl.constexpr(-1)  # the step of a row that has not been a pivot
SIZES = ("source", "matrix_stride", "row_stride", "column_stride", "n")
RESULT_SIZES = ("scales", "out", "scale_stride")


@triton.jit
def _reciprocal(pivot: "Number") -> "Number":
    """Return 1 / pivot for a pivot of any size, since the gradient has no fallback."""
    if len(pivot) == 1:
        inverse = (quotient(constant(1, pivot[0]), pivot[0]),)
    else:
        size = size_of(pivot)
        unit = [quotient(part, size) for part in conjugate(pivot)]
        inverse = [quotient(quotient(part, squared_norm(unit)), size) for part in unit]
    return inverse


@triton.jit
def _step(row: "Numbers", top: "Numbers", is_pivot: tl.tensor) -> "Numbers":
    """Do one Gauss-Jordan step on a row, given the pivot's row `top`.

    The first column is dropped and the inverse's next one comes last, so that the loop stays
    rolled.
    """
    inverse, zeros = _reciprocal(top[0]), [tl.zeros_like(part) for part in top[0]]
    # The pivot's row starts from zeros, so that one product serves to scale it and to clear others.
    ratio = select(is_pivot, [-part for part in inverse], times(row[0], inverse))
    rest = ()
    for column in tl.static_range(1, len(row)):
        entry = select(is_pivot, zeros, row[column])
        rest += (unvectorised(minus_product(entry, ratio, top[column])),)
    return rest + ([-part for part in ratio],)  # noqa: RUF005, as Triton cannot unpack


@triton.jit
def _scaled(entries: "Number", scale: "Number") -> "Number":
    """Multiply the entries' conjugates by the scale. A zero scale gives zeros, even from NaNs."""
    return [tl.where(size_of(scale) == 0, 0, part) for part in times(conjugate(entries), scale)]


@triton.jit(do_not_specialize=(*SIZES, *RESULT_SIZES, "count"))
def invert_resident(
    source: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    scale_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    SIDE: tl.constexpr,
    MATRICES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Compute the gradients of matrices with any n up to `SIDE`, with `SIDE` threads to each."""
    thread, column = tl.arange(0, MATRICES * SIDE), tl.arange(0, SIDE)[None, :]
    lane, matrix = thread % SIDE, tl.program_id(0).to(tl.int64) * MATRICES + thread // SIDE
    is_row = (lane < n) & (matrix < count)
    index = (matrix * matrix_stride + lane * row_stride)[:, None] + column * column_stride
    block = widened(load_number(source, index, PARTS, is_row[:, None] & (column < n)))
    row = unstack_numbers([tl.trans(loaded) for loaded in block], SIDE)

    own_step, pivots = tl.full(thread.shape, UNUSED, tl.int32), ()
    for _ in tl.static_range(SIDE):
        pivots += (own_step,)
    for k in tl.range(n, loop_unroll_factor=1):
        key = tl.where((lane < n) & (own_step == UNUSED), pivot_key(row[0], lane, SIDE), -1)
        chosen = row_of(group_maximum(key, SIDE), SIDE)
        top = [shuffle(part, chosen[None, :], SIDE) for part in stack_numbers(row)]
        row = _step(row, unstack_numbers(top, SIDE), lane == chosen)
        own_step, later = tl.where(lane == chosen, k, own_step), ()
        for j in tl.static_range(1, SIDE):
            later += (pivots[j],)
        pivots = later + (chosen,)  # noqa: RUF005

    scale = load_number(scales, (matrix * scale_stride)[None, :], PARTS, is_row[None, :])
    targets = stack(pivots)
    places = (matrix * n * n + own_step)[None, :] + targets * n
    store_number(
        out, places, _scaled(stack_numbers(row), scale), is_row[None, :] & (targets != UNUSED)
    )


@triton.jit(do_not_specialize=(*SIZES, "done"))
def invert_panel(
    source: tl.tensor,
    target: tl.tensor,
    steps: tl.tensor,
    pivots: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    pitch: tl.int64,
    n: tl.int32,
    done: tl.int32,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Do the steps of one panel, whose columns start at `done`. A program takes one matrix.

    `pivots` gets each step's row, and `steps` each row's step.
    """
    matrix, own = tl.program_id(0).to(tl.int64), tl.arange(0, ROWS)
    column, width = tl.arange(0, WIDTH)[None, :], tl.minimum(n - done, WIDTH)
    index = matrix * matrix_stride + own[:, None] * row_stride + (done + column) * column_stride
    block = widened(load_number(source, index, PARTS, (own < n)[:, None] & (column < width)))
    row = unstack_numbers([tl.trans(loaded) for loaded in block], WIDTH)
    own_step = tl.load(steps + matrix * n + own, own < tl.where(done > 0, n, 0), UNUSED)
    for k in range(done, done + width):
        key = tl.where((own < n) & (own_step == UNUSED), pivot_key(row[0], own, ROWS), -1)
        chosen = row_of(tl.max(key), ROWS)
        tl.store(pivots + matrix * n + k, chosen)
        top = unstack_numbers([row_at(part, own == chosen) for part in stack_numbers(row)], WIDTH)
        row, own_step = _step(row, top, own == chosen), tl.where(own == chosen, k, own_step)
    tl.store(steps + matrix * n + own, own_step, own < n)
    place = column - (WIDTH - width)  # a short panel has not come all the way round
    places = (matrix * n + own[:, None]) * pitch + done + place
    panel = [tl.trans(part) for part in stack_numbers(row)]
    store_number(target, places, panel, (own < n)[:, None] & (place >= 0))


@triton.jit
def _own_tile(n: tl.tensor, TILE: tl.constexpr) -> "tuple[tl.tensor, tl.tensor, tl.tensor]":
    """Return the matrix, the rows and the columns of this program's tile."""
    tiles, tile = tl.cdiv(n, TILE), tl.program_id(0)
    row = tile // tiles % tiles * TILE + tl.arange(0, TILE)[:, None]
    column = tile % tiles * TILE + tl.arange(0, TILE)[None, :]
    return (tile // (tiles * tiles)).to(tl.int64), row, column


@triton.jit(do_not_specialize=(*SIZES, "done", "width"))
def apply_panel(
    source: tl.tensor,
    target: tl.tensor,
    steps: tl.tensor,
    pivots: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    pitch: tl.int64,
    n: tl.int32,
    done: tl.int32,
    width: tl.int32,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Apply a panel's steps to a tile of the other columns, as one matrix product.

    The panel's entries are the weights with which its pivot rows are added to each row.
    """
    matrix, row, column = _own_tile(n, TILE)
    k, end = done + tl.arange(0, DEPTH)[:, None], tl.minimum(done + width, n)
    is_other = (column < n) & ((column < done) | (column >= end))
    is_kept = (row < n) & (tl.load(steps + matrix * n + row, row < n, UNUSED) < done)
    start = matrix * matrix_stride + column * column_stride
    old = widened(load_number(source, start + row * row_stride, PARTS, is_kept & is_other))
    chosen = tl.load(pivots + matrix * n + k, k < end, 0)
    top = widened(load_number(source, start + chosen * row_stride, PARTS, (k < end) & is_other))
    lines = (matrix * n + row) * pitch
    weights = load_number(target, lines + tl.trans(k), PARTS, (row < n) & (tl.trans(k) < end))
    change = dot(weights, top, PRECISION)
    new = (old[0] + change[0], old[1] + change[1]) if PARTS == 2 else (old[0] + change[0],)
    store_number(target, lines + column, new, (row < n) & is_other)


@triton.jit(do_not_specialize=(*RESULT_SIZES, "n", "first"))
def store_inverse(
    source: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    pivots: tl.tensor,
    scale_stride: tl.int64,
    pitch: tl.int64,
    first: tl.int64,
    n: tl.int32,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Write a tile of the result: the inverse in its true order, scaled, as its adjoint."""
    matrix, k, j = _own_tile(n, TILE)
    read = tl.load(pivots + matrix * n + k, k < n, 0)
    written = tl.load(pivots + matrix * n + j, j < n, 0)
    entries = load_number(source, (matrix * n + read) * pitch + j, PARTS, (k < n) & (j < n))
    scale = load_number(scales, (first + matrix) * scale_stride + 0 * j, PARTS)
    places = tl.trans(((first + matrix) * n + written) * n + k)
    transposed = [tl.trans(part) for part in _scaled(entries, scale)]
    store_number(out, places, transposed, tl.trans((k < n) & (j < n)))
