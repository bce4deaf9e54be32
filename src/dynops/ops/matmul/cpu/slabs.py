"""The loops around the microkernel in the blocked and streaming strategies.

A kernel multiplies a few rows of `a` by a slab of `b`: some panels side by side, no deeper than a
chunk. The rows of `a` are in a buffer, `row_pitch` apart. The slab is packed, or is read in place.

These loops differ from `multiply_panels` in that they resume a chunk's sums and prefetch the next
block. That state takes registers, which the LU and the DFT should not pay for.
"""

import functools
from dataclasses import replace

from dynops.compiler import Bytes, Packed, inline, kernel, pack_list
from dynops.compiler.microkernel import (
    UNROLL,
    Microkernel,
    Strides,
    Sums,
    add_all_products,
    add_outer_product,
    add_products,
    end_sums,
    load_vectors,
    prefetch_next_rows,
    start_sums,
    store_sums,
)
from dynops.compiler.strided_loads import Entries
from dynops.compiler.system import CACHE_LINE
from dynops.ops.matmul.cpu.complexes import combined
from dynops.ops.matmul.cpu.readahead import STREAMS, Readahead, advance
from dynops.ops.matmul.cpu.sizing.blocked import reach

LINES_OF_A = 2  # prefetched from each of the next rows, for each panel
FEW_ROWS = 4  # a group with no more than these prefetches no rows


class Slab(Readahead):
    """The strides and depth of the current slab, beside the progress of the readahead."""

    panel_pitch: int  # bytes between panels of `b`
    b_stride: int  # bytes from step to step, or from column to column if the columns are dense
    near: int  # bytes from what is being read to what is prefetched into L1
    steps: int  # the depth along K, in numbers or in bfloat16 pairs
    sums_pitch: int  # bytes between rows of sums
    resumes: int  # whether the sums start from `partial`, since the slab does not start a chunk
    suspends: int  # whether they go there, since it does not end one
    accumulates: int  # whether a chunk's sums are added to those of earlier chunks
    last_column: int  # of the slab, which a tile of one vector repeats in its spare lanes
    signs: Bytes  # for `combined`


def _load_sums(tile: Microkernel, panels: int, at: Bytes, pitch: int) -> Sums:
    rows = (
        load_vectors(tile.vector, at + row * pitch, panels * tile.vectors * tile.parts)
        for row in range(tile.rows)
    )
    return sum(rows, ())


def _strides(tile: Microkernel, s: Slab) -> Strides:
    return Strides(tile.row_pitch, tile.a_step, s.b_stride, s.panel_pitch, s.near)


@inline
def _walk_rows(
    tile: Microkernel, panels: int, sums: Sums, s: Slab, wait: int, a: Bytes, b: Bytes
) -> tuple[Sums, int]:
    """Add a slab's steps, from dense rows of `b`. Return the sums and the readahead's wait."""
    step_bytes = panels * tile.panel_row_bytes
    unroll = max(1, min(UNROLL, STREAMS * CACHE_LINE // step_bytes))  # a line for each stream
    for _ in range(s.steps // unroll):
        wait = advance(s, wait, unroll * step_bytes)
        sums = add_products(tile, unroll, sums, a, b, _strides(tile, s))
        a += unroll * tile.a_step
        b += unroll * s.b_stride
    return add_all_products(tile, 1, sums, a, b, _strides(tile, s), s.steps % unroll), wait


def _add_columns(
    tile: Microkernel, is_strip: bool, sums: Sums, a: Bytes, b: Bytes, s: Slab
) -> Sums:
    """Add the steps of one transposed strip of `b`'s columns, or else one gathered step."""
    entries, columns = Entries(tile.vector, tile.stored, tile.parts), []
    last = s.last_column if tile.vectors == 1 else None
    for v in range(tile.vectors):
        source = b + v * entries.count * s.b_stride, s.b_stride, last
        columns.append(entries.transposed(*source) if is_strip else [entries.gather(*source)])
    for step, rights in enumerate(zip(*columns, strict=True)):
        sums = add_outer_product(tile, sums, a + step * tile.a_step, rights, tile.row_pitch)
    return sums


@inline
def _walk_columns(
    tile: Microkernel, sums: Sums, s: Slab, wait: int, a: Bytes, b: Bytes
) -> tuple[Sums, int]:
    """Add a slab's steps, from dense columns of `b`. Return the sums and the readahead's wait."""
    strip, size = Entries(tile.vector, tile.stored, tile.parts).steps, tile.stored.itemsize
    whole = s.steps - s.steps % strip
    for step in range(0, whole, strip):
        wait = advance(s, wait, strip * tile.panel_row_bytes)
        sums = _add_columns(tile, True, sums, a + step * tile.a_step, b + step * size, s)
    for step in range(whole, s.steps):
        sums = _add_columns(tile, False, sums, a + step * tile.a_step, b + step * size, s)
    return sums, wait


@kernel
def multiply_group(
    s: Slab,
    a: Bytes,
    b: Bytes,
    panels: int,
    partial: Bytes,
    c: Bytes,
    *,
    tile: Microkernel,
    by_columns: bool,
) -> None:
    """Multiply one group of rows by a slab, and store the sums in `c` or add them to it.

    Between a chunk's slabs the sums wait in `partial`, where complex ones take twice the room.
    """
    wait, panel, pitch = s.wait, 0, tile.parts * s.sums_pitch
    # Take as many panels at once as the registers allow, and then the rest singly.
    for count in sorted({1 if by_columns else reach(tile, tile.rows), 1}, reverse=True):
        while panel + count <= panels:
            prefetch_next_rows(tile, a, panel, LINES_OF_A if tile.lines > FEW_ROWS else 0)
            right, at = b + panel * s.panel_pitch, panel * tile.sums_row_bytes
            if s.resumes:
                sums = _load_sums(tile, count, partial + tile.parts * at, pitch)
            else:
                sums = start_sums(tile, count, c + at, s.sums_pitch)
            if by_columns:
                sums, wait = _walk_columns(tile, sums, s, wait, a, right)
            else:
                sums, wait = _walk_rows(tile, count, sums, s, wait, a, right)
            if s.suspends:
                store_sums(tile, False, sums, partial + tile.parts * at, pitch)
            else:
                results = combined(tile, tile.vector, sums, s.signs)
                end_sums(tile, results, c + at, s.sums_pitch, s.accumulates)
            panel += count
    s.wait = wait


@functools.cache
def slab_routines(tile: Microkernel, heights: tuple[int, ...], by_columns: bool) -> Packed:
    """The kernels for 1 row, 2 rows and so on: for each, the least of `heights` that has enough."""
    fitting = (min(h for h in heights if h > rows) for rows in range(max(heights)))
    tiles = (replace(tile, rows=height) for height in fitting)
    return pack_list([multiply_group.compile(tile=each, by_columns=by_columns) for each in tiles])
