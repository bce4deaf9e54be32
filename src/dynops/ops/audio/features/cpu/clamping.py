"""Limiting each clip's features to a dynamic range below the clip's own peak, in place.

The first pass leaves the peak of each row in the workspace. The second takes the greatest of a
clip's, raises what lies too far below it, and rescales. A tile is one row of one clip: one
feature over its live frames, which are those that do not lie past the clip's end.
"""

import math

from dynops.compiler import Bytes, Offset, Pointer, Record, Value, inline, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.framing.cpu.batch import Batch, find_clip


class Clamp(Record):
    """The arguments of both passes."""

    batch: Batch
    peaks: Offset  # in the workspace: one number for each tile
    dynamic_range: float
    shift: float  # a clamped value x becomes (x + shift) * scale
    scale: float


@inline
def find_row(
    c: Clamp, vector: VectorType, operands: Pointer[Bytes], tile: int
) -> tuple[Bytes, int, int, int]:
    """A tile's row, its stride, its frames, and how many of them can be taken as whole vectors.

    Where the frames lie one after another, any equal share of their numbers serves as a row.
    """
    index, row = divmod(tile, c.batch.rows)
    clip, size = find_clip(c.batch, operands, index), vector.itemsize
    row_stride, stride = c.batch.row_stride, c.batch.frame_stride
    if row_stride == size and stride == c.batch.rows * size:
        row_stride, stride = clip.live * size, size
    whole = clip.live - clip.live % vector.lanes if stride == size else 0
    return clip.results + row * row_stride, stride, clip.live, whole


def higher(a: Value, b: Value) -> Value:
    """The greater of two values. A NaN comes through, as in NumPy."""
    return simd.select(a != a, a, simd.maximum(a, b))


@kernel
def find_peaks(
    c: Clamp, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    """Store the greatest value of each row, or a NaN if it has one."""
    single = vector.with_lanes(1)
    for tile in range(first, stop):
        row, stride, frames, whole = find_row(c, vector, operands, tile)
        # `simd.maximum` drops a NaN here, so `nans` keeps any that is seen.
        peaks, nans = vector.splat(-math.inf), vector.splat(-math.inf)
        for frame in range(0, whole, vector.lanes):
            value = vector.load(row + frame * vector.itemsize)
            peaks, nans = simd.maximum(value, peaks), simd.select(value != value, value, nans)
        peak = single.splat(simd.fold(higher(nans, peaks), higher))
        for frame in range(whole, frames):
            peak = higher(peak, single.load(row + frame * stride))
        simd.store(operands[c.batch.workspace] + (c.peaks + tile * vector.itemsize), peak)


def limit(c: Clamp, vector: VectorType, at: Bytes, peak: Value) -> None:
    """Clamp and rescale the vector at `at`."""
    lowest = vector.splat((peak - c.dynamic_range)[0])
    simd.store(at, (simd.maximum(vector.load(at), lowest) + c.shift) * c.scale)


@kernel
def clamp(
    c: Clamp, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    """Raise each row to within the dynamic range of its clip's peak, and rescale it."""
    single, rows = vector.with_lanes(1), c.batch.rows
    peak, peaks = single.splat(0), operands[c.batch.workspace] + c.peaks
    for tile in range(first, stop):
        if tile == first or tile % rows == 0:  # a new clip, whose peak is that of all its rows
            peak, first_row = single.splat(-math.inf), tile - tile % rows
            for other in range(first_row, first_row + rows):
                peak = higher(peak, single.load(peaks + other * vector.itemsize))
        row, stride, frames, whole = find_row(c, vector, operands, tile)
        for frame in range(0, whole, vector.lanes):
            limit(c, vector, row + frame * vector.itemsize, peak)
        for frame in range(whole, frames):
            limit(c, single, row + frame * stride, peak)
