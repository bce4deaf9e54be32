"""The blocked strategy, for large products.

A thread takes a tile of c through all of K, keeping its sums in the scratch. For each chunk it
copies the tile's rows of a; then it packs one block of b at a time, which stays in L2 while a few
rows of a, in L1, pass over it. Threads share nothing, so they never wait for each other.
"""

from dynops.compiler import Bytes, Pointer, kernel, pack_record
from dynops.compiler.microkernel import CHUNK, Microkernel, next_rows, row_routines
from dynops.compiler.pointers import address_of
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.grid import Grid, find_tile, grid_fields
from dynops.ops.matmul.cpu.packing import Copier, from_rows, to_panels, to_rows
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch


class BlockedProduct(Grid):
    block_n: int
    multiply: Pointer[int]
    copy_a: Copier
    copy_b: Copier  # null if b is packed already
    copy_c: Copier
    a_by_rows: int  # whether rows of a are copied just before their first use, or all at once
    a_buffer: int
    a_step: int  # from row to row; 0 if each is used only once, so that a few can be reused
    b_buffer: int
    sums: int
    sums_step: int  # likewise; 0 if K is one chunk


@kernel
def blocked(
    g: BlockedProduct,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    a_buffer, sums_pitch, width = scratch + g.a_buffer, g.copy_c.row_pitch, tile.columns
    for number in range(first, stop):
        a, b, c, first_column, rows, columns, k = find_tile(g, operands, number)
        for start in range(0, max(k, 1), CHUNK):
            depth = min(CHUNK, k - start)
            a_chunk = a + start * g.a_column
            if not g.a_by_rows:
                call(g.copy_a.routine, g.copy_a, a_buffer, a_chunk, rows, depth)
            for column in range(0, columns, g.block_n):
                count = min(g.block_n, columns - column)
                if address_of(g.copy_b):
                    block, panel_pitch = scratch + g.b_buffer, g.copy_b.panel_pitch
                    source = b + (start * g.b_row + column * g.b_column)
                    call(g.copy_b.routine, g.copy_b, block, source, depth, count)
                else:
                    panel_pitch = depth * tile.panel_row_bytes
                    block = b + (start * g.b_row + (first_column + column) // width * panel_pitch)

                row, panels = 0, (count + width - 1) // width
                while row < rows:
                    height, left = next_rows(rows - row), a_buffer + row * g.a_step
                    if g.a_by_rows and column == 0:
                        call(
                            g.copy_a.routine, g.copy_a, left, a_chunk + row * g.a_row, height, depth
                        )
                    sums = scratch + (g.sums + row * g.sums_step + column * tile.vector.itemsize)
                    multiply = g.multiply[height - 1]
                    call(multiply, left, block, panel_pitch, panels, depth, sums, sums_pitch, start)
                    if start + depth == k:
                        target = c + (row * g.c_row + column * g.c_column)
                        call(g.copy_c.routine, g.copy_c, sums, target, height, count)
                    row += height


def fields(tiling: MatmulTiling) -> dict[str, object]:
    p, tile, tiles = tiling.settings, tiling.microkernel, tiling.tiles
    return grid_fields(tiling) | {
        "block_n": tiles.block_n,
        "multiply": row_routines(tile),
        "copy_a": to_rows(p.a, tile, tile.row_pitch),
        "copy_b": None if p.packed else to_panels(p.b, tile, tiles.b_pitch),
        "copy_c": from_rows(p.c, tile, tiles.sums_pitch),
        "a_by_rows": int(p.a.has_dense_rows),
        "a_buffer": tiling.offset("a"),
        "a_step": tiles.a_pitch,
        "b_buffer": tiling.offset("b"),
        "sums": tiling.offset("sums"),
        "sums_step": tiles.sums_pitch if tiling.depth > CHUNK else 0,
    }


def launch(tiling: MatmulTiling) -> Launch:
    return Launch(
        blocked.compile(tile=tiling.microkernel), pack_record(BlockedProduct, **fields(tiling))
    )
