"""The walk of a strided copy: a batch of 2-D planes, each cut into tiles.

Only the walk is shared. A copy that keeps every bit moves integers, and transposes them in
registers, while one that converts must load numbers, so each has its own inner loops.
"""

import math
from typing import NamedTuple

from dynops.compiler import Packed, Pointer, Record, inline, pack_record
from dynops.core.batches import BatchAxis
from dynops.core.spec import ceil_div
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.tiling import Step

NO_AXIS = BatchAxis(1, (0, 0))


class PlaneCopy(Record):
    """What a kernel needs to find its tiles. Each kind of copy extends it."""

    axes: Pointer[Axis]  # the batch's axes, which lead from one plane to another
    rows: int  # the size of a plane in elements; the next three are in elements too
    columns: int
    tile_rows: int
    tile_columns: int
    source_offset: int  # in bytes from the source's address; all that follow are in bytes too
    source_row: int  # the stride from one row to the next
    source_column: int
    target_offset: int
    target_row: int
    target_column: int


class Planes(NamedTuple):
    """The axes and the tile of a copy. Each axis has a stride in the source, then in the target."""

    axes: list[BatchAxis]
    rows: BatchAxis
    columns: BatchAxis
    tile_rows: int
    tile_columns: int

    def step(self, name: str, tile_nanoseconds: float, cores: int) -> Step:
        axes, rows, columns, height, width = self
        tiles = ceil_div(rows.length, height) * ceil_div(columns.length, width)
        tiles *= math.prod(axis.length for axis in axes)
        return Step(name, f"{height} x {width}", tiles, tile_nanoseconds, cores)

    def pack(self, record: type[PlaneCopy], **values: object) -> Packed:
        """Fill a kernel's record. `values` has the two offsets, and the record's own fields."""
        axes, rows, columns, height, width = self
        return pack_record(
            record,
            axes=pack_axes(axes),
            rows=rows.length,
            columns=columns.length,
            tile_rows=height,
            tile_columns=width,
            source_row=rows.strides[0],
            source_column=columns.strides[0],
            target_row=rows.strides[1],
            target_column=columns.strides[1],
            **values,
        )


@inline
def locate_tile(p: PlaneCopy, number: int) -> tuple[int, int, int, int]:
    """A tile's offsets in the source and in the target, and its numbers of rows and columns."""
    rest, across = divmod(number, ceil_div(p.columns, p.tile_columns))
    plane, down = divmod(rest, ceil_div(p.rows, p.tile_rows))
    row, column = down * p.tile_rows, across * p.tile_columns
    source, target, _ = locate(p.axes, plane)
    source += p.source_offset + row * p.source_row + column * p.source_column
    target += p.target_offset + row * p.target_row + column * p.target_column
    return source, target, min(p.tile_rows, p.rows - row), min(p.tile_columns, p.columns - column)
