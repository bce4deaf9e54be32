"""Streaming a b with dense rows: walk along a few of them at a time."""

from dataclasses import replace

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record
from dynops.compiler.microkernel import CHUNK, Microkernel
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.matmul.cpu import stream
from dynops.ops.matmul.cpu.grid import find_tile
from dynops.ops.matmul.cpu.pairs import load_two_runs, numbers_per_step, to_pairs
from dynops.ops.matmul.cpu.stream import (
    Piece,
    add_products,
    add_to_rows,
    broadcast_steps,
    end_chunk,
    fill,
    write_sums,
)
from dynops.ops.matmul.cpu.subnormals import (
    Twin,
    may_flush,
    run_twin,
    scan,
    start_watching,
    twin,
    watch,
)
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

PREFETCH_PIECES = 2
LONE_STEPS = 8  # in a piece, under a single row of a


class StreamRows(stream.StreamedProduct):
    least: int
    plain: Twin


def load_piece(tile: Microkernel, steps: int, b: Bytes, stride: int, least: Bytes) -> Piece:
    vector, width = tile.vector, tile.vector.lanes * tile.stored.itemsize
    if not tile.paired:
        rows = (b + k * stride for k in range(steps))
        return tuple(
            tuple(vector.load_from(row + v * width, tile.stored) for v in range(tile.vectors))
            for row in rows
        )
    piece = tuple(load_two_runs(tile, b + 2 * k * stride, stride) for k in range(steps))
    watch(tile, least, [words for step in piece for words in step])
    return piece


def prefetch_piece(tile: Microkernel, b: Bytes, stride: int) -> None:
    rows = tile.rows * numbers_per_step(tile)
    for row in range(PREFETCH_PIECES * rows, (PREFETCH_PIECES + 1) * rows):
        for line in range(0, tile.panel_row_bytes, CACHE_LINE):
            prefetch(b + row * stride + line)


@inline
def walk_alone(
    g: StreamRows,
    tile: Microkernel,
    a: Bytes,
    b: Bytes,
    columns: int,
    partial: Bytes,
    least: Bytes,
) -> None:
    """With a single row it is a that stays in registers."""
    lefts = broadcast_steps(tile.vector, LONE_STEPS, a)
    for column in range(0, columns, tile.columns):
        at = b + min(column, columns - tile.columns) * tile.stored.itemsize
        piece = load_piece(tile, LONE_STEPS, at, g.b_row, least)
        add_products(tile, lefts, piece, partial + column * tile.vector.itemsize)


@inline
def add_chunk(
    g: StreamRows,
    tile: Microkernel,
    rows: int,
    columns: int,
    steps: int,
    a: Bytes,
    b: Bytes,
    partial: Bytes,
    least: Bytes,
) -> None:
    a_pitch, pitch, size, step = g.copy_a.row_pitch, g.copy_c.row_pitch, tile.vector.itemsize, 0
    while step < steps:
        left, source = a + step * size, b + step * numbers_per_step(tile) * g.b_row
        if not tile.paired and rows == 1 and step + LONE_STEPS <= steps:
            walk_alone(g, tile, left, source, columns, partial, least)
            step += LONE_STEPS
            continue
        is_whole = step + tile.rows <= steps
        step += tile.rows if is_whole else 1
        for column in range(0, columns, tile.columns):
            at = source + min(column, columns - tile.columns) * tile.stored.itemsize
            if is_whole:
                prefetch_piece(tile, at, g.b_row)
                piece = load_piece(tile, tile.rows, at, g.b_row, least)
                add_to_rows(tile, piece, rows, left, a_pitch, partial + column * size, pitch)
            else:
                last = load_piece(tile, 1, at, g.b_row, least)
                add_to_rows(tile, last, rows, left, a_pitch, partial + column * size, pitch)


@kernel
def stream_rows(
    g: StreamRows,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    """Here the microkernel is the piece, and its rows are steps along K."""
    a_buffer, partial, sums = scratch + g.a_buffer, scratch + g.partial, scratch + g.sums
    vector, pitch = tile.vector, g.copy_c.row_pitch
    for number in range(first, stop):
        a, b, c, _, rows, columns, k = find_tile(g, operands, number)
        least_a, least_b = start_watching(tile, scratch + g.least)
        fill(vector, partial, rows * pitch, 0.0)
        fill(vector, sums, rows * pitch, -0.0)  # adding to it changes no bit
        for start in range(0, k, CHUNK):
            steps = min(CHUNK, k - start) // numbers_per_step(tile)
            call(g.copy_a.routine, g.copy_a, a_buffer, a + start * g.a_column, rows, steps)
            scan(tile, least_a, a_buffer, rows, g.copy_a.row_pitch, steps * vector.itemsize)
            add_chunk(
                g, tile, rows, columns, steps, a_buffer, b + start * g.b_row, partial, least_b
            )
            for offset in range(0, rows * pitch, vector.nbytes):
                end_chunk(vector, sums + offset, partial + offset)
        if may_flush(tile, least_a, least_b):
            run_twin(g.plain, operands, number, scratch)
        else:
            write_sums(g, vector, sums, c, rows, columns, tile.columns)


def launch(tiling: MatmulTiling) -> Launch:
    piece = tiling.tiles.registers
    fields = stream.fields(tiling) | {"least": tiling.offset("least")}
    assert piece
    plain = Launch(stream_rows.compile(tile=piece), pack_record(StreamRows, **fields, plain=None))
    if not tiling.tiles.is_paired:
        return plain
    words = replace(tiling.microkernel, paired=True)
    pitches = tiling.tiles.a_pitch, words.panel_row_bytes
    fields["copy_a"] = to_pairs(tiling.settings.a, words, *pitches, k_runs_down=False)
    arguments = pack_record(StreamRows, **fields, plain=twin(plain))
    return Launch(stream_rows.compile(tile=replace(piece, paired=True)), arguments)
