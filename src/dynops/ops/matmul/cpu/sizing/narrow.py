"""The register tiles of the narrow strategy, and the sizes of its tiles and buffers."""

import functools
from dataclasses import replace

from dynops.compiler.microkernel import ROWS, Microkernel
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.ops.matmul.cpu.sizing.tiles import Job, Tiles, part_length

# The kernel steps back at ragged ends, so it needs its tallest group and its longest line.
LEAST_ROWS, LEAST_DEPTH = 4 * ROWS, 64
MOST_COLUMNS = 64


@functools.cache
def narrow_tiles(full: Microkernel) -> list[Microkernel]:
    """The narrow strategy's tiles, widest last. Narrower ones have more rows, for enough sums."""
    sums, widths = ROWS * full.vectors, range(1, full.vectors + 1)
    tiles = [replace(full, vectors=v, rows=min(2 * ROWS, sums // v)) for v in widths]
    return [replace(tiles[0], interleaved=2), *tiles]


def size_narrow(job: Job) -> Tiles | None:
    p, full, l2_bytes = job.settings, job.full, job.device.l2_bytes
    is_narrow = p.m >= LEAST_ROWS and p.n <= MOST_COLUMNS and p.k >= LEAST_DEPTH
    if p.packed or full.parts > 1 or not (is_narrow and p.a.has_dense_rows):
        return None
    tile = next((x for x in narrow_tiles(full) if x.interleaved * p.n <= x.columns), full)

    # A span of `b` takes up to half of L2, and a tile's sums up to a quarter.
    row_bytes = round_up(p.n, tile.columns) * p.dtype.itemsize
    chunks, tallest = max(1, l2_bytes // 2 // (p.chunk * row_bytes)), l2_bytes // 4 // row_bytes
    span = min(chunks * p.chunk, round_up(job.depth, p.chunk))
    tile_m = part_length(p.m, job.even_parts(ceil_div(p.m, tallest), tile), LEAST_ROWS)

    b_pitch = odd_lines(span * tile.panel_row_bytes + full.panel_row_bytes)  # padding is that wide
    sums_pitch = row_bytes // tile.interleaved
    buffers = {
        "a buffer": tile.rows * tile.row_pitch,
        "b buffer": ceil_div(p.n, tile.columns) * b_pitch,
        "sums": tile_m * sums_pitch,
        "least": tile.vector.nbytes,
    }
    why = f"b has only {p.n} columns, so a is read once, along its rows"
    registers = replace(tile, paired=job.is_paired and p.k % 2 == 0)
    tiles = Tiles("narrow", why, registers, tile_m, p.n, buffers)
    return tiles._replace(b_pitch=b_pitch, sums_pitch=sums_pitch, span=span)
