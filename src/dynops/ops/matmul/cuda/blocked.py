"""A tiled GEMM: each program computes one tile of the result.

Halves and float64 are multiplied on the matrix unit. float32 is multiplied by fused multiply-adds,
because NVIDIA's unit takes it only in pieces, which lose bits and turn infinities into NaN.

Every tile runs through all of K in order, and K is never split among programs. That is why a row
has the same bits at any M. The sums start again after each `CHUNK` of K, so that their error stays
small, and the chunks' sums are added outside the matrix unit.

An operand is read as it is stored: with K along its rows if `ALONG_K`, else down its columns.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.runtime.cuda.sizes import is_aligned, known_aligned, multiple, revealed

BAND_TILES = tl.constexpr(8)  # rows of tiles that run together, so that they share `b` in L2
NARROW_STORE = tl.constexpr(8192)  # the most elements in one store that is not aligned
SIZES = ("bias", "out", "m", "n", "k", "inner_length")


class Tile(NamedTuple):
    """A tile of the result: its indices along the two batch axes, and its first row and column."""

    outer: tl.tensor
    inner: tl.tensor
    top: tl.tensor
    left: tl.tensor


@triton.jit
def _own_tile(
    m: tl.tensor, n: tl.tensor, inner_length: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> Tile:
    """Find this program's tile. Tiles run down each band before they go across it."""
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    matrix, tile = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    band = tile // (BAND_TILES * across) * BAND_TILES
    height, within = tl.minimum(down - band, BAND_TILES), tile % (BAND_TILES * across)
    top, left = (band + within % height) * ROWS, within // height * COLUMNS
    return Tile(matrix // inner_length, matrix % inner_length, top, left)


@triton.jit
def _chunk_sums(
    a: "Walk | Described",
    b: "Walk | Described",
    start: tl.tensor,
    stop: tl.tensor,
    sums: tl.tensor,
    BLOCK_AT: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Add the products from `start` to `stop` of K. `BLOCK_AT` loads a block of an operand."""
    for done in range(start, stop, DEPTH):
        left, right = BLOCK_AT(a, done, A_ALONG_K), BLOCK_AT(b, done, B_ALONG_K)
        left = left if A_ALONG_K else tl.trans(left)
        right = tl.trans(right) if B_ALONG_K else right
        if left.dtype != right.dtype:
            left, right = left.to(sums.dtype), right.to(sums.dtype)
        sums = tl.dot(left, right, sums, input_precision="ieee", out_dtype=sums.dtype)
    return sums


@triton.jit
def _sums(
    a: "Walk | Described",
    b: "Walk | Described",
    k: tl.tensor,
    zeros: tl.tensor,
    BLOCK_AT: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    DEPTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """A tile's sums over all of K. `CHUNK` is None for a tile that is only given one chunk."""
    if CHUNK is None:
        total = _chunk_sums(a, b, 0, k, zeros, BLOCK_AT, A_ALONG_K, B_ALONG_K, DEPTH)
    else:
        total = zeros
        for chunk in range(tl.cdiv(k.to(tl.int64), CHUNK).to(tl.int32)):
            start = chunk * CHUNK
            stop = start + tl.minimum(k - start, CHUNK)
            total += _chunk_sums(a, b, start, stop, zeros, BLOCK_AT, A_ALONG_K, B_ALONG_K, DEPTH)
    return total


class Rows(NamedTuple):
    """A tile's rows in the result or the bias. A bias that is the same for all has only one."""

    starts: tl.tensor
    column_stride: tl.tensor
    is_inside: tl.tensor


@triton.jit
def _biased(sums: tl.tensor, bias: Rows, left: tl.tensor, n: tl.tensor) -> tl.tensor:
    column = left + tl.arange(0, sums.shape[1])[None, :]
    more = tl.load(bias.starts + column * bias.column_stride, bias.is_inside & (column < n))
    return sums + more.to(sums.dtype)


@triton.jit
def _store_narrow(out: Rows, results: tl.tensor, left: tl.tensor, n: tl.tensor) -> None:
    """Store with any strides, a slice at a time so that the addresses fit in the registers."""
    if results.numel > NARROW_STORE:
        half: tl.constexpr = results.shape[1] // 2
        first, second = tl.split(results.reshape(results.shape[0], 2, half).permute(0, 2, 1))
        _store_narrow(out, first, left, n)
        _store_narrow(out, second, left + half, n)
    else:
        column = left + tl.arange(0, results.shape[1])[None, :]
        tl.store(out.starts + column * out.column_stride, results, out.is_inside & (column < n))


@triton.jit
def _rows(
    start: tl.tensor, strides: "tuple[tl.tensor, ...]", tile: Tile, m: tl.tensor, ROWS: tl.constexpr
) -> Rows:
    outer_stride, inner_stride, row_stride, column_stride = revealed(strides)
    start += tile.outer * outer_stride + tile.inner * inner_stride
    row = tile.top + tl.arange(0, ROWS)[:, None]
    return Rows(start + row * row_stride, column_stride, row < m)


@triton.jit
def _store(
    out: tl.tensor,
    strides: "tuple[tl.tensor, ...]",
    bias: "Rows | None",
    tile: Tile,
    sums: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
) -> None:
    """Add the bias, round, and store the tile: with wide stores if its rows are aligned."""
    outer_stride, inner_stride, row_stride, column_stride = revealed(strides)
    start = out + tile.outer * outer_stride + tile.inner * inner_stride
    unit: tl.constexpr = 128 // out.dtype.element_ty.primitive_bitwidth
    if bias is not None:
        sums = _biased(sums, bias, tile.left, n)
    results = sums.to(out.dtype.element_ty)
    if is_aligned(start) & (column_stride == 1) & ((row_stride | n) % unit == 0):
        row = tile.top + tl.arange(0, sums.shape[0])[:, None]
        column = tile.left + tl.arange(0, sums.shape[1])[None, :]
        wide = known_aligned(start) + row * multiple(row_stride, unit) + column
        tl.store(wide, results, (row < m) & (column < multiple(n, unit)))
    else:
        _store_narrow(_rows(out, strides, tile, m, sums.shape[0]), results, tile.left, n)


class Walk(NamedTuple):
    """An operand's first block, and the way to the others."""

    pointers: tl.tensor
    k_stride: tl.tensor
    is_inside: tl.tensor  # along M or N
    step: tl.tensor  # along K
    depth: tl.tensor


@triton.jit
def _walk(
    start: tl.tensor,
    strides: "tuple[tl.tensor, ...]",
    tile: Tile,
    side: tl.tensor,
    length: tl.tensor,
    k: tl.tensor,
    DEPTH: tl.constexpr,
    ALONG_K: tl.constexpr,
    UNIT: tl.constexpr,
) -> Walk:
    """Start an operand's walk along K. With a `UNIT` above 1, its lines are aligned whole units."""
    outer, inner, side_stride, k_stride = [multiple(each, UNIT) for each in revealed(strides)]
    start = known_aligned(start) if UNIT > 1 else start
    start += tile.outer * outer + tile.inner * inner
    if ALONG_K:
        sides, step = side[:, None], tl.arange(0, DEPTH)[None, :]
        k, k_stride = multiple(k, UNIT), tl.full((), 1, tl.int64) if UNIT > 1 else k_stride
    else:
        sides, step = side[None, :], tl.arange(0, DEPTH)[:, None]
        length = multiple(length, UNIT)
        side_stride = tl.full((), 1, tl.int64) if UNIT > 1 else side_stride
    return Walk(start + sides * side_stride + step * k_stride, k_stride, sides < length, step, k)


@triton.jit
def _walked_block(walk: Walk, done: tl.tensor, ALONG_K: tl.constexpr) -> tl.tensor:
    """Load the block that starts `done` along K, with zeros beyond the edges."""
    is_inside = walk.is_inside & (walk.step < walk.depth - done)
    return tl.load(walk.pointers + done * walk.k_stride, is_inside, 0.0)


@triton.jit(do_not_specialize=("a", "b", *SIZES))
def matmul_blocked(
    a: tl.tensor,
    b: tl.tensor,
    bias: "tl.tensor | None",
    out: tl.tensor,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    inner_length: tl.int32,
    a_strides: "tuple[tl.tensor, ...]",
    b_strides: "tuple[tl.tensor, ...]",
    bias_strides: "tuple[tl.tensor, ...]",
    out_strides: "tuple[tl.tensor, ...]",
    BIAS_ROWS: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    UNIT: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Multiply with ordinary loads. An input's strides are by the batch axes, M or N, and K."""
    tile = _own_tile(m, n, inner_length, ROWS, COLUMNS)
    rows, columns = tile.top + tl.arange(0, ROWS), tile.left + tl.arange(0, COLUMNS)
    left = _walk(a, a_strides, tile, rows, m, k, DEPTH, A_ALONG_K, UNIT)
    right = _walk(b, b_strides, tile, columns, n, k, DEPTH, B_ALONG_K, UNIT)
    is_double: tl.constexpr = a.dtype.element_ty == tl.float64 or b.dtype.element_ty == tl.float64
    zeros = tl.zeros((ROWS, COLUMNS), tl.float64 if is_double else tl.float32)
    sums = _sums(left, right, k, zeros, _walked_block, A_ALONG_K, B_ALONG_K, DEPTH, CHUNK)
    biases = None if bias is None else _rows(bias, bias_strides, tile, m, BIAS_ROWS)
    _store(out, out_strides, biases, tile, sums, m, n)


class Described(NamedTuple):
    """An operand's descriptor, and a tile's place in it."""

    descriptor: tl.tensor_descriptor
    outer: tl.tensor
    inner: tl.tensor
    side: tl.tensor  # along M or N


@triton.jit
def _described(
    descriptor: tl.tensor_descriptor, tile: Tile, moves: tl.tensor, side: tl.tensor
) -> Described:
    """Place a tile. `moves` has a bit for each batch axis on which the operand is not broadcast."""
    return Described(descriptor, tile.outer * (moves >> 1), tile.inner * (moves & 1), side)


@triton.jit
def _described_block(operand: Described, done: tl.tensor, ALONG_K: tl.constexpr) -> tl.tensor:
    """Load the block that starts `done` along K, with zeros beyond the edges."""
    descriptor, outer, inner, side = operand
    block = descriptor.load([outer, inner, side, done] if ALONG_K else [outer, inner, done, side])
    return tl.reshape(block, (block.shape[2], block.shape[3]))


@triton.jit(do_not_specialize=("a_moves", "b_moves", *SIZES))
def matmul_described(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    bias: "tl.tensor | None",
    out: tl.tensor,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    inner_length: tl.int32,
    a_moves: tl.int32,
    b_moves: tl.int32,
    bias_strides: "tuple[tl.tensor, ...]",
    out_strides: "tuple[tl.tensor, ...]",
    BIAS_ROWS: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Compute the sums of `matmul_blocked`, with the copy engine (TMA) fetching the blocks."""
    tile = _own_tile(m, n, inner_length, ROWS, COLUMNS)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    left, right = _described(a, tile, a_moves, tile.top), _described(b, tile, b_moves, tile.left)
    sums = _sums(left, right, k, zeros, _described_block, A_ALONG_K, B_ALONG_K, DEPTH, CHUNK)
    biases = None if bias is None else _rows(bias, bias_strides, tile, m, BIAS_ROWS)
    _store(out, out_strides, biases, tile, sums, m, n)
