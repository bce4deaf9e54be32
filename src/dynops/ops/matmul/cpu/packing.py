"""Moving a block between a caller's matrix and a buffer, converting on the way."""

import math

import numpy as np

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import Microkernel
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.dtypes import DType
from dynops.ops.matmul.settings import Matrix

PREFETCH_ROWS = 8
SQUARE_SIDE = 8  # for results: few columns would not fill a larger one


class Copier(Record):
    """Runs as `routine(copier, buffer, matrix, rows, columns)`.

    The buffer is cut into panels, `tile.columns` wide. Panels side by side make plain rows.
    """

    routine: int
    row_stride: int  # in the matrix
    column_stride: int
    row_pitch: int  # in the buffer
    panel_pitch: int


@inline
def place(copier: Copier, tile: Microkernel, buffer: Bytes, row: int, column: int) -> Bytes:
    in_panel = column % tile.columns * tile.vector.itemsize
    return buffer + (
        row * copier.row_pitch + column // tile.columns * copier.panel_pitch + in_panel
    )


@inline
def pad_last_panel(
    copier: Copier, tile: Microkernel, buffer: Bytes, rows: int, columns: int
) -> None:
    """The rest of it is multiplied too: keep it harmless."""
    for row in range(rows if columns % tile.columns else 0):
        at = place(copier, tile, buffer, row, columns - columns % tile.columns)
        for v in range(tile.vectors):
            simd.store(at + v * tile.vector.nbytes, tile.vector.splat(0))


def copy_panel_row(tile: Microkernel, target: Bytes, source: Bytes, stride: int) -> None:
    vector = tile.vector
    for line in range(0, tile.panel_row_bytes, CACHE_LINE):
        prefetch(source + PREFETCH_ROWS * stride + line)
    for v in range(tile.vectors):
        value = vector.load_from(source + v * vector.lanes * tile.stored.itemsize, tile.stored)
        simd.store(target + v * vector.nbytes, value)


def load_transposed(
    vector: VectorType, stored: DType, source: Bytes, stride: int
) -> tuple[Value, ...]:
    """A square of numbers whose lanes are `stride` apart in memory."""
    starts = [source + lane * stride for lane in range(vector.lanes)]
    if stored == vector.dtype:
        return _transpose_granules(vector, starts, vector.nbytes)
    if stored.name == "bfloat16" and stored.isnative and vector.itemsize == 4 and vector.lanes > 4:
        # Transposed in pairs, for half the shuffles: each is just the top half of a float32.
        pairs = _transpose_granules(
            VectorType(np.dtype(np.uint32), vector.lanes), starts, 2 * vector.lanes
        )
        halves = (half for pair in pairs for half in (pair << 16, pair & 0xFFFF_0000))
        return tuple(half.view(np.float32) for half in halves)
    return simd.transpose([vector.load_from(start, stored) for start in starts])


def _transpose_granules(vector: VectorType, starts: list[Bytes], nbytes: int) -> tuple[Value, ...]:
    """The loads move granules into place, which leaves only small transposes."""
    granule = vector.granule
    narrow, rows = vector.with_lanes(granule), list[Value]()
    for offset in range(0, nbytes, narrow.nbytes):
        pieces = [narrow.load(start + offset) for start in starts]
        rows += simd.transpose([simd.concatenate(pieces[n::granule]) for n in range(granule)])
    return tuple(rows)


def gather(vector: VectorType, stored: DType, source: Bytes, stride: int) -> Value:
    single = vector.with_lanes(1)
    return simd.concatenate(
        [single.load_from(source + lane * stride, stored) for lane in range(vector.lanes)]
    )


