"""The blocked strategy for bfloat16, where one instruction does two FMAs in the time of one."""

from dataclasses import replace

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import CHUNK, Microkernel, next_rows, row_routines
from dynops.compiler.system import call
from dynops.ops.matmul.cpu import blocked
from dynops.ops.matmul.cpu.grid import find_tile
from dynops.ops.matmul.cpu.packing import place
from dynops.ops.matmul.cpu.pairs import HALF_BYTES, PAIR_BYTES, load_earlier, to_pairs
from dynops.ops.matmul.cpu.subnormals import Twin, may_flush, run_twin, scan, start_watching, twin
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch


class Paired(blocked.BlockedProduct):
    b_is_packed: int
    least: int
    plain: Twin


@inline
def copy_a(g: Paired, tile: Microkernel, buffer: Bytes, a: Bytes, rows: int, depth: int) -> None:
    call(g.copy_a.routine, g.copy_a, buffer, a, rows, depth // 2)
    for row in range(rows if depth % 2 else 0):
        at = buffer + (row * tile.row_pitch + depth // 2 * PAIR_BYTES)
        simd.store(at, tile.vector.splat(0))  # the scan reads whole vectors
        last = a + (row * g.a_row + (depth - 1) * g.a_column)
        simd.store(at, load_earlier(tile.vector.with_lanes(1), last))


@inline
def copy_b(g: Paired, tile: Microkernel, buffer: Bytes, b: Bytes, depth: int, count: int) -> None:
    copier, whole = g.copy_b, depth // 2
    call(copier.routine, copier, buffer, b, whole, count)
    for column in range(count + -count % tile.columns if depth % 2 else 0):
        last = b + (whole * copier.row_stride + min(column, count - 1) * copier.column_stride)
        word = load_earlier(tile.vector.with_lanes(1), last)
        simd.store(place(copier, tile, buffer, whole, column), word)


@inline
def multiply_tile(
    g: Paired, tile: Microkernel, operands: Pointer[Bytes], number: int, scratch: Bytes
) -> bool:
    """Whether it could."""
    a, b, c, first_column, rows, columns, k = find_tile(g, operands, number)
    a_buffer, block, vector = scratch + g.a_buffer, scratch + g.b_buffer, tile.vector
    pitch, sums_pitch, width = g.copy_b.panel_pitch, g.copy_c.row_pitch, tile.columns
    least_a, least_b = start_watching(tile, scratch + g.least)
    for start in range(0, k, CHUNK):
        depth = min(CHUNK, k - start)
        pairs = (depth + 1) // 2
        copy_a(g, tile, a_buffer, a + start * g.a_column, rows, depth)
        scan(tile, least_a, a_buffer, rows, tile.row_pitch, pairs * PAIR_BYTES)
        for column in range(0, columns, g.block_n):
            count = min(g.block_n, columns - column)
            panels, source = (count + width - 1) // width, b + start * g.b_row
            if g.b_is_packed:
                for panel in range(panels):
                    skipped = (first_column + column + panel * width) * depth * HALF_BYTES
                    copy_b(g, tile, block + panel * pitch, source + skipped, depth, width)
            else:
                copy_b(g, tile, block, source + column * g.b_column, depth, count)
            scan(tile, least_b, block, panels, pitch, pairs * tile.panel_row_bytes)
            if may_flush(tile, least_a, least_b):
                return False
            row = 0
            while row < rows:
                height, left = next_rows(rows - row), a_buffer + row * tile.row_pitch
                sums = scratch + (g.sums + row * g.sums_step + column * vector.itemsize)
                multiply = g.multiply[height - 1]
                call(multiply, left, block, pitch, panels, pairs, sums, sums_pitch, start)
                if start + depth == k:
                    target = c + (row * g.c_row + column * g.c_column)
                    call(g.copy_c.routine, g.copy_c, sums, target, height, count)
                row += height
    return True


@kernel
def paired(
    g: Paired,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    for number in range(first, stop):
        if not multiply_tile(g, tile, operands, number, scratch):
            run_twin(g.plain, operands, number, scratch)


def launch(tiling: MatmulTiling) -> Launch:
    p, plain = tiling.settings, blocked.launch(tiling)
    tile = replace(tiling.microkernel, stored=p.real, paired=True)
    b, row_bytes = p.b, tile.panel_row_bytes
    if p.packed:  # each panel is a matrix of its own
        b = b._replace(row_stride=tile.columns * HALF_BYTES, column_stride=HALF_BYTES)
    own = {
        "multiply": row_routines(tile),
        "copy_a": to_pairs(p.a, tile, tile.row_pitch, row_bytes, k_runs_down=False),
        "copy_b": to_pairs(b, tile, row_bytes, tiling.tiles.b_pitch, k_runs_down=True),
    }
    arguments = pack_record(
        Paired,
        **blocked.fields(tiling) | own,
        b_is_packed=int(p.packed),
        least=tiling.offset("least"),
        plain=twin(plain),
    )
    return Launch(paired.compile(tile=tile), arguments)
