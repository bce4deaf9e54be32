"""The blocked and streaming strategies: GEMM in the manner of BLIS, as one nest of loops.

A thread takes a tile of `c` through all of K, a span at a time, and keeps its sums in the scratch.
It cuts a span of `b` into blocks of columns, and a block along K into slabs. A slab is packed into
panels or read in place. Groups of rows of `a` pass over each slab, while the next block is
prefetched. The strategies differ only in their sizes. Threads share nothing, so they never wait for
each other.

A chunk is the entries along K whose products are summed from zero. The argument `tile` is the
microkernel's shape, and `t` is the tile of `c`. A pair is two bfloat16 along K (`pairs.py`). The
instruction that multiplies pairs flushes subnormals to zero, so the operands' least exponents
decide whether it is safe (`subnormals.py`).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dynops.compiler import (
    Bytes,
    Offset,
    Packed,
    Pointer,
    Record,
    inline,
    pack_record,
    simd,
    steering_kernel,
)
from dynops.compiler.microkernel import CHUNK, PAIRS, Microkernel
from dynops.compiler.panels import panel_bytes
from dynops.compiler.pointers import address_of, as_int64, local_record
from dynops.compiler.system import call
from dynops.core.spec import ceil_div, round_up
from dynops.ops.matmul.cpu.epilogue import results_at, write_results
from dynops.ops.matmul.cpu.grid import Grid, TileOperands, find_tile, pack_grid
from dynops.ops.matmul.cpu.packing import Copier, to_panels, to_rows
from dynops.ops.matmul.cpu.pairs import to_pairs
from dynops.ops.matmul.cpu.readahead import start_readahead
from dynops.ops.matmul.cpu.sizing.blocked import row_unit
from dynops.ops.matmul.cpu.slabs import Slab, slab_routines
from dynops.ops.matmul.cpu.subnormals import NO_EXPONENT, may_flush
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

UNFLUSHED_ROWS = 2  # subnormals are so rare that one short microkernel will do
NEAR_STEPS = 8  # how far ahead a slab is prefetched into L1


class Family(Record):
    """The compiled microkernels for 1 row, 2 rows and so on, up to `rows`."""

    routines: Pointer[int]
    rows: int


class BlockedProduct(Grid):
    """The kernel's arguments. Fields of type `Offset` are offsets in the thread's scratch."""

    span: int  # this and the next two are as in `Tiles`
    block_n: int
    slab: int
    family: Family
    unflushed: Family  # takes over where pairs could make a subnormal; null unless `a` is in pairs
    pair_shift: int  # 1 if a step along a slab is a pair, and else 0
    copy_a: Copier
    a_by_rows: int  # whether rows of `a` are copied just before their first use, not all at once
    a_buffer: Offset
    a_step: int  # bytes between the buffer's rows; 0 if every group reuses the same few
    a_chunk: int  # bytes from chunk to chunk of a span
    a_size: int  # bytes of an entry in the buffer
    copy_b: Copier  # null if `b` is read in place
    b_buffer: Offset
    b_size: int  # bytes of an entry of `b`
    b_is_packed: int  # whether `b` comes from `dynops.pack`
    b_exponent: int  # bytes from the start of a `b` that is packed in pairs to its least exponent
    panel_pitch: int  # bytes between panels; unused if `b` is packed, where it varies by chunk
    step_bytes: int  # the size of one row of a panel, as the microkernels read it
    b_stride: int  # this and the next are as in `Slab`
    near: int
    partial: Offset  # the sums of a chunk that takes several slabs
    sums: Offset  # the sums of the finished chunks
    sums_step: int  # bytes between rows of sums; 0 if K is one slab, so that groups reuse them


class Block(NamedTuple):
    """A block or a slab of `b`, within a tile."""

    start: int  # along K
    depth: int
    column: int
    columns: int


def steps_in(g: BlockedProduct, depth: int) -> int:
    """How many steps a microkernel takes for `depth` numbers along K, which may be in pairs."""
    return (depth + g.pair_shift) >> g.pair_shift


@inline
def packed_depth(g: BlockedProduct, start: int, k: int) -> int:
    """The depth of a packed `b`'s chunk that begins at `start`, rounded up to whole pairs."""
    return steps_in(g, min(CHUNK, k - start)) << g.pair_shift


@inline
def find_in_b(g: BlockedProduct, t: TileOperands, start: int, column: int) -> Bytes:
    """The address of row `start` and column `column` of a tile's part of `b`."""
    if not g.b_is_packed:
        return t.b + (start * g.b_row + column * g.b_column)
    return t.b + (start * g.b_row + (t.column + column) * packed_depth(g, start, t.k) * g.b_size)


