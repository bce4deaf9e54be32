"""A cache-blocked strided copy, which moves elements as integers and so keeps every bit.

A copy is a batch of planes, cut into tiles. If the source is dense down a plane's columns and the
target along its rows, squares are transposed in registers, or a few channels are interleaved or
parted. Otherwise rows are copied, by vectors if they are dense and else element by element.
"""

from dataclasses import dataclass

import numpy as np

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.spec import ceil_div
from dynops.ops.convert_layout.cpu.tiling import SIDE_UNIT, LayoutTiling
from dynops.ops.convert_layout.settings import Copy
from dynops.runtime.cpu.planes import PlaneCopy, Planes, locate_tile
from dynops.runtime.cpu.steps import Launch

FEW = (2, 3, 4)  # counts of rows or columns that have their own code, as an image's channels do


@dataclass(frozen=True)
class Elements:
    """Elements of one size, moved as integers."""

    itemsize: int
    vector_bytes: int

    @property
    def side(self) -> int:
        """The side of a square of elements that fits the registers."""
        return min(self.vector_bytes // self.itemsize, SIDE_UNIT if self.itemsize == 1 else 8)

    @property
    def per_vector(self) -> int:
        return self.vector_bytes // self.itemsize

    @property
    def words(self) -> int:
        """How many lanes one element takes: two for a complex128, else one."""
        return ceil_div(self.itemsize, 8)

    def load(self, count: int, address: Bytes) -> Value:
        word = np.dtype(f"u{self.itemsize // self.words}")
        return VectorType(word, count * self.words).load(address)


class CopyOperands(Record):
    x: Bytes
    out: Bytes


class Plane(PlaneCopy):
    constant: Bytes  # the zeros that padding is copied from, or null to read `x`


def move_square(e: Elements, p: Plane, target: Bytes, source: Bytes) -> None:
    """Transpose one square, from the source's columns to the target's rows."""
    columns = [e.load(e.side, source + column * p.source_column) for column in range(e.side)]
    for row, values in enumerate(simd.transpose(columns, e.words)):
        simd.store(target + row * p.target_row, values)


def _regroup(e: Elements, values: Value, runs: int, length: int) -> Value:
    """Transpose `runs` runs of `length` elements that lie in one long vector."""
    order = np.arange(runs * length * e.words).reshape(runs, length, -1).swapaxes(0, 1)
    return shuffle(values, values, order.ravel().tolist())


def interleave_columns(e: Elements, count: int, p: Plane, target: Bytes, source: Bytes) -> None:
    """Interleave a few long columns, such as red, green and blue, into adjacent short rows."""
    # Four vectors concatenate evenly, so the last column repeats. `_regroup` drops the spares.
    columns = [e.load(e.side, source + min(n, count - 1) * p.source_column) for n in range(4)]
    simd.store(target, _regroup(e, simd.concatenate(columns), count, e.side))


def deinterleave_rows(e: Elements, count: int, p: Plane, target: Bytes, source: Bytes) -> None:
    """Part adjacent short columns, such as pixels, into `count` long rows."""
    rows, lanes = _regroup(e, e.load(count * e.side, source), e.side, count), e.side * e.words
    for row in range(count):
        simd.store(target + row * p.target_row, simd.take(rows, row * lanes, lanes))


@inline
def transpose(e: Elements, p: Plane, target: Bytes, source: Bytes, rows: int, columns: int) -> bool:
    """Copy a tile with vector transposes, or return False if its shape suits none of them.

    A ragged end overlaps what came before it.
    """
    side, size = e.side, e.itemsize
    if rows >= side and columns >= side:
        for next_row in range(0, rows, side):
            row = min(next_row, rows - side)
            for next_column in range(0, columns, side):
                column = min(next_column, columns - side)
                at = target + (row * p.target_row + column * size)
                move_square(e, p, at, source + (row * size + column * p.source_column))
    elif rows >= side and columns in FEW and p.target_row == columns * size:
        for next_row in range(0, rows, side):
            row = min(next_row, rows - side)
            at, start = target + row * p.target_row, source + row * size
            for count in FEW:  # unrolled, so that each count is a constant in its own branch
                if columns == count:
                    interleave_columns(e, count, p, at, start)
    elif columns >= side and rows in FEW and p.source_column == rows * size:
        for next_column in range(0, columns, side):
            column = min(next_column, columns - side)
            at, start = target + column * size, source + column * p.source_column
            for count in FEW:
                if rows == count:
                    deinterleave_rows(e, count, p, at, start)
    else:
        return False
    return True


@inline
def copy_rows(e: Elements, p: Plane, target: Bytes, source: Bytes, rows: int, columns: int) -> None:
    """Copy a tile row by row, with any strides."""
    size, step = e.itemsize, p.source_column
    # The zeros of padding count as dense, since they fill a whole vector.
    is_dense = p.target_column == size and (step == size or address_of(p.constant) != 0)
    lanes, last = e.per_vector, columns - e.per_vector  # the last vector may overlap another
    for row in range(rows):
        at, start = target + row * p.target_row, source + row * p.source_row
        if is_dense and last >= 0:
            for column in range(0, last, lanes):
                simd.store(at + column * size, e.load(lanes, start + column * step))
            simd.store(at + last * size, e.load(lanes, start + last * step))
        else:
            for column in range(columns):
                simd.store(at + column * p.target_column, e.load(1, start + column * step))


@kernel
def copy_planes(
    p: Plane, operands: CopyOperands, first: int, stop: int, scratch: Bytes, *, e: Elements
) -> None:
    origin = p.constant if address_of(p.constant) else operands.x
    is_transposed = p.source_row == e.itemsize and p.target_column == e.itemsize
    for number in range(first, stop):
        read, written, rows, columns = locate_tile(p, number)
        source, target = origin + read, operands.out + written
        if not (is_transposed and transpose(e, p, target, source, rows, columns)):
            copy_rows(e, p, target, source, rows, columns)


ZEROS = np.zeros(64, np.uint8)  # the source of padding, as long as the widest vector


def kernels(tiling: LayoutTiling) -> list[Launch]:
    routine = copy_planes.compile(e=Elements(tiling.itemsize, tiling.vector_bytes))
    return [Launch(routine, each) for each in map(_arguments, tiling.copies, tiling.planes)]


def _arguments(copy: Copy, planes: Planes) -> Packed:
    return planes.pack(
        Plane,
        constant=ZEROS if copy.source_offset is None else None,
        source_offset=copy.source_offset,
        target_offset=copy.target_offset,
    )
