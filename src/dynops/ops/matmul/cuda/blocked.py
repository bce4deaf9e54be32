"""The matrix product on the matrix unit.

Every tile runs through all of K in order, into one accumulator, and K is never split among
programs. That is why a row has the same bits at any M.
"""

import triton
import triton.language as tl

BAND_TILES = tl.constexpr(8)  # rows of tiles that run together, so that they share `b` in L2


@triton.jit
def _place(tile: tl.tensor, down: tl.tensor, across: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """A tile's row and column, when tiles run down each band before they go across it."""
    top = tile // (BAND_TILES * across) * BAND_TILES
    height, within = tl.minimum(down - top, BAND_TILES), tile % (BAND_TILES * across)
    return top + within % height, within // height


@triton.jit
def _add_product(sums: tl.tensor, a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if a.dtype != b.dtype:
        a, b = a.to(sums.dtype), b.to(sums.dtype)
    return tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)


@triton.jit(do_not_specialize=("m",))
def matmul_blocked(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.int32,
    n: tl.tensor,
    k: tl.tensor,
    inner_lengths: "tuple[tl.tensor, ...]",
    a_strides: "tuple[tl.tensor, ...]",
    b_strides: "tuple[tl.tensor, ...]",
    out_strides: "tuple[tl.tensor, ...]",
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Strides are by row, by column, and then by batch axis from the innermost.

    Triton makes wide loads where it sees that they are aligned.
    """
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    matrix = tl.program_id(0) // (down * across)
    for axis in tl.static_range(2, len(a_strides)):
        position = matrix.to(tl.int64)
        if axis - 2 < len(inner_lengths):
            position %= inner_lengths[axis - 2]
            matrix //= inner_lengths[axis - 2]
        a += position * a_strides[axis]
        b += position * b_strides[axis]
        out += position * out_strides[axis]
    top, left = _place(tl.program_id(0) % (down * across), down, across)
    row = top * ROWS + tl.arange(0, ROWS)[:, None]
    column = left * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    step = tl.arange(0, DEPTH)
    wide_row, wide_column, wide_step = row.to(tl.int64), column.to(tl.int64), step.to(tl.int64)
    a += wide_row * a_strides[0] + wide_step[None, :] * a_strides[1]
    b += wide_step[:, None] * b_strides[0] + wide_column * b_strides[1]

    is_double: tl.constexpr = a.dtype.element_ty == tl.float64 or b.dtype.element_ty == tl.float64
    sums = tl.zeros((ROWS, COLUMNS), tl.float64 if is_double else tl.float32)
    for done in range(0, k, DEPTH):
        a_tile = tl.load(a, (row < m) & (step[None, :] < k - done), 0)
        b_tile = tl.load(b, (step[:, None] < k - done) & (column < n), 0)
        sums = _add_product(sums, a_tile, b_tile, PRECISION)
        a += DEPTH * tl.cast(a_strides[1], tl.int64)
        b += DEPTH * tl.cast(b_strides[0], tl.int64)
    out += wide_row * out_strides[0] + wide_column * out_strides[1]
    tl.store(out, sums, (row < m) & (column < n))


@triton.jit
def _block(
    operand: tl.tensor_descriptor,
    matrix: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    IS_TURNED: tl.constexpr,
) -> tl.tensor:
    """Beyond the edges it holds zeros."""
    block = operand.load([matrix, column, row] if IS_TURNED else [matrix, row, column])
    block = tl.reshape(block, (block.shape[1], block.shape[2]))
    return tl.trans(block) if IS_TURNED else block


@triton.jit(do_not_specialize=("m", "k", "a_step", "b_step"))
def matmul_described(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor,
    m: tl.int32,
    n: tl.tensor,
    k: tl.int32,
    a_step: tl.int32,
    b_step: tl.int32,
    out_strides: "tuple[tl.tensor, ...]",
    A_IS_TURNED: tl.constexpr,
    B_IS_TURNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The same sums, with the card's copy engine fetching the blocks. A step of 0 broadcasts."""
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    matrix = tl.program_id(0) // (down * across)
    top, left = _place(tl.program_id(0) % (down * across), down, across)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, k, DEPTH):
        a_tile = _block(a, matrix * a_step, top * ROWS, done, A_IS_TURNED)
        b_tile = _block(b, matrix * b_step, done, left * COLUMNS, B_IS_TURNED)
        sums = _add_product(sums, a_tile, b_tile, PRECISION)
    row = top * ROWS + tl.arange(0, ROWS)[:, None]
    column = left * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    out += matrix.to(tl.int64) * out_strides[2] + row.to(tl.int64) * out_strides[0]
    tl.store(out + column.to(tl.int64) * out_strides[1], sums, (row < m) & (column < n))