@inline
def read_ahead_of(g: BlockedProduct, width: int, s: Slab, t: TileOperands, block: Block) -> None:
    """Start prefetching the block after this one, paced to arrive when this one is done."""
    start, column = block.start, block.column + block.columns
    if column == t.n:
        start, column = block.start + block.depth, 0
    depth, columns = min(g.span, t.k - start), min(g.block_n, t.n - column)
    runs, run_bytes, stride = depth, columns * g.b_size, g.b_row
    if g.b_is_packed:
        runs, run_bytes = 1, depth * columns * g.b_size
    elif abs(g.b_row) < abs(g.b_column):
        runs, run_bytes, stride = columns, depth * g.b_size, g.b_column
    groups = ceil_div(t.m, g.family.rows)
    steps = groups * max(1, block.columns // width) * max(1, block.depth >> g.pair_shift)
    source = find_in_b(g, t, start, column) if depth else t.b
    start_readahead(s, source, runs, run_bytes, stride, steps * g.step_bytes)


@inline
def copy_a(
    g: BlockedProduct, tile: Microkernel, buffer: Bytes, a: Bytes, rows: int, depth: int
) -> int:
    """Copy rows of `a` into the buffer, and fill up the last group with rows of zeros.

    Returns the least exponent, if `a` goes into pairs.
    """
    least = call(g.copy_a.routine, g.copy_a, buffer, a, rows, depth)
    for row in range(rows, round_up(rows, row_unit(tile))):
        simd.fill(tile.vector, buffer + row * tile.row_pitch, (depth + 1) * g.a_size, 0.0)
    # This is an odd depth where `b` is in pairs and `a` is not.
    if depth & g.pair_shift and not address_of(g.unflushed):
        for row in range(rows):  # the last pair's later half is 0, and adding -0 changes no bit
            at = buffer + (row * tile.row_pitch + depth * tile.vector.itemsize)
            simd.store(at, tile.vector.with_lanes(1).splat(-0.0))
    return least


@inline
def next_group(tile: Microkernel, family: Family, left: int) -> int:
    """How many of the remaining rows to take next. The last two groups are about equal."""
    if left <= family.rows:
        return left
    return min(family.rows, round_up(ceil_div(left, 2), row_unit(tile)))


@inline
def multiply_slab(
    g: BlockedProduct,
    tile: Microkernel,
    s: Slab,
    t: TileOperands,
    slab: Block,
    family: Family,
    a_buffer: Bytes,
    right: Bytes,
    scratch: Bytes,
) -> None:
    """Multiply all the rows of `t` by one slab, a group at a time.

    The last slab along K also writes the results.
    """
    width, size, row = tile.columns, tile.itemsize, 0
    in_chunk, stop = slab.start % tile.chunk, slab.start + slab.depth
    suspends = stop % tile.chunk * (stop < t.k)
    s.resumes, s.suspends, s.accumulates = in_chunk, suspends, slab.start // tile.chunk
    # In place, a ragged last panel overlaps the one before it. Its sums follow the others.
    is_padded = tile.vectors == 1 or g.b_is_packed or address_of(g.copy_b)
    ragged, s.last_column = 0 if is_padded else slab.columns % width, slab.columns - 1
    whole = slab.columns - ragged
    while row < t.m:
        rows, left = next_group(tile, family, t.m - row), a_buffer + row * g.a_step
        if g.a_by_rows and slab.column == 0 and in_chunk == 0:
            source = t.a + (slab.start * g.a_column + row * g.a_row)
            copy_a(g, tile, left, source, rows, min(tile.chunk, t.k - slab.start))
        left += in_chunk * g.a_size
        at, multiply = row * g.sums_step + slab.column * size, family.routines[rows - 1]
        partial, sums = scratch + (g.partial + tile.parts * at), scratch + (g.sums + at)
        call(multiply, s, left, right, ceil_div(whole, width), partial, sums)
        if ragged:
            last = right + (slab.columns - width) * g.b_column
            partial += tile.parts * whole * size
            call(multiply, s, left, last, 1, partial, sums + whole * size)
        if stop == t.k:
            results = results_at(g.epilogue, t.c, row, slab.column)
            write_results(g.epilogue, sums, results, rows, whole)
            if ragged:
                sums += (whole + width - ragged) * size
                last_results = results_at(g.epilogue, results, 0, whole)
                write_results(g.epilogue, sums, last_results, rows, ragged)
        row += rows


@steering_kernel
def blocked(
    g: BlockedProduct,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    """Compute tiles of the result: span by span, block by block, and slab by slab."""
    s, width = local_record(Slab), tile.columns
    s.b_stride, s.near, s.sums_pitch = g.b_stride, g.near, g.epilogue.store.row_pitch
    s.panel_pitch, s.signs = g.panel_pitch, g.signs
    for number in range(first, stop):
        t = find_tile(g, operands, number)
        family, least_a, least_b = g.family, NO_EXPONENT, NO_EXPONENT
        if g.b_is_packed and address_of(g.unflushed):
            least_b = as_int64(operands[g.b_operand] + g.b_exponent)[0]
        # A K of 0 still takes one empty slab, which writes the results.
        for top in range(0, max(t.k, 1), g.span):
            bottom = min(top + g.span, t.k)
            for column in range(0, t.n, g.block_n):
                columns = min(g.block_n, t.n - column)
                read_ahead_of(g, width, s, t, Block(top, bottom - top, column, columns))
                for start in range(top, max(bottom, 1), g.slab):
                    slab = Block(start, min(g.slab, t.k - start), column, columns)
                    a_buffer = scratch + (g.a_buffer + (start - top) // tile.chunk * g.a_chunk)
                    if not g.a_by_rows and column == 0 and start % tile.chunk == 0:
                        source, depth = t.a + start * g.a_column, min(tile.chunk, t.k - start)
                        least_a = min(least_a, copy_a(g, tile, a_buffer, source, t.m, depth))
                    right = find_in_b(g, t, start, column)
                    if address_of(g.copy_b):
                        buffer = scratch + g.b_buffer
                        found = call(g.copy_b.routine, g.copy_b, buffer, right, slab.depth, columns)
                        right, least_b = buffer, min(least_b, found)
                    if address_of(g.unflushed) and may_flush(least_a, least_b):
                        family = g.unflushed
                    s.steps = steps_in(g, slab.depth)
                    if g.b_is_packed:
                        s.panel_pitch = packed_depth(g, start, t.k) * width * g.b_size
                    multiply_slab(g, tile, s, t, slab, family, a_buffer, right, scratch)


def _family(tile: Microkernel, heights: tuple[int, ...], by_columns: bool = False) -> Packed:
    return pack_record(Family, routines=slab_routines(tile, heights, by_columns), rows=max(heights))


def launch(tiling: MatmulTiling) -> Launch:
    """Choose how `a` and `b` are copied, and fill the kernel's record."""
    p, tiles, tile = tiling.job.settings, tiling.tiles, tiling.tiles.registers
    b, width = p.b, tile.columns
    copy_b, panel_pitch, b_stride, unflushed = None, tiles.b_pitch, tile.panel_row_bytes, None
    in_place = not (p.packed or tiles.buffers["b buffer"])
    if tile.paired:
        copy_a = to_pairs(p.a, tile, tile.row_pitch, tile.panel_row_bytes, k_runs_down=False)
        unflushed = _family(replace(tile, flushes=False), (UNFLUSHED_ROWS,))
    else:
        copy_a = to_rows(p.a, tile, tile.row_pitch)
    if in_place:
        panel_pitch = width * b.column_stride
        b_stride = b.row_stride if b.has_dense_rows else b.column_stride
    elif not p.packed:
        copier = partial(to_pairs, k_runs_down=True) if tile.paired else to_panels
        copy_b = copier(b, tile, tile.panel_row_bytes, panel_pitch)
    arguments = pack_grid(
        tiling,
        BlockedProduct,
        span=tiles.span,
        block_n=tiles.block_n,
        slab=tiles.slab,
        family=_family(tile, tiles.heights, by_columns=in_place and not b.has_dense_rows),
        unflushed=unflushed,
        pair_shift=tile.stored == PAIRS,
        copy_a=copy_a,
        a_by_rows=p.a.has_dense_rows and not tile.paired,
        a_step=tiles.a_pitch,
        a_chunk=tiles.tile_m * tile.row_pitch,
        a_size=2 if tile.paired else tile.itemsize,
        copy_b=copy_b,
        b_size=b.dtype.itemsize,
        b_is_packed=p.packed,
        b_exponent=panel_bytes(p.k, p.n, width, b.dtype),
        panel_pitch=panel_pitch,
        step_bytes=tile.panel_row_bytes,
        b_stride=b_stride,
        near=NEAR_STEPS * (panel_pitch if in_place else b_stride),
        sums_step=tiles.sums_pitch if tiling.job.depth > tiles.slab else 0,
    )
    routine = blocked.compile(tile=Microkernel(tile.vector, tile.vectors, p.dtype, tile.rows))
    return Launch(routine, arguments)
