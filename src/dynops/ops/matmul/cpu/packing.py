"""Packing: copying a block of a caller's matrix into panels, converting it on the way.

Dense rows are copied by vectors, dense columns are transposed in strips, and others are gathered.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dynops.compiler import Bytes, Packed, Record, Routine, Value, inline, kernel, pack_record, simd
from dynops.compiler.microkernel import Microkernel, store_vectors, zeros
from dynops.compiler.strided_loads import STRIP_BYTES, Entries
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.matmul.settings import Matrix

PREFETCH_ROWS = 8


class Copier(Record):
    """A copy between a matrix and a buffer.

    It runs as `routine(copier, buffer, matrix, rows, columns)`. The buffer is cut into panels.
    Panels side by side make plain rows.
    """

    routine: int
    row_stride: int  # bytes, in the matrix, as is the next
    column_stride: int
    row_pitch: int  # bytes, in the buffer, as is the next
    panel_pitch: int


@dataclass(frozen=True)
class Panel:
    """One row of a panel: so many vectors of entries."""

    entries: Entries
    vectors: int

    @property
    def columns(self) -> int:
        return self.vectors * self.entries.count

    @property
    def nbytes(self) -> int:
        return self.vectors * self.entries.vector.nbytes

    def find(self, copier: Copier, buffer: Bytes, row: int, column: int) -> Bytes:
        """The address of one entry in the buffer's panels."""
        in_row = column % self.columns * self.entries.itemsize
        offset = row * copier.row_pitch + column // self.columns * copier.panel_pitch + in_row
        return buffer + offset


@inline
def pad_last_panel(copier: Copier, panel: Panel, buffer: Bytes, rows: int, columns: int) -> None:
    """Zero a ragged last panel, since its spare columns are multiplied too."""
    vector = panel.entries.vector
    for row in range(rows if columns % panel.columns else 0):  # empty if the last panel is full
        at = panel.find(copier, buffer, row, columns - columns % panel.columns)
        store_vectors(vector, at, zeros(vector, panel.vectors))


def copy_panel_row(panel: Panel, target: Bytes, source: Bytes, stride: int) -> None:
    entries, size = panel.entries, panel.entries.stored.itemsize
    for line in range(0, panel.columns * size, CACHE_LINE):
        prefetch(source + PREFETCH_ROWS * stride + line)
    starts = (source + v * entries.count * size for v in range(panel.vectors))
    store_vectors(entries.vector, target, [*map(entries.load, starts)])


@inline
def copy_rows(
    copier: Copier, panel: Panel, buffer: Bytes, matrix: Bytes, rows: int, columns: int
) -> None:
    """Copy dense rows."""
    entries, size, ragged = panel.entries, panel.entries.stored.itemsize, columns % panel.columns
    for row in range(rows):
        source, target = matrix + row * copier.row_stride, buffer + row * copier.row_pitch
        for _ in range(columns // panel.columns):
            copy_panel_row(panel, target, source, copier.row_stride)
            source, target = source + panel.columns * size, target + copier.panel_pitch
        if ragged:
            for part in entries.with_count(panel.columns).halvings:
                if ragged & part.count:
                    simd.store(target, part.load(source))
                    source, target = source + part.count * size, target + part.vector.nbytes


def prefetch_columns(entries: Entries, start: Bytes, stride: int, number: int) -> None:
    """Prefetch as many cache lines as a strip holds, from the columns at `start` in turn."""
    count = max(1, entries.count * STRIP_BYTES // CACHE_LINE)
    for index in range(count):
        line, column = divmod(number * count + index, entries.count)
        prefetch(start + column * stride + line * CACHE_LINE)


def store_rows(target: Bytes, pitch: int, rows: Sequence[Value]) -> None:
    for index, row in enumerate(rows):
        simd.store(target + index * pitch, row)


@inline
def copy_columns(
    copier: Copier, entries: Entries, target: Bytes, source: Bytes, rows: int, last: int
) -> None:
    """Copy one vector's worth of columns. Any beyond number `last` repeat that one."""
    steps, stride, pitch = entries.steps, copier.column_stride, copier.row_pitch
    if last == 0:
        for row in range(rows):
            entry = entries.with_count(1).load(source + row * copier.row_stride)
            simd.store(target + row * pitch, entry)
    elif copier.row_stride == entries.stored.itemsize and rows >= steps:
        for next_row in range(0, rows, steps):
            row = min(next_row, rows - steps)  # a ragged end overlaps the strip before it
            prefetch_columns(entries, source + (last + 1) * stride, stride, next_row // steps)
            strip = entries.transposed(source + row * entries.stored.itemsize, stride, last)
            store_rows(target + row * pitch, pitch, strip)
    else:
        for row in range(rows):
            gathered = entries.gather(source + row * copier.row_stride, stride, last)
            simd.store(target + row * pitch, gathered)


@kernel
def copy_in(
    copier: Copier, buffer: Bytes, matrix: Bytes, rows: int, columns: int, *, panel: Panel
) -> None:
    """Copy a block of the matrix into the buffer's panels, in the way that suits its strides."""
    entries, row_stride, column_stride = panel.entries, copier.row_stride, copier.column_stride
    if copier.panel_pitch != panel.nbytes:  # nothing reads past the end of a plain row
        pad_last_panel(copier, panel, buffer, rows, columns)
    if column_stride == entries.stored.itemsize:
        copy_rows(copier, panel, buffer, matrix, rows, columns)
        return
    # Where a row's entries are the closer ones, a few rows at a time keep to the order of memory.
    is_by_rows = abs(column_stride) < abs(row_stride) and row_stride != entries.stored.itemsize
    band = PREFETCH_ROWS // 2 if is_by_rows else max(rows, 1)
    for row in range(0, rows, band):
        for column in range(0, columns, entries.count):
            source = matrix + (row * row_stride + column * column_stride)
            target, last = panel.find(copier, buffer, row, column), columns - 1 - column
            depth = min(band, rows - row)
            copy_columns(copier, entries, target, source, depth, min(last, entries.count - 1))


def pack_copier(routine: Routine, matrix: Matrix, row_pitch: int, panel_pitch: int) -> Packed:
    return pack_record(
        Copier,
        routine=routine,
        row_stride=matrix.row_stride,
        column_stride=matrix.column_stride,
        row_pitch=row_pitch,
        panel_pitch=panel_pitch,
    )


def to_panels(matrix: Matrix, tile: Microkernel, row_pitch: int, panel_pitch: int) -> Packed:
    """A copier into panels as wide as `tile`."""
    panel = Panel(Entries(tile.vector, matrix.dtype, tile.parts), tile.vectors)
    return pack_copier(copy_in.compile(panel=panel), matrix, row_pitch, panel_pitch)


def to_rows(matrix: Matrix, tile: Microkernel, row_pitch: int) -> Packed:
    """A copier into plain rows, each of which must have room for whole vectors."""
    return to_panels(matrix, tile, row_pitch, panel_pitch=tile.sums_row_bytes)
