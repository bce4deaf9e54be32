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
    ROWS,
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
)
from dynops.compiler.pointers import address_of
from dynops.compiler.strided_loads import gather, load_transposed, transposed_steps
from dynops.compiler.system import CACHE_LINE
from dynops.ops.matmul.cpu.readahead import STREAMS, Readahead, advance

LINES_OF_A = 2  # prefetched from each of the next rows, for each panel
FEW_ROWS = 4  # a group with no more than these prefetches no rows


class Slab(Readahead):
    """The strides and depth of the current slab, beside the progress of the readahead."""

    panel_pitch: int  # bytes between panels of `b`
    b_stride: int  # bytes from step to step, or from column to column if the columns are dense
    near: int  # bytes from what is being read to what is prefetched into L1
    steps: int  # the depth along K, in numbers or in bfloat16 pairs
    sums_pitch: int  # bytes between rows of sums


def reach(tile: Microkernel) -> int:
    """How many panels to take at once. More hide more latency, of both FMAs and memory."""
    has_32_registers = tile.vector.nbytes == CACHE_LINE or tile.vectors > 2
    most_sums = ROWS * (4 if has_32_registers else 2)
    return 1 << (most_sums // (tile.rows * tile.vectors)).bit_length() - 1


def _load_sums(tile: Microkernel, panels: int, at: Bytes, pitch: int) -> Sums:
    rows = (
        load_vectors(tile.vector, at + row * pitch, panels * tile.vectors)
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
    tile: Microkernel, is_strip: bool, sums: Sums, a: Bytes, b: Bytes, stride: int
) -> Sums:
    """Add the steps of one transposed strip of `b`'s columns, or else one gathered step."""
    vector, columns = tile.vector, []
    for v in range(tile.vectors):
        source = vector, tile.stored, b + v * vector.lanes * stride, stride
        columns.append(load_transposed(*source) if is_strip else [gather(*source)])
    for step, rights in enumerate(zip(*columns, strict=True)):
        sums = add_outer_product(tile, sums, a + step * vector.itemsize, rights, tile.row_pitch)
    return sums


@inline
def _walk_columns(
    tile: Microkernel, sums: Sums, s: Slab, wait: int, a: Bytes, b: Bytes
) -> tuple[Sums, int]:
    """Add a slab's steps, from dense columns of `b`. Return the sums and the readahead's wait."""
    strip, size = transposed_steps(tile.vector, tile.stored), tile.stored.itemsize
    whole = s.steps - s.steps % strip
    for step in range(0, whole, strip):
        wait = advance(s, wait, strip * tile.panel_row_bytes)
        sums = _add_columns(tile, True, sums, a + step * tile.a_step, b + step * size, s.b_stride)
    for step in range(whole, s.steps):
        sums = _add_columns(tile, False, sums, a + step * tile.a_step, b + step * size, s.b_stride)
    return sums, wait


@kernel
def multiply_group(
    s: Slab,
    a: Bytes,
    b: Bytes,
    panels: int,
    partial: Bytes,
    c: Bytes,
    accumulate: int,
    *,
    tile: Microkernel,
    by_columns: bool,
) -> None:
    """Multiply one group of rows by a slab, and store the sums in `c` or add them to it.

    The sums start from `partial`, unless that is null.
    """
    wait, panel = s.wait, 0
    # Take as many panels at once as the registers allow, and then the rest singly.
    for count in sorted({1 if by_columns else reach(tile), 1}, reverse=True):
        while panel + count <= panels:
            prefetch_next_rows(tile, a, panel, LINES_OF_A if tile.rows > FEW_ROWS else 0)
            right, at = b + panel * s.panel_pitch, panel * tile.sums_row_bytes
            sums = start_sums(tile, count, c + at, s.sums_pitch)
            if address_of(partial):
                sums = _load_sums(tile, count, partial + at, s.sums_pitch)
            if by_columns:
                sums, wait = _walk_columns(tile, sums, s, wait, a, right)
            else:
                sums, wait = _walk_rows(tile, count, sums, s, wait, a, right)
            end_sums(tile, sums, c + at, s.sums_pitch, accumulate)
            panel += count
    s.wait = wait


@functools.cache
def slab_routines(tile: Microkernel, heights: tuple[int, ...], by_columns: bool) -> Packed:
    """The kernels for 1 row, 2 rows and so on: for each, the least of `heights` that has enough."""
    fitting = (min(h for h in heights if h > rows) for rows in range(max(heights)))
    tiles = (replace(tile, rows=height) for height in fitting)
    return pack_list([multiply_group.compile(tile=each, by_columns=by_columns) for each in tiles])
