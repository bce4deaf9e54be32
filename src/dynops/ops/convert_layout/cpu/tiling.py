"""The tiling of a layout conversion: each strided copy becomes a batch of tiled planes."""

import math
from dataclasses import dataclass

from dynops.core.batches import merge_axes
from dynops.core.device import Device, with_scaled_caches
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, round_up
from dynops.ops.convert_layout.settings import Copy, copies
from dynops.runtime.cpu.planes import NO_AXIS, Planes
from dynops.runtime.cpu.tiling import CpuTiling

TILE_NANOSECONDS, BYTES_PER_NANOSECOND = 10, 8  # to find a tile, and to copy it
SIDE_UNIT = 16  # the largest square that is transposed in registers

CHOICES = {"l1_scale": (1, 0.25, 0.5, 2, 4, 8, 16)}


@dataclass(frozen=True)
class LayoutTiling(CpuTiling):
    copies: list[Copy]
    planes: list[Planes]  # for each copy
    itemsize: int
    vector_bytes: int


def tile(
    call: Call, outputs: tuple[Spec, ...], device: Device, l1_scale: float = 1
) -> LayoutTiling:
    device = with_scaled_caches(device, l1_scale)
    itemsize, boxes = outputs[0].dtype.itemsize, copies(call, outputs[0])
    planes, steps = [_planes(box, itemsize, device) for box in boxes], []
    for box, p in zip(boxes, planes, strict=True):
        copying = p.tile_rows * p.tile_columns * itemsize / BYTES_PER_NANOSECOND
        steps.append(p.step(box.name, TILE_NANOSECONDS + copying, device.cores))
    is_transposed = planes[0].columns.strides[0] != itemsize == planes[0].rows.strides[0]
    strategy, why = "copy", "no other axis of x is denser than the result's innermost"
    if is_transposed:
        strategy, why = "transpose", "x and the result are dense along different axes"
    vector_bytes = device.vector_bits // 8
    return LayoutTiling(strategy, why, tuple(steps), (), boxes, planes, itemsize, vector_bytes)


def _planes(copy: Copy, itemsize: int, device: Device) -> Planes:
    """Choose a plane: rows run along the target's densest axis, columns along the source's."""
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
    return Planes(axes, rows, columns, tile_rows, tile_columns)


def _side(length: int, most: int) -> int:
    """A tile's side, of about `most`, chosen so that the last tile is not a sliver."""
    even = ceil_div(length, ceil_div(length, max(most, 1)))
    return min(length, round_up(even, SIDE_UNIT) if even > SIDE_UNIT else even)
