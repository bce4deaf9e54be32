"""The grid of tiles over each item of the batch, which all the strategies share.

A tile is a rectangle of the result `c`, and is a thread's unit of work.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Packed, Pointer, Record, inline
from dynops.compiler.pointers import address_of
from dynops.core.batches import BatchAxis
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.complexes import sign_table
from dynops.ops.matmul.cpu.epilogue import Epilogue, Results, epilogue, results_at
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import BIAS
from dynops.runtime.cpu.batches import Axis, locate, pack_axes


class Grid(Record):
    """A product cut into tiles. Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
    m: int
    n: int
    k: int
    a_row: int  # strides, in bytes
    a_column: int
    b_row: int
    b_column: int
    signs: Bytes  # for `combined`, in a complex product
    bias_axes: Pointer[Axis]  # null if there is no bias
    epilogue: Epilogue
    chunk: int  # the entries along K that are summed from zero
    chunks: int  # above 1, the innermost batch axis runs over K's chunks, whose sums go to `c`
    tile_m: int  # a tile's rows
    tile_n: int  # a tile's columns
    tiles_n: int  # how many tiles lie side by side in an item
    tiles_per_item: int
    a_operand: int  # indices of operands: `a` and `b` change places in a transposed product
    b_operand: int
    c_operand: int


class TileOperands(NamedTuple):
    """A tile's starting addresses in `a`, `b` and `c`, its first column, and its three lengths."""

    a: Bytes
    b: Bytes
    c: Results
    column: int
    m: int
    n: int
    k: int


@inline
def find_tile(g: Grid, operands: Pointer[Bytes], number: int) -> TileOperands:
    """Find a tile by its number, which counts across an item, then down it, then the batch."""
    item, row, column, depth = number, 0, 0, g.k
    if g.tiles_per_item > 1:
        item, within = divmod(number, g.tiles_per_item)
        row, column = within // g.tiles_n * g.tile_m, within % g.tiles_n * g.tile_n
    if g.chunks > 1:
        depth = min(g.chunk, g.k - item % g.chunks * g.chunk)
    in_a, in_b, in_c = locate(g.axes, item)
    a = operands[g.a_operand] + (in_a + row * g.a_row)
    b = operands[g.b_operand] + (in_b + column * g.b_column)
    bias = operands[BIAS]
    if address_of(g.bias_axes):
        bias += locate(g.bias_axes, item)[0]
    c = results_at(g.epilogue, Results(operands[g.c_operand] + in_c, bias), row, column)
    m, n = min(g.tile_m, g.m - row), min(g.tile_n, g.n - column)
    return TileOperands(a, b, c, column, m, n, depth)


def pack_grid(tiling: MatmulTiling, record: type[Grid], **values: object) -> Packed:
    """Fill a strategy's record: the grid, the offsets of its buffers, and its own `values`."""
    p, full, tiles = tiling.job.settings, tiling.job.full, tiling.tiles
    tiles_n = ceil_div(p.n, tiles.tile_n)
    return tiling.pack(
        record,
        axes=pack_axes(p.axes),
        m=p.m,
        n=p.n,
        k=p.k,
        a_row=p.a.row_stride,
        a_column=p.a.column_stride,
        b_row=p.b.row_stride,
        b_column=p.b.column_stride,
        signs=sign_table(full.vector, p.a.is_conjugate, p.b.is_conjugate),
        bias_axes=p.bias and pack_axes([BatchAxis(n, strides[3:]) for n, strides in p.axes]),
        epilogue=epilogue(p.c, p.bias, full, tiles.sums_pitch),
        chunk=p.chunk,
        chunks=tiling.job.chunks,
        tile_m=tiles.tile_m,
        tile_n=tiles.tile_n,
        tiles_n=tiles_n,
        tiles_per_item=ceil_div(p.m, tiles.tile_m) * tiles_n,
        a_operand=p.a.operand,
        b_operand=p.b.operand,
        c_operand=p.c.operand,
        **values,
    )
