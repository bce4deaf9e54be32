"""Planes."""

import math
from typing import NamedTuple

from dynops.compiler import Packed, Pointer, Record, inline, pack_record
from dynops.core.batches import BatchAxis
from dynops.core.spec import ceil_div
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.tiling import Step

NO_AXIS = BatchAxis(1, (0, 0))


class PlaneCopy(Record):
    axes: Pointer[Axis]
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int
    source_offset: int  # in bytes, as are the strides that follow
    source_row: int
    source_column: int
    target_offset: int
    target_row: int
    target_column: int


class Planes(NamedTuple):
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
    rest, across = divmod(number, ceil_div(p.columns, p.tile_columns))
    plane, down = divmod(rest, ceil_div(p.rows, p.tile_rows))
    row, column = down * p.tile_rows, across * p.tile_columns
    source, target, _ = locate(p.axes, plane)
    source += p.source_offset + row * p.source_row + column * p.source_column
    target += p.target_offset + row * p.target_row + column * p.target_column
    return source, target, min(p.tile_rows, p.rows - row), min(p.tile_columns, p.columns - column)
