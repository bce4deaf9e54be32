"""Streaming a b with dense columns: walk down a vector of them, transposing as it goes."""

from dynops.compiler import Bytes, Pointer, inline, kernel, pack_record
from dynops.compiler.microkernel import CHUNK, Microkernel
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.matmul.cpu import stream
from dynops.ops.matmul.cpu.grid import find_tile
from dynops.ops.matmul.cpu.packing import gather, load_transposed
from dynops.ops.matmul.cpu.stream import (
    Piece,
    StreamedProduct,
    add_to_rows,
    end_chunk,
    fill,
    write_sums,
)
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.steps import Launch

TURNS = 2  # more would crowd L1 when the columns are a power of two apart


def load_square(tile: Microkernel, b: Bytes, stride: int) -> Piece:
    return tuple((row,) for row in load_transposed(tile.vector, tile.stored, b, stride))


@inline
def walk_down(
    g: StreamedProduct,
    tile: Microkernel,
    rows: int,
    a: Bytes,
    b: Bytes,
    depth: int,
    partial: Bytes,
) -> None:
    """Whole squares. A few chunks take turns, so that the latencies of their sums overlap."""
    vector, size = tile.vector, tile.stored.itemsize
    stride, a_pitch = g.b_column, g.copy_a.row_pitch
    for start in range(0, depth, TURNS * CHUNK):
        stop = min(start + TURNS * CHUNK, depth)
        # What is read next: further down, or else the top of the next columns.
        ahead = (stop - start) * size if stop < depth else vector.lanes * stride - start * size
        for offset in range(start, min(start + CHUNK, stop), vector.lanes):
            step, at = offset, partial + start // CHUNK * rows * vector.nbytes
            is_new_line = offset * size % CACHE_LINE == 0
            while step < stop:
                piece = load_square(tile, b + step * size, stride)
                if is_new_line:
                    prefetch_lanes(vector, b + (step * size + ahead), stride)
                add_to_rows(
                    tile, piece, rows, a + step * vector.itemsize, a_pitch, at, vector.nbytes
                )
                step += CHUNK
                at += rows * vector.nbytes


def prefetch_lanes(vector: VectorType, start: Bytes, stride: int) -> None:
    for lane in range(vector.lanes):
        prefetch(start + lane * stride, to_l1=False)


@kernel
def stream_columns(
    g: StreamedProduct,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    tile: Microkernel,
) -> None:
    vector, stored = tile.vector, tile.stored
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
                    walk_down(g, tile, 1, a_buffer, source, whole, partial)
                else:
                    walk_down(g, tile, rows, a_buffer, source, whole, partial)
                for step in range(whole, depth):
                    last = ((gather(vector, stored, source + step * stored.itemsize, stride),),)
                    left = a_buffer + step * vector.itemsize
                    at = partial + step // CHUNK * chunk_pitch
                    add_to_rows(tile, last, rows, left, a_pitch, at, vector.nbytes)
                for chunk in range((depth + CHUNK - 1) // CHUNK):
                    for row in range(rows):
                        total = sums + (row * pitch + column * vector.itemsize)
                        end_chunk(vector, total, partial + (chunk * rows + row) * vector.nbytes)
        write_sums(g, vector, sums, c, rows, columns, lanes)


def launch(tiling: MatmulTiling) -> Launch:
    routine = stream_columns.compile(tile=tiling.tiles.registers)
    return Launch(routine, pack_record(StreamedProduct, **stream.fields(tiling)))
