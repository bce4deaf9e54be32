"""The streaming strategies, for a few rows: b is read once, in place, in its own order.

A small piece of b is held in registers, and each row's sums pass through it from L1. That way
any number of rows runs the same code, and the short chains of FMAs overlap.
"""

from collections.abc import Iterable

from dynops.core.dtypes import DType
from dynops.lang import Bytes, Pointer, Value, generator, inline, kernel, pack_record, simd
from dynops.lang.register_tile import CHUNK
from dynops.lang.simd import Vector
from dynops.lang.system import CACHE_LINE, call, prefetch
from dynops.ops.matmul.copies import Copier, from_rows, load_transposed, to_rows
from dynops.ops.matmul.grid import Grid, find_tile, grid_fields
from dynops.ops.matmul.tiling import STREAM_VECTORS, MatmulTiling
from dynops.runtime.pool import Launch

STEPS = 4  # rows of b in a piece
LONE_STEPS = 8  # the same, under a single row of a
TURNS = 2  # more would crowd L1 when the columns are a power of two apart
PREFETCH_ROWS = 8

Piece = tuple[tuple[Value, ...], ...]  # for each k, adjacent vectors


class Stream(Grid):
    copy_a: Copier
    copy_c: Copier
    span: int  # how much of K the buffer for a holds
    a_buffer: int
    partial: int  # the sums of the chunks under way
    sums: int


@generator
def broadcast_steps(vector: Vector, steps: int, a: Bytes) -> tuple[Value, ...]:
    return tuple(vector.broadcast(a + k * vector.itemsize) for k in range(steps))


@generator
def add_products(vector: Vector, lefts: Iterable[Value], piece: Piece, partial: Bytes) -> None:
    sums = [vector.load(partial + v * vector.nbytes) for v in range(len(piece[0]))]
    for left, rights in zip(lefts, piece, strict=True):
        sums = [simd.fma(left, right, total) for right, total in zip(rights, sums, strict=True)]
    for v, total in enumerate(sums):
        simd.store(partial + v * vector.nbytes, total)


@generator
def add_piece(vector: Vector, piece: Piece, a: Bytes, partial: Bytes) -> None:
    add_products(vector, broadcast_steps(vector, len(piece), a), piece, partial)


@inline
def add_to_rows(
    vector: Vector, piece: Piece, rows: int, a: Bytes, a_pitch: int, partial: Bytes, pitch: int
) -> None:
    for row in range(rows):
        add_piece(vector, piece, a + row * a_pitch, partial + row * pitch)


@inline
def fill(vector: Vector, buffer: Bytes, nbytes: int, value: float) -> None:
    for at in range(0, nbytes, vector.nbytes):
        simd.store(buffer + at, vector.splat(value))


@inline
def end_chunk(vector: Vector, sums: Bytes, partial: Bytes) -> None:
    simd.store(sums, vector.load(sums) + vector.load(partial))
    simd.store(partial, vector.splat(0))


@inline
def write_sums(
    g: Stream, vector: Vector, sums: Bytes, c: Bytes, rows: int, columns: int, width: int
) -> None:
    """A ragged last group read the `width` columns that end with the tile's own."""
    ragged = columns % width
    whole = columns - ragged
    call(g.copy_c.routine, g.copy_c, sums, c, rows, whole)
    last = sums + (whole + width - ragged) * vector.itemsize
    call(g.copy_c.routine, g.copy_c, last, c + whole * g.c_column, rows, ragged)


@generator
def load_rows(vector: Vector, stored: DType, steps: int, b: Bytes, stride: int) -> Piece:
    width = vector.lanes * stored.itemsize
    for k in range(steps if steps == STEPS else 0):  # a lone row is better off without
        for line in range(0, STREAM_VECTORS * width, CACHE_LINE):
            prefetch(b + (PREFETCH_ROWS + k) * stride + line)
    return tuple(
        tuple(vector.load_from(b + k * stride + v * width, stored) for v in range(STREAM_VECTORS))
        for k in range(steps)
    )


@inline
def walk_alone(
    g: Stream, vector: Vector, stored: DType, a: Bytes, b: Bytes, columns: int, partial: Bytes
) -> None:
    """With a single row it is a that stays in registers."""
    lefts, width = broadcast_steps(vector, LONE_STEPS, a), STREAM_VECTORS * vector.lanes
    for column in range(0, columns, width):
        at = b + min(column, columns - width) * stored.itemsize
        piece = load_rows(vector, stored, LONE_STEPS, at, g.b_row)
        add_products(vector, lefts, piece, partial + column * vector.itemsize)


