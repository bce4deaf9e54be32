"""The microkernels of the blocked and streaming strategies.

Each multiplies a few rows of a by a slab of b: some panels side by side, no deeper than a chunk.
The rows of a are in a buffer, `row_pitch` apart. The slab is packed, or is read in place.
"""

import functools
from dataclasses import replace

from dynops.compiler import Bytes, Packed, inline, kernel, pack_list
from dynops.compiler.microkernel import (
    PAIRS,
    ROWS,
    UNROLL,
    Microkernel,
    Sums,
    add_outer_product,
    earlier_of,
    end_sums,
    later_of,
    start_sums,
)
from dynops.compiler.pointers import address_of
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.matmul.cpu.packing import gather, load_transposed, transposed_steps
from dynops.ops.matmul.cpu.readahead import STREAMS, Readahead, advance

LINES_OF_A = 2  # prefetched from each of the next rows, for each panel


class Slab(Readahead):
    panel_pitch: int
    b_stride: int  # from step to step, or for `multiply_columns` from column to column
    near: int  # from what is being read to what is prefetched into L1
    steps: int
    sums_pitch: int


def reach(tile: Microkernel) -> int:
    """How many panels to take at once. More hide more latency, of both FMAs and memory."""
    has_32_registers = tile.vector.nbytes == CACHE_LINE or tile.vectors > 2
    most_sums = ROWS * (4 if has_32_registers else 2)
    return 1 << (most_sums // (tile.rows * tile.vectors)).bit_length() - 1


def bytes_of_a(tile: Microkernel) -> int:
    """In a row, for each step."""
    return tile.vector.itemsize * (2 if tile.stored == PAIRS and not tile.paired else 1)


def _add_steps(tile: Microkernel, count: int, sums: Sums, s: Slab, a: Bytes, b: Bytes) -> Sums:
    vector, width = tile.vector, tile.vector.lanes * tile.stored.itemsize
    panels = range(len(sums) // (tile.rows * tile.vectors))
    offsets = [panel * s.panel_pitch + v * width for panel in panels for v in range(tile.vectors)]
    for step in range(count):
        left, row = a + step * bytes_of_a(tile), b + step * s.b_stride
        for offset in offsets[:: max(1, CACHE_LINE // width)]:
            prefetch(row + s.near + offset)
        stored = vector.dtype if tile.stored == PAIRS else tile.stored
        rights = [vector.load_from(row + offset, stored) for offset in offsets]
        if tile.stored == PAIRS and not tile.paired:
            sums = add_outer_product(tile, sums, left, [*map(earlier_of, rights)])
            left, rights = left + vector.itemsize, [*map(later_of, rights)]
        sums = add_outer_product(tile, sums, left, rights)
    return sums


def _load_sums(tile: Microkernel, panels: int, at: Bytes, pitch: int) -> Sums:
    vector, vectors = tile.vector, range(panels * tile.vectors)
    rows = (at + row * pitch for row in range(tile.rows))
    return tuple(vector.load(row + v * vector.nbytes) for row in rows for v in vectors)


@inline
def _open(tile: Microkernel, panels: int, s: Slab, partial: Bytes, c: Bytes, at: int) -> Sums:
    sums = start_sums(tile, panels, c + at, s.sums_pitch)
    if address_of(partial):
        sums = _load_sums(tile, panels, partial + at, s.sums_pitch)
    return sums


def _prefetch_next_rows(tile: Microkernel, a: Bytes, panel: int) -> None:
    for row in range(tile.rows, 2 * tile.rows if tile.rows > 4 else 0):
        for line in range(LINES_OF_A):
            prefetch(a + (row * tile.row_pitch + (LINES_OF_A * panel + line) * CACHE_LINE))


def unrolled(tile: Microkernel, panels: int) -> int:
    """Steps in a turn of the loop: as many as read a line for each stream."""
    return max(1, min(UNROLL, STREAMS * CACHE_LINE // (panels * tile.panel_row_bytes)))


@inline
def _walk_panels(
    tile: Microkernel, panels: int, sums: Sums, s: Slab, wait: int, a: Bytes, b: Bytes
) -> tuple[Sums, int]:
    count = unrolled(tile, panels)
    for _ in range(s.steps // count):
        wait = advance(s, wait, count * panels * tile.panel_row_bytes)
        sums = _add_steps(tile, count, sums, s, a, b)
        a += count * bytes_of_a(tile)
        b += count * s.b_stride
    for _ in range(s.steps % count):
        sums = _add_steps(tile, 1, sums, s, a, b)
        a += bytes_of_a(tile)
        b += s.b_stride
    return sums, wait


@kernel
def multiply_rows(
    s: Slab,
    a: Bytes,
    b: Bytes,
    panels: int,
    partial: Bytes,
    c: Bytes,
    accumulate: int,
    *,
    tile: Microkernel,
) -> None:
    """The sums start from `partial`, unless it is null, and are stored in `c` or added to it."""
    wait, panel = s.wait, 0
    while panel < panels:
        _prefetch_next_rows(tile, a, panel)
        right, at = b + panel * s.panel_pitch, panel * tile.vectors * tile.vector.nbytes
        if reach(tile) > 1 and panel + reach(tile) <= panels:
            wide = _open(tile, reach(tile), s, partial, c, at)
            wide, wait = _walk_panels(tile, reach(tile), wide, s, wait, a, right)
            end_sums(tile, wide, c + at, s.sums_pitch, accumulate)
            panel += reach(tile)
        else:
            sums = _open(tile, 1, s, partial, c, at)
            sums, wait = _walk_panels(tile, 1, sums, s, wait, a, right)
            end_sums(tile, sums, c + at, s.sums_pitch, accumulate)
            panel += 1
    s.wait = wait


def _add_columns(
    tile: Microkernel, is_line: bool, sums: Sums, a: Bytes, b: Bytes, stride: int
) -> Sums:
    """A transposed piece's worth of steps, or one."""
    vector, columns = tile.vector, []
    for v in range(tile.vectors):
        source = vector, tile.stored, b + v * vector.lanes * stride, stride
        columns.append(load_transposed(*source) if is_line else [gather(*source)])
    for step, rights in enumerate(zip(*columns, strict=True)):
        sums = add_outer_product(tile, sums, a + step * vector.itemsize, rights)
    return sums


@kernel
def multiply_columns(
    s: Slab,
    a: Bytes,
    b: Bytes,
    panels: int,
    partial: Bytes,
    c: Bytes,
    accumulate: int,
    *,
    tile: Microkernel,
) -> None:
    """The same for a b with dense columns, which are transposed in registers."""
    wait, size = s.wait, tile.stored.itemsize
    line = transposed_steps(tile.vector, tile.stored)
    whole = s.steps - s.steps % line
    for panel in range(panels):
        right, at = b + panel * s.panel_pitch, panel * tile.vectors * tile.vector.nbytes
        sums = _open(tile, 1, s, partial, c, at)
        for step in range(0, whole, line):
            wait = advance(s, wait, line * tile.panel_row_bytes)
            left = a + step * tile.vector.itemsize
            sums = _add_columns(tile, True, sums, left, right + step * size, s.b_stride)
        for step in range(whole, s.steps):
            left = a + step * tile.vector.itemsize
            sums = _add_columns(tile, False, sums, left, right + step * size, s.b_stride)
        end_sums(tile, sums, c + at, s.sums_pitch, accumulate)
    s.wait = wait


@functools.cache
def slab_routines(tile: Microkernel, heights: tuple[int, ...], by_columns: bool) -> Packed:
    """For 1 row, 2 rows and so on, the shortest that has as many. So no M needs another."""
    family = multiply_columns if by_columns else multiply_rows
    fitting = (min(h for h in heights if h > rows) for rows in range(max(heights)))
    return pack_list([family.compile(tile=replace(tile, rows=height)) for height in fitting])
