"""The narrow strategy, for a tall `a` with dense rows and a `b` with few columns.

A few rows times a transposed `b` become this once the whole product is transposed. So the large
operand is read once, along its rows, and never transposed: its numbers are only broadcast. They are
converted a cache line at a time, between the multiplications, which hides the wait for memory.

`b` is packed into panels. If its columns fill at most half a vector, each vector of sums holds two
rows of the result, interleaved. A group is the rows of `a` that are multiplied at once. The
argument `tile` is the microkernel's shape, whereas a tile of the result is a thread's unit of work.

K is cut at four levels. A span is what is packed of `b` at once. A chunk is `CHUNK` numbers, whose
products are summed from zero. A line is what is converted of each row at once: a cache line, or a
vector if that is more. A step is one number, or one pair.

A pair is two bfloat16 along K, which one dot instruction multiplies (`pairs.py`). That instruction
flushes subnormals to zero, so the kernel tracks the least exponents of both operands. If they are
too low, it computes the tile of the result again without pairs (`subnormals.py`).

Ragged ends are read by stepping back over earlier rows or numbers. `sizing/narrow.py` makes that
safe: it takes this strategy only if M is at least a group and K at least a line. It uses pairs only
if K is even.
"""

from dataclasses import replace

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import (
    CHUNK,
    UNROLL,
    Microkernel,
    add_products,
    end_sums,
    packed_strides,
    zeros,
)
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.epilogue import results_at, write_results
from dynops.ops.matmul.cpu.grid import Grid, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_panels
from dynops.ops.matmul.cpu.pairs import HALF, load_adjacent, numbers_per_step, to_pairs
from dynops.ops.matmul.cpu.sizing.narrow import narrow_tiles
from dynops.ops.matmul.cpu.subnormals import (
    NO_EXPONENT,
    initial_least,
    least_exponent,
    lower_least,
    may_flush,
)
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

AHEAD_BYTES = 512  # how far along its rows `a` is prefetched


class Fallback(Record):
    """A version of the kernel that uses no bfloat16 pairs, and its record."""

    routine: int
    arguments: Bytes


class Narrow(Grid):
    """The kernel's arguments. Its offsets are in the thread's scratch."""

    copy_b: Copier  # packs a span of `b`; for pairs, its routine returns their least exponent
    span: int  # how many numbers along K are packed at once
    a_buffer: Offset  # one converted line of each row of a group
    b_buffer: Offset  # the panels of one span
    sums: Offset  # the sums of a tile of the result, in plain rows
    least: Offset  # a vector of `a`'s least nonzero magnitudes, kept in memory to spare a register
    fallback: Fallback  # redoes a tile of the result in which pairs could have made a subnormal


