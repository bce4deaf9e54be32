"""The launches of a layout conversion. Elements are copied as integers, which keeps their bits."""

import math

import numpy as np

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.convert_layout.cuda.copying import copy_tiles
from dynops.ops.convert_layout.settings import Copy, copies
from dynops.runtime.cuda.launch import Address, Gpu, GridLaunch, power_of_two

TILE_ELEMENTS, TILE_SIDE, WIDEST_WORD = 4096, 64, 8
READ, WRITE = 0, 1


def _ordered_axes(copy: Copy, itemsize: int, word: int) -> list[BatchAxis]:
    """The axis along which the source is densest, then the target's, then the others."""
    axes = [*zip(copy.shape, copy.source_strides, copy.target_strides, strict=True)]
    axes.append((itemsize // word, word, word))
    axes.sort(key=lambda axis: -abs(axis[2]))
    merged = list(merge_axes(*zip(*axes, strict=True)))
    tiled: list[BatchAxis] = []
    for side in (WRITE, READ):
        densest = min(
            merged, key=lambda axis: abs(axis.strides[side]), default=BatchAxis(1, (0, 0))
        )
        tiled.insert(0, densest)
        merged = [axis for axis in merged if axis is not densest]
    return tiled + merged[::-1]


def _launch(copy: Copy, itemsize: int) -> GridLaunch:
    word = np.dtype(f"i{min(itemsize, WIDEST_WORD)}")
    axes = _ordered_axes(copy, itemsize, word.itemsize)
    shape = tuple(axis.length for axis in axes)
    rows = min(power_of_two(shape[0]), TILE_SIDE)
    columns = min(power_of_two(shape[1]), TILE_ELEMENTS // rows)
    rows = min(power_of_two(shape[0]), TILE_ELEMENTS // columns)
    arguments = {
        "source": None if copy.source_offset is None else Address("x", word, copy.source_offset),
        "target": Address("out", word, copy.target_offset),
        "shape": shape,
        "source_strides": tuple(axis.strides[READ] // word.itemsize for axis in axes),
        "target_strides": tuple(axis.strides[WRITE] // word.itemsize for axis in axes),
        "ROWS": rows,
        "COLUMNS": columns,
    }
    programs = ceil_div(shape[0], rows) * ceil_div(shape[1], columns) * math.prod(shape[2:])
    return GridLaunch(copy_tiles, programs, arguments)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[GridLaunch]:
    return [_launch(copy, outputs[0].dtype.itemsize) for copy in copies(call, outputs[0])]
