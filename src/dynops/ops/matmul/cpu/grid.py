"""What all matmul strategies share: a grid of tiles over each item of the batch."""

from dynops.compiler import Bytes, Pointer, Record, inline
from dynops.compiler.microkernel import CHUNK
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.batches import Axis, locate, pack_axes


class Grid(Record):
    """Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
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
    c_row: int
    c_column: int


TileOperands = tuple[Bytes, Bytes, Bytes, int, int, int, int]


@inline
def find_tile(g: Grid, operands: Pointer[Bytes], number: int) -> TileOperands:
    """Where a tile's parts of a, b and c start, its first column, and its three lengths."""
    item, row, column, depth = number, 0, 0, g.k
    if g.tiles_per_item > 1:
        item, within = divmod(number, g.tiles_per_item)
        row, column = within // g.tiles_n * g.tile_m, within % g.tiles_n * g.tile_n
    if g.chunks > 1:
        depth = min(CHUNK, g.k - item % g.chunks * CHUNK)
    in_a, in_b, in_c = locate(g.axes, item)
    a = operands[g.a_operand] + (in_a + row * g.a_row)
    b = operands[g.b_operand] + (in_b + column * g.b_column)
    c = operands[g.c_operand] + (in_c + row * g.c_row + column * g.c_column)
    return a, b, c, column, min(g.tile_m, g.m - row), min(g.tile_n, g.n - column), depth


def grid_fields(tiling: MatmulTiling) -> dict[str, object]:
    p, tiles_n = tiling.settings, ceil_div(tiling.settings.n, tiling.tiles.tile_n)
    fields = {
        "axes": pack_axes(p.axes),
        "m": p.m,
        "n": p.n,
        "k": p.k,
        "chunks": tiling.chunks,
        "tile_m": tiling.tiles.tile_m,
        "tile_n": tiling.tiles.tile_n,
        "tiles_n": tiles_n,
        "tiles_per_item": ceil_div(p.m, tiling.tiles.tile_m) * tiles_n,
    }
    for name, (operand, _, row, column) in (("a", p.a), ("b", p.b), ("c", p.c)):
        fields |= {f"{name}_operand": operand, f"{name}_row": row, f"{name}_column": column}
    return fields
