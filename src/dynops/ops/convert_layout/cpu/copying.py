"""Copying a tile of a plane, bit for bit: by rows, by transposed squares, or one by one."""

from dataclasses import dataclass

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.spec import ceil_div
from dynops.ops.convert_layout.cpu.tiling import SIDE_UNIT, LayoutTiling, Planes
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.steps import Launch


@dataclass(frozen=True)
class Elements:
    """Elements of one size, moved as integers."""

    itemsize: int
    vector_bytes: int

    @property
    def side(self) -> int:
        """Of a square that fits the registers."""
        return min(self.vector_bytes // self.itemsize, SIDE_UNIT if self.itemsize == 1 else 8)

    @property
    def per_vector(self) -> int:
        return self.vector_bytes // self.itemsize

    @property
    def words(self) -> int:
        """Lanes for one element."""
        return ceil_div(self.itemsize, 8)

    def load(self, count: int, address: Bytes) -> Value:
        word = np.dtype(f"u{self.itemsize // self.words}")
        return VectorType(word, count * self.words).load(address)


class CopyOperands(Record):
    x: Bytes
    out: Bytes


class Plane(Record):
    axes: Pointer[Axis]
    constant: Bytes  # the source, if not null
    source_offset: int
    target_offset: int
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int
    source_row: int
    source_column: int
    target_row: int
    target_column: int


def move_square(e: Elements, p: Plane, target: Bytes, source: Bytes) -> None:
    columns = [e.load(e.side, source + column * p.source_column) for column in range(e.side)]
    for row, values in enumerate(simd.transpose(columns, e.words)):
        simd.store(target + row * p.target_row, values)


def _regroup(e: Elements, values: Value, runs: int, length: int) -> Value:
    """Transpose `runs` runs of `length` elements that lie in one long vector."""
    order = np.arange(runs * length * e.words).reshape(runs, length, -1).swapaxes(0, 1)
    return shuffle(values, values, order.ravel().tolist())


def weave(e: Elements, count: int, p: Plane, target: Bytes, source: Bytes) -> None:
    """A few long columns, such as red, green and blue, into rows that lie back to back."""
    columns = [e.load(e.side, source + min(n, count - 1) * p.source_column) for n in range(4)]
    simd.store(target, _regroup(e, simd.concatenate(columns), count, e.side))


def unweave(e: Elements, count: int, p: Plane, target: Bytes, source: Bytes) -> None:
    rows, lanes = _regroup(e, e.load(count * e.side, source), e.side, count), e.side * e.words
    for row in range(count):
        simd.store(target + row * p.target_row, simd.take(rows, row * lanes, lanes))


@inline
def transpose(e: Elements, p: Plane, target: Bytes, source: Bytes, rows: int, columns: int) -> bool:
    """False if the tile has no shape that vectors serve. Ragged ends overlap what came before."""
    side, size = e.side, e.itemsize
    if rows >= side and columns >= side:
        for next_row in range(0, rows, side):
            row = min(next_row, rows - side)
            for next_column in range(0, columns, side):
                column = min(next_column, columns - side)
                at = target + (row * p.target_row + column * size)
                move_square(e, p, at, source + (row * size + column * p.source_column))
    elif rows >= side and 2 <= columns <= 4 and p.target_row == columns * size:
        for next_row in range(0, rows, side):
            row = min(next_row, rows - side)
            at, start = target + row * p.target_row, source + row * size
            if columns == 2:
                weave(e, 2, p, at, start)
            elif columns == 3:
                weave(e, 3, p, at, start)
            else:
                weave(e, 4, p, at, start)
    elif columns >= side and 2 <= rows <= 4 and p.source_column == rows * size:
        for next_column in range(0, columns, side):
            column = min(next_column, columns - side)
            at, start = target + column * size, source + column * p.source_column
            if rows == 2:
                unweave(e, 2, p, at, start)
            elif rows == 3:
                unweave(e, 3, p, at, start)
            else:
                unweave(e, 4, p, at, start)
    else:
        return False
    return True


@inline
def copy_rows(e: Elements, p: Plane, target: Bytes, source: Bytes, rows: int, columns: int) -> None:
    size, step = e.itemsize, p.source_column
    is_dense = p.target_column == size and (step == size or address_of(p.constant) != 0)
    for row in range(rows):
        at, start = target + row * p.target_row, source + row * p.source_row
        if is_dense and columns >= e.per_vector:
            for next_column in range(0, columns, e.per_vector):
                column = min(next_column, columns - e.per_vector)
                simd.store(at + column * size, e.load(e.per_vector, start + column * step))
        else:
            for column in range(columns):
                simd.store(at + column * p.target_column, e.load(1, start + column * step))


@kernel
def copy_planes(
    p: Plane, operands: CopyOperands, first: int, stop: int, scratch: Bytes, *, e: Elements
) -> None:
    across = (p.columns + p.tile_columns - 1) // p.tile_columns
    per_plane = across * ((p.rows + p.tile_rows - 1) // p.tile_rows)
    origin = p.constant if address_of(p.constant) else operands.x + p.source_offset
    is_turned = p.source_row == e.itemsize and p.target_column == e.itemsize
    for number in range(first, stop):
        plane, within = divmod(number, per_plane)
        row, column = within // across * p.tile_rows, within % across * p.tile_columns
        rows, columns = min(p.tile_rows, p.rows - row), min(p.tile_columns, p.columns - column)
        in_source, in_target, _ = locate(p.axes, plane)
        source = origin + (in_source + row * p.source_row + column * p.source_column)
        in_target += p.target_offset + row * p.target_row + column * p.target_column
        if not (is_turned and transpose(e, p, operands.out + in_target, source, rows, columns)):
            copy_rows(e, p, operands.out + in_target, source, rows, columns)


ZEROS = np.zeros(64, np.uint8)  # the widest vector of any dtype


def kernels(tiling: LayoutTiling) -> list[Launch]:
    routine = copy_planes.compile(e=Elements(tiling.itemsize, tiling.vector_bytes))
    return [Launch(routine, _arguments(planes)) for planes in tiling.planes]


def _arguments(p: Planes) -> Packed:
    return pack_record(
        Plane,
        axes=pack_axes(p.axes),
        constant=ZEROS if p.copy.source_offset is None else None,
        source_offset=p.copy.source_offset,
        target_offset=p.copy.target_offset,
        rows=p.rows.length,
        columns=p.columns.length,
        tile_rows=p.tile_rows,
        tile_columns=p.tile_columns,
        source_row=p.rows.strides[0],
        source_column=p.columns.strides[0],
        target_row=p.rows.strides[1],
        target_column=p.columns.strides[1],
    )
