"""Each copy as a batch of planes, cut into tiles. A plane's rows run the way the target does."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.device import Device, with_scaled_caches
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.convert_layout.settings import Copy, copies
from dynops.runtime.cpu.tiling import CpuTiling, Step

BYTES_PER_NANOSECOND = 8
NO_AXIS = BatchAxis(1, (0, 0))
SIDE_UNIT = 16  # the largest square that is transposed in registers

CHOICES = {"l1_scale": (1, 0.25, 0.5, 2, 4, 8, 16)}


class Planes(NamedTuple):
    copy: Copy
    axes: tuple[BatchAxis, ...]  # strides are (source, target), here and below
    rows: BatchAxis
    columns: BatchAxis
    tile_rows: int
    tile_columns: int


@dataclass(frozen=True)
class LayoutTiling(CpuTiling):
    planes: tuple[Planes, ...]
    itemsize: int
    vector_bytes: int


def tile(
    call: Call, outputs: tuple[Spec, ...], device: Device, l1_scale: float = 1
) -> LayoutTiling:
    device = with_scaled_caches(device, l1_scale)
    itemsize = outputs[0].dtype.itemsize
    planes = tuple(_planes(copy, itemsize, device) for copy in copies(call, outputs[0]))
    steps = tuple(
        Step(
            p.copy.name,
            tile=f"{p.tile_rows} x {p.tile_columns}",
            tiles=math.prod(axis.length for axis in p.axes)
            * ceil_div(p.rows.length, p.tile_rows)
            * ceil_div(p.columns.length, p.tile_columns),
            tile_nanoseconds=10 + p.tile_rows * p.tile_columns * itemsize / BYTES_PER_NANOSECOND,
            max_threads=device.cores,
        )
        for p in planes
    )
    is_turned = planes[0].columns.strides[0] != itemsize == planes[0].rows.strides[0]
    strategy, why = "copy", "no other axis of x is denser than the result's innermost"
    if is_turned:
        strategy, why = "transpose", "x and the result are dense along different axes"
    return LayoutTiling(strategy, why, steps, (), planes, itemsize, device.vector_bits // 8)


def _planes(copy: Copy, itemsize: int, device: Device) -> Planes:
    described = zip(copy.shape, copy.source_strides, copy.target_strides, strict=True)
    in_target_order = sorted(described, key=lambda axis: -abs(axis[2]))
    axes = list(merge_axes(*zip(*in_target_order, strict=True)))
    columns = axes.pop() if axes else NO_AXIS
    rows = min(reversed(axes), key=lambda axis: abs(axis.strides[0]), default=NO_AXIS)
    if axes:
        axes.remove(rows)

    # A tile's part of the source and of the target fit L1 together.
    elements = device.l1_bytes // 2 // itemsize
    is_straight = abs(columns.strides[0]) <= abs(rows.strides[0]) or rows is NO_AXIS
    widest = elements if is_straight else max(math.isqrt(elements), elements // rows.length)
    tile_columns = _side(columns.length, widest)
    tile_rows = _side(rows.length, elements // tile_columns)
    return Planes(copy, tuple(axes), rows, columns, tile_rows, tile_columns)


def _side(length: int, most: int) -> int:
    """Nearly equal tiles, so that the last is not a sliver."""
    even = ceil_div(length, ceil_div(length, max(most, 1)))
    return min(length, ceil_div(even, SIDE_UNIT) * SIDE_UNIT if even > SIDE_UNIT else even)
