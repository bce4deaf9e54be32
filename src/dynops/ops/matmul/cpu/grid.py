"""What all matmul strategies share: a grid of tiles over each item of the batch."""

from typing import NamedTuple

from dynops.compiler import Bytes, Packed, Pointer, Record, inline
from dynops.compiler.microkernel import CHUNK
from dynops.compiler.pointers import address_of
from dynops.core.batches import BatchAxis
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.epilogue import Epilogue, Results, epilogue, moved
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import BIAS, MatmulSettings
from dynops.runtime.cpu.batches import Axis, locate, pack_axes


class Grid(Record):
    """Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
    bias_axes: Pointer[Axis]
    epilogue: Epilogue
    m: int
    n: int
    k: int
    chunks: int  # above 1, the innermost batch axis runs over K's chunks, and c holds their sums
    tile_m: int
    tile_n: int
    tiles_n: int
    tiles_per_item: int
    a_operand: int
    a_row: int
    a_column: int
    b_operand: int
    b_row: int
    b_column: int
    c_operand: int


class TileOperands(NamedTuple):
    """Where a tile's parts of a, b and c start, its first column, and its three lengths."""

    a: Bytes
    b: Bytes
    c: Results
    column: int
    m: int
    n: int
    k: int


@inline
def find_tile(g: Grid, operands: Pointer[Bytes], number: int) -> TileOperands:
    item, row, column, depth = number, 0, 0, g.k
    if g.tiles_per_item > 1:
        item, within = divmod(number, g.tiles_per_item)
        row, column = within // g.tiles_n * g.tile_m, within % g.tiles_n * g.tile_n
    if g.chunks > 1:
        depth = min(CHUNK, g.k - item % g.chunks * CHUNK)
    in_a, in_b, in_c = locate(g.axes, item)
    a = operands[g.a_operand] + (in_a + row * g.a_row)
    b = operands[g.b_operand] + (in_b + column * g.b_column)
    bias = operands[BIAS]
    if address_of(g.bias_axes):
        bias += locate(g.bias_axes, item)[0]
    c = moved(g.epilogue, Results(operands[g.c_operand] + in_c, bias), row, column)
    m, n = min(g.tile_m, g.m - row), min(g.tile_n, g.n - column)
    return TileOperands(a, b, c, column, m, n, depth)


def bias_axes(p: MatmulSettings) -> list[Packed] | None:
    return p.bias and pack_axes([BatchAxis(n, (in_bias, 0, 0)) for n, (*_, in_bias) in p.axes])


def grid_fields(tiling: MatmulTiling, sums_pitch: int) -> dict[str, object]:
    p, tiles_n = tiling.settings, ceil_div(tiling.settings.n, tiling.tiles.tile_n)
    fields: dict[str, object] = {
        "axes": pack_axes(p.axes),
        "bias_axes": bias_axes(p),
        "epilogue": epilogue(p.c, p.bias, tiling.microkernel.vector, sums_pitch),
        "c_operand": p.c.operand,
        "m": p.m,
        "n": p.n,
        "k": p.k,
        "chunks": tiling.chunks,
        "tile_m": tiling.tiles.tile_m,
        "tile_n": tiling.tiles.tile_n,
        "tiles_n": tiles_n,
        "tiles_per_item": ceil_div(p.m, tiling.tiles.tile_m) * tiles_n,
    }
    for name, (operand, _, row, column) in (("a", p.a), ("b", p.b)):
        fields |= {f"{name}_operand": operand, f"{name}_row": row, f"{name}_column": column}
    return fields
