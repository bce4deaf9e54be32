"""Packing: copying a block of a caller's matrix into panels, converting it on the way.

Dense rows are copied by vectors, dense columns are transposed in strips, and others are gathered.

The argument `tile` is the microkernel's shape, which sets the width of a panel.
"""

from collections.abc import Sequence

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import (
    Microkernel,
    store_vectors,
    zeros,
)
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import STRIP_BYTES, gather, load_transposed, transposed_steps
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.matmul.settings import Matrix

PREFETCH_ROWS = 8


class Copier(Record):
    """A copy between a matrix and a buffer.

    It runs as `routine(copier, buffer, matrix, rows, columns)`. The buffer is cut into panels,
    `tile.columns` wide. Panels side by side make plain rows.
    """

    routine: int
    row_stride: int  # bytes, in the matrix, as is the next
    column_stride: int
    row_pitch: int  # bytes, in the buffer, as is the next
    panel_pitch: int


@inline
def in_buffer(copier: Copier, tile: Microkernel, buffer: Bytes, row: int, column: int) -> Bytes:
    """The address of one element in the buffer's panels."""
    in_panel = column % tile.columns * tile.vector.itemsize
    return buffer + (
        row * copier.row_pitch + column // tile.columns * copier.panel_pitch + in_panel
    )


@inline
def pad_last_panel(
    copier: Copier, tile: Microkernel, buffer: Bytes, rows: int, columns: int
) -> None:
    """Zero a ragged last panel, since its spare columns are multiplied too."""
    for row in range(rows if columns % tile.columns else 0):  # empty if the last panel is full
        at = in_buffer(copier, tile, buffer, row, columns - columns % tile.columns)
        store_vectors(tile.vector, at, zeros(tile.vector, tile.vectors))


def copy_panel_row(tile: Microkernel, target: Bytes, source: Bytes, stride: int) -> None:
    vector = tile.vector
    for line in range(0, tile.panel_row_bytes, CACHE_LINE):
        prefetch(source + PREFETCH_ROWS * stride + line)
    for v in range(tile.vectors):
        value = vector.load_from(source + v * vector.lanes * tile.stored.itemsize, tile.stored)
        simd.store(target + v * vector.nbytes, value)


def prefetch_columns(vector: VectorType, start: Bytes, stride: int, number: int) -> None:
    """Prefetch as many cache lines as a strip holds, from the columns at `start` in turn."""
    count = max(1, vector.lanes * STRIP_BYTES // CACHE_LINE)
    for index in range(count):
        line, column = divmod(number * count + index, vector.lanes)
        prefetch(start + column * stride + line * CACHE_LINE)


def store_rows(target: Bytes, pitch: int, rows: Sequence[Value]) -> None:
    for index, row in enumerate(rows):
        simd.store(target + index * pitch, row)


@kernel
def copy_in(
    copier: Copier, buffer: Bytes, matrix: Bytes, rows: int, columns: int, *, tile: Microkernel
) -> None:
    vector, stored, lanes = tile.vector, tile.stored, tile.vector.lanes
    row_stride, column_stride = copier.row_stride, copier.column_stride
    pad_last_panel(copier, tile, buffer, rows, columns)
    done, steps = columns - columns % lanes, transposed_steps(vector, stored)
    if column_stride == stored.itemsize:
        for row in range(rows):
            source, target = matrix + row * row_stride, buffer + row * copier.row_pitch
            for _ in range(columns // tile.columns):
                copy_panel_row(tile, target, source, row_stride)
                source += tile.panel_row_bytes
                target += copier.panel_pitch
            for v in range(columns % tile.columns // lanes):
                value = vector.load_from(source + v * lanes * stored.itemsize, stored)
                simd.store(target + v * vector.nbytes, value)
    elif row_stride == stored.itemsize and rows >= steps:
        for column in range(0, done, lanes):
            source, target = (
                matrix + column * column_stride,
                in_buffer(copier, tile, buffer, 0, column),
            )
            for next_row in range(0, rows, steps):
                row = min(next_row, rows - steps)  # a ragged end overlaps the strip before it
                following = source + lanes * column_stride
                prefetch_columns(vector, following, column_stride, next_row // steps)
                strip = load_transposed(vector, stored, source + row * row_stride, column_stride)
                store_rows(target + row * copier.row_pitch, copier.row_pitch, strip)
    elif abs(column_stride) < abs(row_stride):
        for row in range(rows):
            for column in range(0, done, lanes):
                source = matrix + (row * row_stride + column * column_stride)
                value = gather(vector, stored, source, column_stride)
                simd.store(in_buffer(copier, tile, buffer, row, column), value)
    else:
        done = 0

    single = vector.with_lanes(1)
    for column in range(done, columns):
        source, target = matrix + column * column_stride, in_buffer(copier, tile, buffer, 0, column)
        for row in range(rows):
            value = single.load_from(source + row * row_stride, stored)
            simd.store(target + row * copier.row_pitch, value)


def new_copier(routine: object, matrix: Matrix, row_pitch: int, panel_pitch: int) -> Packed:
    return pack_record(
        Copier,
        routine=routine,
        row_stride=matrix.row_stride,
        column_stride=matrix.column_stride,
        row_pitch=row_pitch,
        panel_pitch=panel_pitch,
    )


def to_panels(
    matrix: Matrix, tile: Microkernel, panel_pitch: int, row_pitch: int | None = None
) -> Packed:
    """A copier into panels, whose rows are adjacent unless `row_pitch` says otherwise."""
    row_pitch = tile.sums_row_bytes if row_pitch is None else row_pitch
    routine = copy_in.compile(tile=Microkernel(tile.vector, tile.vectors, matrix.dtype))
    return new_copier(routine, matrix, row_pitch, panel_pitch)


def to_rows(matrix: Matrix, tile: Microkernel, row_pitch: int) -> Packed:
    """A copier into plain rows. The last row must have room for whole panels."""
    return to_panels(matrix, tile, tile.sums_row_bytes, row_pitch)
