"""The register tiles of the direct strategy, and the sizes of its tiles and buffers."""

import functools
from dataclasses import replace
from typing import NamedTuple

from dynops.compiler.microkernel import MIN_SUMS, ROWS, Microkernel
from dynops.compiler.system import CACHE_LINE
from dynops.core.dtypes import DType, parts
from dynops.core.replay import opaque
from dynops.core.spec import ceil_div, odd_lines, round_up
from dynops.ops.matmul.cpu.sizing.tiles import (
    FEW_ROWS,
    L2_SHARES,
    Job,
    Tiles,
    part_length,
    parts_for_ctrl_c,
)

FAMILY_LINES = 2, 4, 8  # of sums, at most, in each family of register tiles
VECTORS = 1, 2, 3, 4, 6  # in a line
LARGEST_SIDE = 128  # with a larger result and a long K, packing always pays
LEAST_ROWS = 24  # in a tile, where a buffer limits it
SHALLOW = 4  # with so many times as many rows as K, writing the result is most of the work
TILES_PER_THREAD = 8  # where cutting costs next to nothing


@functools.cache
def direct_tiles(full: Microkernel, lines: int) -> list[Microkernel]:
    """The direct strategy's tiles with up to so many lines of sums, narrowest first.

    Two vectors that are shorter than a register share one, and overlap as far as N asks.
    """
    sums, lanes = ROWS * full.vectors, full.vector.lanes
    shorter = [lanes >> n for n in range(full.per_vector.bit_length() - 1, 0, -1)]
    pairs = [(each, 2) for each in shorter if each > full.parts]
    tiles = [
        Microkernel(full.vector.with_lanes(each), vectors, full.stored, lines // full.parts)
        for each, vectors in sorted([*((each, 1) for each in shorter), *pairs])
    ]
    for vectors in VECTORS:
        if (own := min(lines, sums // vectors & -2)) >= min(lines, 4):
            tiles.append(Microkernel(full.vector, vectors, full.stored, own // full.parts))
    if lines > ROWS:  # for an M that the usual six rows divide badly
        tiles.append(replace(full, rows=4 // full.parts))
    return tiles


def registers_in_line(tile: Microkernel, full: Microkernel) -> int:
    """How many registers one line of a direct tile's sums takes."""
    return ceil_div(tile.sums_row_bytes, full.vector.nbytes)


def reads_in_place(tile: Microkernel, full: Microkernel, a: DType) -> bool:
    """Whether a direct tile broadcasts `a` from where it lies, and not from a converted copy.

    With one register in a line, converting on the way is no more work.
    """
    return a == full.stored or (registers_in_line(tile, full) == 1 and parts(a) == full.parts)


@opaque
@functools.lru_cache(1024)
def _fastest_tile(m: int, n: int, lines: int, full: Microkernel, a: DType) -> int:
    """The index of the register tile that covers an m x n result in the fewest cycles."""

    def cycles(tile: Microkernel) -> float:
        registers = registers_in_line(tile, full)
        loads = tile.vectors + tile.lines * (1 + (a != full.stored and registers == 1))
        step = max(MIN_SUMS, tile.lines * registers, loads) + loads / 2
        return ceil_div(m, tile.rows) * ceil_div(n, tile.columns) * step

    tiles = direct_tiles(full, lines)
    fitting = (tile for tile in tiles if tile.per_vector <= n)
    return tiles.index(min(fitting, key=cycles))


class _Copies(NamedTuple):
    """Which matrices the direct strategy takes through a buffer."""

    a: bool
    b: bool
    c: bool


def _pitch(entries: int, full: Microkernel) -> int:
    """The bytes between rows of a buffer for `b` or the sums. Short ones stay close together."""
    nbytes = round_up(entries * full.itemsize, full.vector.nbytes)
    return odd_lines(nbytes) if nbytes > 2 * CACHE_LINE else nbytes


def _sides(job: Job, tile: Microkernel, copies: _Copies, a_pitch: int) -> tuple[int, int]:
    """The rows and columns of a unit of work, for the register tile `tile`."""
    p, k, size = job.settings, job.depth, job.full.itemsize
    # A buffer that is used once should stay in L1. One that is used again and again may fill L2.
    near, far = job.device.l1_bytes // 2, job.device.l2_bytes // L2_SHARES
    for_b = near if copies.b and p.m <= FEW_ROWS else far
    for_rows = far // 2 if k > p.chunk else near
    for_threads = ceil_div(TILES_PER_THREAD * job.threads, p.batch) if job.threads > 1 else 1
    for_ctrl_c = parts_for_ctrl_c(p.m, p.n, k, job.full)
    wanted = max(for_threads, for_ctrl_c)

    widest = for_b // (job.chunk_depth * size)
    if copies.c:
        widest = min(widest, for_rows // (min(p.m, LEAST_ROWS) * size))
    # Threads share out the larger operand, unless the result is far larger and should stay in rows.
    by_columns = p.m < min(p.n, SHALLOW * max(k, tile.rows))
    across = max(ceil_div(p.n, max(widest, tile.columns)), wanted if by_columns else 1)
    tile_n = min(part_length(p.n, across, tile.columns), p.n)

    pitch = _pitch(tile_n, job.full)
    row_bytes = max(copies.a * a_pitch, copies.c * pitch)
    tallest = max(for_rows // row_bytes, tile.rows) if row_bytes else p.m
    if k > p.chunk and p.a.has_dense_rows and not copies.b and k * pitch <= far:
        tallest = tile.rows  # `b` stays in the cache, so the rows of `a` are read from end to end
    if copies.b:  # each run of tiles copies it anew
        wanted = max(ceil_div(job.threads, p.batch), for_ctrl_c)
    down = max(ceil_div(p.m, tallest), ceil_div(wanted, ceil_div(p.n, tile_n)))
    return min(part_length(p.m, down, tile.rows), p.m), tile_n


def size_direct(job: Job) -> Tiles | None:
    p, full, is_deep = job.settings, job.full, job.depth > job.settings.chunk
    if p.packed or (is_deep and min(p.m, p.n) > LARGEST_SIDE):
        return None
    lines = next((each for each in FAMILY_LINES if p.m * full.parts <= each), FAMILY_LINES[-1])
    tile = direct_tiles(full, lines)[_fastest_tile(p.m, p.n, lines, full, p.a.dtype)]
    copies = _Copies(
        a=not reads_in_place(tile, full, p.a.dtype),
        b=not p.b.has_dense_rows or parts(p.b.dtype) != full.parts,
        c=is_deep or bool(p.bias) or not p.c.has_dense_rows,
    )
    a_pitch = round_up(job.chunk_depth * full.itemsize, full.vector.nbytes)
    tile_m, tile_n = _sides(job, tile, copies, a_pitch)
    pitch = _pitch(tile_n, full)
    buffers = {
        "a buffer": copies.a * tile_m * a_pitch,
        "b buffer": copies.b * job.chunk_depth * pitch,
        "partial": is_deep * tile_m * pitch,
        "sums": copies.c * tile_m * pitch,
    }
    why = "packing would not pay"
    return Tiles("direct", why, tile, tile_m, tile_n, buffers, a_pitch, pitch, pitch, family=lines)