def prefetch_square(
    vector: VectorType, stored: DType, start: Bytes, stride: int, number: int
) -> None:
    """One square's worth of lines from the rows at `start`, taking the rows in turn."""
    count = max(1, vector.lanes**2 * stored.itemsize // CACHE_LINE)
    for index in range(count):
        line = number * count + index
        row, column = line & (vector.lanes - 1), line >> (vector.lanes.bit_length() - 1)
        prefetch(start + row * stride + column * CACHE_LINE)


def store_rows(target: Bytes, pitch: int, rows: tuple[Value, ...]) -> None:
    for index, row in enumerate(rows):
        simd.store(target + index * pitch, row)


@kernel
def copy_in(
    copier: Copier, buffer: Bytes, matrix: Bytes, rows: int, columns: int, *, tile: Microkernel
) -> None:
    vector, stored, lanes = tile.vector, tile.stored, tile.vector.lanes
    row_stride, column_stride = copier.row_stride, copier.column_stride
    pad_last_panel(copier, tile, buffer, rows, columns)
    done = 0
    if column_stride == stored.itemsize:
        done = columns - columns % lanes
        for row in range(rows):
            source, target = matrix + row * row_stride, buffer + row * copier.row_pitch
            for _ in range(columns // tile.columns):
                copy_panel_row(tile, target, source, row_stride)
                source += tile.panel_row_bytes
                target += copier.panel_pitch
            for v in range(columns % tile.columns // lanes):
                value = vector.load_from(source + v * lanes * stored.itemsize, stored)
                simd.store(target + v * vector.nbytes, value)
    elif row_stride == stored.itemsize and rows >= lanes:
        done = columns - columns % lanes
        for column in range(0, done, lanes):
            source, target = matrix + column * column_stride, place(copier, tile, buffer, 0, column)
            for number in range((rows + lanes - 1) // lanes):
                row = min(number * lanes, rows - lanes)  # a ragged end overlaps the square before
                prefetch_square(
                    vector, stored, source + lanes * column_stride, column_stride, number
                )
                square = load_transposed(vector, stored, source + row * row_stride, column_stride)
                store_rows(target + row * copier.row_pitch, copier.row_pitch, square)
    elif abs(column_stride) < abs(row_stride):
        done = columns - columns % lanes
        for row in range(rows):
            for column in range(0, done, lanes):
                source = matrix + (row * row_stride + column * column_stride)
                value = gather(vector, stored, source, column_stride)
                simd.store(place(copier, tile, buffer, row, column), value)

    single = vector.with_lanes(1)
    for column in range(done, columns):
        source, target = matrix + column * column_stride, place(copier, tile, buffer, 0, column)
        for row in range(rows):
            value = single.load_from(source + row * row_stride, stored)
            simd.store(target + row * copier.row_pitch, value)


def store_result(address: Bytes, sums: Value, stored: DType) -> None:
    """Which of two NaNs survives depends on the order of operands, so all become the same one."""
    simd.store_as(address, simd.select(sums != sums, math.nan, sums), stored)


def store_transposed(
    copier: Copier, vector: VectorType, stored: DType, at: Bytes, source: Bytes
) -> None:
    rows = [vector.load(source + row * copier.row_pitch) for row in range(vector.lanes)]
    for index, column in enumerate(simd.transpose(rows)):
        store_result(at + index * copier.column_stride, column, stored)


def for_squares(vector: VectorType) -> VectorType:
    return vector.with_lanes(min(vector.lanes, SQUARE_SIDE))


@kernel
def copy_out(
    copier: Copier,
    buffer: Bytes,
    matrix: Bytes,
    rows: int,
    columns: int,
    *,
    vector: VectorType,
    stored: DType,
) -> None:
    """From plain rows."""
    single, stride = vector.with_lanes(1), copier.column_stride
    square, size = for_squares(vector), stored.itemsize
    if copier.row_stride == size != stride and min(rows, columns) >= square.lanes:
        for next_column in range(0, columns, square.lanes):
            column = min(next_column, columns - square.lanes)  # a ragged end overlaps
            for next_row in range(0, rows, square.lanes):
                row = min(next_row, rows - square.lanes)
                source = buffer + (row * copier.row_pitch + column * vector.itemsize)
                store_transposed(
                    copier, square, stored, matrix + (row * size + column * stride), source
                )
        return
    whole = columns - columns % vector.lanes if stride == stored.itemsize else 0
    for row in range(rows):
        source, target = buffer + row * copier.row_pitch, matrix + row * copier.row_stride
        for column in range(0, whole, vector.lanes):
            at = target + column * stored.itemsize
            prefetch(at + rows * copier.row_stride, True)  # the next call usually takes those rows
            store_result(at, vector.load(source + column * vector.itemsize), stored)
        for column in range(whole, columns):
            value = single.load(source + column * vector.itemsize)
            store_result(target + column * stride, value, stored)


def _copier(routine: object, matrix: Matrix, row_pitch: int, panel_pitch: int) -> Packed:
    return pack_record(
        Copier,
        routine=routine,
        row_stride=matrix.row_stride,
        column_stride=matrix.column_stride,
        row_pitch=row_pitch,
        panel_pitch=panel_pitch,
    )


def to_panels(matrix: Matrix, tile: Microkernel, panel_pitch: int, row_pitch: int = 0) -> Packed:
    routine = copy_in.compile(tile=Microkernel(tile.vector, tile.vectors, matrix.dtype))
    return _copier(routine, matrix, row_pitch or tile.vectors * tile.vector.nbytes, panel_pitch)


def to_rows(matrix: Matrix, tile: Microkernel, row_pitch: int) -> Packed:
    """The last row must have room for whole panels."""
    return to_panels(matrix, tile, tile.vectors * tile.vector.nbytes, row_pitch)


def from_rows(matrix: Matrix, tile: Microkernel, row_pitch: int) -> Packed:
    return _copier(copy_out.compile(vector=tile.vector, stored=matrix.dtype), matrix, row_pitch, 0)