@kernel
def stream_rows(
    g: Stream,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: Vector,
    stored: DType,
) -> None:
    """For b with dense rows: walk along a few of them at a time."""
    a_buffer, partial, sums = scratch + g.a_buffer, scratch + g.partial, scratch + g.sums
    a_pitch, pitch, width = g.copy_a.row_pitch, g.copy_c.row_pitch, STREAM_VECTORS * vector.lanes
    for number in range(first, stop):
        a, b, c, _, rows, columns, k = find_tile(g, operands, number)
        fill(vector, partial, rows * pitch, 0.0)
        fill(vector, sums, rows * pitch, -0.0)  # adding to it changes no bit
        for start in range(0, k, CHUNK):
            depth = min(CHUNK, k - start)
            call(g.copy_a.routine, g.copy_a, a_buffer, a + start * g.a_column, rows, depth)
            right, step = b + start * g.b_row, 0
            while step < depth:
                left, source = a_buffer + step * vector.itemsize, right + step * g.b_row
                if rows == 1 and step + LONE_STEPS <= depth:
                    walk_alone(g, vector, stored, left, source, columns, partial)
                    step += LONE_STEPS
                    continue
                is_whole = step + STEPS <= depth
                for column in range(0, columns, width):
                    at = source + min(column, columns - width) * stored.itemsize
                    place = partial + column * vector.itemsize
                    if is_whole:
                        piece = load_rows(vector, stored, STEPS, at, g.b_row)
                        add_to_rows(vector, piece, rows, left, a_pitch, place, pitch)
                    else:
                        last = load_rows(vector, stored, 1, at, g.b_row)
                        add_to_rows(vector, last, rows, left, a_pitch, place, pitch)
                step += STEPS if is_whole else 1
            for offset in range(0, rows * pitch, vector.nbytes):
                end_chunk(vector, sums + offset, partial + offset)
        write_sums(g, vector, sums, c, rows, columns, width)


@generator
def load_square(vector: Vector, stored: DType, b: Bytes, stride: int) -> Piece:
    return tuple((row,) for row in load_transposed(vector, stored, b, stride))


@generator
def gather_row(vector: Vector, stored: DType, b: Bytes, stride: int) -> Piece:
    lanes = [vector.with_lanes(1).load_from(b + n * stride, stored) for n in range(vector.lanes)]
    return ((simd.concatenate(lanes),),)


@inline
def walk_down(
    g: Stream,
    vector: Vector,
    stored: DType,
    rows: int,
    a: Bytes,
    b: Bytes,
    depth: int,
    partial: Bytes,
) -> None:
    """Whole squares. A few chunks take turns, so that the latencies of their sums overlap."""
    lanes, size, stride, a_pitch = vector.lanes, stored.itemsize, g.b_column, g.copy_a.row_pitch
    for start in range(0, depth, TURNS * CHUNK):
        stop = min(start + TURNS * CHUNK, depth)
        # What is read next: further down, or else the top of the next columns.
        ahead = (stop - start) * size if stop < depth else lanes * stride - start * size
        for offset in range(start, min(start + CHUNK, stop), lanes):
            step, at = offset, partial + start // CHUNK * rows * vector.nbytes
            is_new_line = offset * size % CACHE_LINE == 0
            while step < stop:
                square = load_square(vector, stored, b + step * size, stride)
                if is_new_line:
                    prefetch_lanes(vector, b + (step * size + ahead), stride)
                add_to_rows(
                    vector, square, rows, a + step * vector.itemsize, a_pitch, at, vector.nbytes
                )
                step += CHUNK
                at += rows * vector.nbytes


@generator
def prefetch_lanes(vector: Vector, start: Bytes, stride: int) -> None:
    for lane in range(vector.lanes):
        prefetch(start + lane * stride)


@kernel
def stream_columns(
    g: Stream,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: Vector,
    stored: DType,
) -> None:
    """For b with dense columns: walk down a vector of them, transposing squares."""
    a_buffer, partial, sums = scratch + g.a_buffer, scratch + g.partial, scratch + g.sums
    a_pitch, pitch, lanes, stride = g.copy_a.row_pitch, g.copy_c.row_pitch, vector.lanes, g.b_column
    for number in range(first, stop):
        a, b, c, _, rows, columns, k = find_tile(g, operands, number)
        chunk_pitch = rows * vector.nbytes
        fill(vector, partial, g.span // CHUNK * chunk_pitch, 0.0)
        fill(vector, sums, rows * pitch, -0.0)
        for start in range(0, k, g.span):
            depth = min(g.span, k - start)
            whole = depth - depth % lanes
            call(g.copy_a.routine, g.copy_a, a_buffer, a + start * g.a_column, rows, depth)
            for column in range(0, columns, lanes):
                source = b + (start * stored.itemsize + min(column, columns - lanes) * stride)
                if rows == 1:  # the same, compiled without the loop over rows
                    walk_down(g, vector, stored, 1, a_buffer, source, whole, partial)
                else:
                    walk_down(g, vector, stored, rows, a_buffer, source, whole, partial)
                for step in range(whole, depth):
                    last = gather_row(vector, stored, source + step * stored.itemsize, stride)
                    left, at = (
                        a_buffer + step * vector.itemsize,
                        partial + step // CHUNK * chunk_pitch,
                    )
                    add_to_rows(vector, last, rows, left, a_pitch, at, vector.nbytes)
                for chunk in range((depth + CHUNK - 1) // CHUNK):
                    for row in range(rows):
                        total = sums + (row * pitch + column * vector.itemsize)
                        end_chunk(vector, total, partial + (chunk * rows + row) * vector.nbytes)
        write_sums(g, vector, sums, c, rows, columns, lanes)


def launch(tiling: MatmulTiling) -> Launch:
    p, tile = tiling.settings, tiling.register_tile
    arguments = pack_record(
        Stream,
        **grid_fields(tiling),
        copy_a=to_rows(p.a, tile, tiling.tiles.span * p.real.itemsize + CACHE_LINE),
        copy_c=from_rows(p.c, tile, tiling.tiles.sums_pitch),
        span=tiling.tiles.span,
        a_buffer=tiling.offset("a"),
        partial=tiling.offset("partial"),
        sums=tiling.offset("sums"),
    )
    walk = stream_rows if p.b.has_dense_rows else stream_columns
    return Launch(walk.compile(vector=tile.vector, stored=p.b.dtype), arguments)
