"""Limiting each clip to a range below its own peak: one pass to find that, and one to apply it."""

import math

from dynops.compiler import Bytes, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.framing.cpu.batch import Batch, find_clip


class Clamp(Record):
    """A tile is one row of one clip."""

    batch: Batch
    rows: int
    row_stride: int
    peaks: int  # in the workspace: one for each tile
    dynamic_range: float
    shift: float
    scale: float


@inline
def find_row(
    c: Clamp, vector: VectorType, operands: Pointer[Bytes], tile: int
) -> tuple[Bytes, int, int, int]:
    """The row, its stride, its frames, and how many of them can be taken as whole vectors.

    Where frames lie one after the other, any equal share of their numbers does as well.
    """
    index, row = divmod(tile, c.rows)
    clip, size = find_clip(c.batch, operands, index), vector.itemsize
    row_stride, stride = c.row_stride, c.batch.frame_stride
    if row_stride == size and stride == c.rows * size:
        row_stride, stride = clip.live * size, size
    whole = clip.live - clip.live % vector.lanes if stride == size else 0
    return clip.results + row * row_stride, stride, clip.live, whole


def higher(a: Value, b: Value) -> Value:
    """A NaN comes through, as in NumPy."""
    return simd.select(a != a, a, simd.maximum(a, b))


def highest(value: Value) -> Value:
    return simd.fold(value, higher)


@kernel
def find_peaks(
    c: Clamp, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    single = vector.with_lanes(1)
    for tile in range(first, stop):
        row, stride, frames, whole = find_row(c, vector, operands, tile)
        peaks, nans = vector.splat(-math.inf), vector.splat(-math.inf)
        for frame in range(0, whole, vector.lanes):
            value = vector.load(row + frame * vector.itemsize)
            peaks, nans = simd.maximum(value, peaks), simd.select(value != value, value, nans)
        peak = single.splat(highest(higher(nans, peaks)))
        for frame in range(whole, frames):
            peak = higher(peak, single.load(row + frame * stride))
        simd.store(operands[c.batch.workspace] + (c.peaks + tile * vector.itemsize), peak)


def limit(c: Clamp, vector: VectorType, at: Bytes, peak: Value) -> None:
    lowest = vector.splat((peak - c.dynamic_range)[0])
    simd.store(at, (simd.maximum(vector.load(at), lowest) + c.shift) * c.scale)


@kernel
def clamp(
    c: Clamp, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    single = vector.with_lanes(1)
    peak = single.splat(0)
    for tile in range(first, stop):
        if tile == first or tile % c.rows == 0:
            peak = single.splat(-math.inf)
            for other in range(tile - tile % c.rows, tile - tile % c.rows + c.rows):
                peak = higher(
                    peak,
                    single.load(operands[c.batch.workspace] + (c.peaks + other * vector.itemsize)),
                )
        row, stride, frames, whole = find_row(c, vector, operands, tile)
        for frame in range(0, whole, vector.lanes):
            limit(c, vector, row + frame * vector.itemsize, peak)
        for frame in range(whole, frames):
            limit(c, single, row + frame * stride, peak)