def steps_in_a_line(tile: Microkernel, stored: DType) -> int:
    return max(tile.vector.lanes, CACHE_LINE // stored.itemsize // numbers_per_step(tile))


def convert_lines(
    tile: Microkernel,
    stored: DType,
    buffer: Bytes,
    a: Bytes,
    stride: int,
    ahead: int,
    least: Bytes,
) -> None:
    """Convert a cache line of each row of a group into `buffer`, and prefetch `ahead` bytes on."""
    vector, step_bytes = tile.vector, stored.itemsize * numbers_per_step(tile)

    def load(at: Bytes) -> Value:
        return load_adjacent(vector, at) if tile.paired else vector.load_from(at, stored)

    staged = list[Value]()
    for row in range(tile.rows):
        sources = [a + (row * tile.interleaved + n) * stride for n in range(tile.interleaved)]
        for source in sources:
            prefetch(source + ahead, to_l1=False)
        for step in range(0, steps_in_a_line(tile, stored), vector.lanes):
            values = [load(source + step * step_bytes) for source in sources]
            target = buffer + (row * tile.row_pitch + step * tile.interleaved * vector.itemsize)
            simd.store(target, simd.interleave(*values) if tile.interleaved > 1 else values[0])
            staged += values
    if tile.paired:
        # HALF is uint16: the magnitudes are compared as the bits of single bfloat16 numbers.
        simd.store(least, lower_least(vector.load(least).view(HALF), staged))


def repeat_columns(tile: Microkernel, at: Bytes) -> None:
    """Duplicate each number in a row of the panel, to match two interleaved rows of `a`."""
    half = tile.vector.with_lanes(tile.vector.lanes // 2).load(at)
    simd.store(at, simd.interleave(half, half))


def deinterleave_rows(tile: Microkernel, sums: Bytes) -> None:
    """Part each vector of sums into the two rows that it holds."""
    for row in range(tile.rows):
        at = sums + row * tile.vector.nbytes
        simd.store(at, simd.concatenate(simd.deinterleave(tile.vector.load(at))))


@inline
def multiply_span(
    g: Narrow,
    tile: Microkernel,
    stored: DType,
    a: Bytes,
    panel: Bytes,
    steps: int,
    sums: Bytes,
    is_first: bool,
    buffer: Bytes,
    least: Bytes,
) -> None:
    """Multiply a span of a group of rows by one panel, chunk by chunk.

    The first span's first chunk overwrites `sums`, and the others add to them.
    """
    line, size, strides = steps_in_a_line(tile, stored), tile.a_step, packed_strides(tile)
    step_bytes, chunk = stored.itemsize * numbers_per_step(tile), CHUNK // numbers_per_step(tile)
    # Near the span's end, the prefetch wraps round to the start of the next group's rows.
    to_next_rows = AHEAD_BYTES + tile.interleaved * tile.rows * g.a_row - steps * step_bytes
    for start in range(0, steps, chunk):
        partial = zeros(tile.vector, tile.rows * tile.vectors)
        step, stop = start, min(start + chunk, steps)
        while step + line <= stop:
            ahead = AHEAD_BYTES if (steps - step) * step_bytes > AHEAD_BYTES else to_next_rows
            convert_lines(tile, stored, buffer, a + step * step_bytes, g.a_row, ahead, least)
            for k in range(0, line, UNROLL):
                right = panel + (step + k) * tile.panel_row_bytes
                partial = add_products(tile, UNROLL, partial, buffer + k * size, right, strides)
            step += line
        if step < stop:  # the last line overlaps the one before it
            convert_lines(tile, stored, buffer, a + (stop - line) * step_bytes, g.a_row, 0, least)
            for k in range(step - stop, 0):  # only the new steps, counted back from the line's end
                right = panel + (stop + k) * tile.panel_row_bytes
                partial = add_products(tile, 1, partial, buffer + (line + k) * size, right, strides)
        pitch = tile.interleaved * g.epilogue.store.row_pitch
        end_sums(tile, partial, sums, pitch, accumulate=not (is_first and start == 0))


@kernel
def narrow(
    g: Narrow,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
    stored: DType,
) -> None:
    """Compute tiles of the result. `stored` is the dtype of `a`."""
    block, buffer, pitch = scratch + g.b_buffer, scratch + g.a_buffer, g.epilogue.store.row_pitch
    panels, panel_pitch = ceil_div(g.n, tile.columns), g.copy_b.panel_pitch
    sums, group = scratch + g.sums, tile.interleaved * tile.rows
    for number in range(first, stop):
        a, b, c, _, rows, n, k = find_tile(g, operands, number)
        # `least_a` is the address of a vector of magnitudes, and `least_b` is an exponent.
        least_a, least_b = scratch + g.least, NO_EXPONENT
        if tile.paired:
            simd.store(least_a, initial_least(tile.vector))
        for start in range(0, k, g.span):
            depth = min(g.span, k - start)
            # The routine returns the span's least exponent, which means something only for pairs.
            found = call(g.copy_b.routine, g.copy_b, block, b + start * g.b_row, depth, n)
            steps, least_b = depth // numbers_per_step(tile), min(least_b, found)
            if tile.interleaved > 1:
                for step in range(steps):
                    repeat_columns(tile, block + step * tile.panel_row_bytes)
            for row in range(0, rows, group):
                height = min(group, rows - row)  # a ragged group starts in the one before it
                left = a + ((row + height - group) * g.a_row + start * stored.itemsize)
                for panel in range(panels):
                    right = block + panel * panel_pitch
                    at = sums + (row * pitch + panel * tile.panel_row_bytes)
                    product = left, right, steps, at
                    multiply_span(g, tile, stored, *product, start == 0, buffer, least_a)
                if tile.interleaved > 1 and start + g.span >= k:
                    deinterleave_rows(tile, sums + row * pitch)
        if tile.paired and may_flush(least_exponent(tile.vector.load(least_a).view(HALF)), least_b):
            call(g.fallback.routine, g.fallback.arguments, operands, number, number + 1, scratch)
        else:
            whole, ragged = rows - rows % group, rows % group
            # A ragged group's sums begin with rows that it repeats. Its new rows start at `last`.
            last = sums + (whole + group - ragged) * pitch
            write_results(g.epilogue, sums, c, whole, n)
            write_results(g.epilogue, last, results_at(g.epilogue, c, whole, 0), ragged, n)


def launch(tiling: MatmulTiling) -> Launch:
    p, full, tiles = tiling.job.settings, tiling.job.full, tiling.tiles

    def variant(tile: Microkernel, **own: object) -> Launch:
        # All widths are compiled together, so that no shape needs another kernel.
        shapes = [replace(each, paired=tile.paired) for each in narrow_tiles(full)]
        routines = {each: narrow.compile(tile=each, stored=p.a.dtype) for each in shapes}
        return Launch(routines[tile], pack_grid(tiling, Narrow, span=tiles.span, **own))

    tile = tiles.registers
    pitches = tile.panel_row_bytes, tiles.b_pitch
    copy_b = to_panels(p.b, full, *pitches)
    plain = variant(replace(tile, paired=False), copy_b=copy_b, fallback=None)
    if not tile.paired:
        return plain
    copy_b = to_pairs(p.b, full, *pitches, k_runs_down=True)
    fallback = pack_record(Fallback, routine=plain.routine, arguments=plain.arguments)
    return variant(tile, copy_b=copy_b, fallback=fallback)
