"""Copying a block of a caller's matrix into a buffer, converting on the way."""

from collections.abc import Callable, Sequence

import numpy as np

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.floats import decode
from dynops.compiler.microkernel import PAIRS, Microkernel, earlier_of, later_of
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.compiler.values import shuffle
from dynops.core.dtypes import DType
from dynops.ops.matmul.settings import Matrix

PREFETCH_ROWS = 8
PIECE_BYTES = 32  # of a line, in a transpose. Less would fetch lines that share a set more often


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


def _is_plain_half(vector: VectorType, stored: DType) -> bool:
    return stored.itemsize == 2 and stored.isnative and vector.itemsize == 4 and vector.lanes >= 8


def transposed_steps(vector: VectorType, stored: DType) -> int:
    """How many numbers of each line `load_transposed` takes."""
    if _is_plain_half(vector, stored):
        return PIECE_BYTES // 2
    return min(vector.lanes, PIECE_BYTES // vector.itemsize)


def load_transposed(
    vector: VectorType, stored: DType, source: Bytes, stride: int
) -> Sequence[Value]:
    """Vectors whose lanes are `stride` apart in memory, for a few adjacent numbers.

    Halves are transposed before they are widened, which takes half the shuffles.
    """
    starts = [source + lane * stride for lane in range(vector.lanes)]

    def transposed(count: int, load: Callable[[Bytes], Value]) -> Sequence[Value]:
        """The loads move pieces into place, which leaves only small squares."""
        pieces = [*map(load, starts)]
        return simd.transpose([simd.concatenate(pieces[n::count]) for n in range(count)])

    if not _is_plain_half(vector, stored):
        piece = vector.with_lanes(transposed_steps(vector, stored))
        return transposed(piece.lanes, lambda start: piece.load_from(start, stored))
    if stored.name == "bfloat16":  # in memory, the first of two is the low half
        pairs = transposed(8, VectorType(PAIRS, 8).load)
        return [half(pair) for pair in pairs for half in (later_of, earlier_of)]
    # Each of these has two steps, in alternate granules.
    mixed = transposed(8, VectorType(np.dtype(np.uint16), 16).load)
    picks = ([16 * (n // 8) + 8 * side + n % 8 for n in range(vector.lanes)] for side in (0, 1))
    halves = (shuffle(each, each, own) for own in picks for each in mixed)
    return [decode(half, stored).astype(vector.dtype) for half in halves]


def gather(vector: VectorType, stored: DType, source: Bytes, stride: int, parts: int = 1) -> Value:
    """Entries of `parts` adjacent numbers each."""
    entry = vector.with_lanes(parts)
    return simd.concatenate(
        [entry.load_from(source + n * stride, stored) for n in range(vector.lanes // parts)]
    )


def prefetch_columns(vector: VectorType, start: Bytes, stride: int, number: int) -> None:
    """As many lines as a transposed piece holds, from the columns at `start` in turn."""
    count = max(1, vector.lanes * PIECE_BYTES // CACHE_LINE)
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
    done, steps = 0, transposed_steps(vector, stored)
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
    elif row_stride == stored.itemsize and rows >= steps:
        done = columns - columns % lanes
        for column in range(0, done, lanes):
            source, target = matrix + column * column_stride, place(copier, tile, buffer, 0, column)
            for next_row in range(0, rows, steps):
                row = min(next_row, rows - steps)  # a ragged end overlaps the piece before it
                following = source + lanes * column_stride
                prefetch_columns(vector, following, column_stride, next_row // steps)
                piece = load_transposed(vector, stored, source + row * row_stride, column_stride)
                store_rows(target + row * copier.row_pitch, copier.row_pitch, piece)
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
    row_pitch = tile.vectors * tile.vector.nbytes if row_pitch is None else row_pitch
    routine = copy_in.compile(tile=Microkernel(tile.vector, tile.vectors, matrix.dtype))
    return new_copier(routine, matrix, row_pitch, panel_pitch)


def to_rows(matrix: Matrix, tile: Microkernel, row_pitch: int) -> Packed:
    """The last row must have room for whole panels."""
    return to_panels(matrix, tile, tile.vectors * tile.vector.nbytes, row_pitch)
