"""Limiting each clip to a range below its own peak: one pass to find that, and one to apply it."""

import math

from dynops.compiler import Bytes, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.pointers import as_int64
from dynops.compiler.simd import VectorType
from dynops.ops.stft.cpu.framing import ALL_ALIKE, count_frames
from dynops.runtime.cpu.batches import Axis, locate


class Clamp(Record):
    """A tile is one row of one clip."""

    axes: Pointer[Axis]
    output: int  # its place among the operands
    rows: int
    row_stride: int
    frames: int
    frame_stride: int
    lengths: int  # these three are as in `Framing`
    covered: int
    hop: int
    peaks: int  # in the workspace: one for each tile
    dynamic_range: float
    shift: float
    scale: float


@inline
def find_row(
    c: Clamp, vector: VectorType, operands: Pointer[Bytes], tile: int
) -> tuple[Bytes, int, int]:
    """The row, its frames, and how many of them can be taken as whole vectors."""
    clip, row = divmod(tile, c.rows)
    frames = c.frames
    if c.lengths != ALL_ALIKE:
        frames = count_frames(as_int64(operands[c.output + 1] + c.lengths)[clip], c.covered, c.hop)
    whole = frames - frames % vector.lanes if c.frame_stride == vector.itemsize else 0
    return operands[c.output] + (locate(c.axes, clip)[0] + row * c.row_stride), frames, whole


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
        row, frames, whole = find_row(c, vector, operands, tile)
        peaks, nans = vector.splat(-math.inf), vector.splat(-math.inf)
        for frame in range(0, whole, vector.lanes):
            value = vector.load(row + frame * vector.itemsize)
            peaks, nans = simd.maximum(value, peaks), simd.select(value != value, value, nans)
        peak = single.splat(highest(higher(nans, peaks)))
        for frame in range(whole, frames):
            peak = higher(peak, single.load(row + frame * c.frame_stride))
        simd.store(operands[c.output + 1] + (c.peaks + tile * vector.itemsize), peak)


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
                    peak, single.load(operands[c.output + 1] + (c.peaks + other * vector.itemsize))
                )
        row, frames, whole = find_row(c, vector, operands, tile)
        for frame in range(0, whole, vector.lanes):
            limit(c, vector, row + frame * vector.itemsize, peak)
        for frame in range(whole, frames):
            limit(c, single, row + frame * c.frame_stride, peak)
