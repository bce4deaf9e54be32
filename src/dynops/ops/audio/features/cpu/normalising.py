"""Giving each row of a clip a mean of 0 and a variance of 1. The sums are in float64, in order."""

import numpy as np

from dynops.compiler import Bytes, Pointer, Record, inline, kernel, maths, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE
from dynops.ops.audio.framing.cpu.batch import Batch, find_clip

DOUBLE = np.dtype(np.float64)


class Normalise(Record):
    """A tile is a vector's worth of one clip's rows."""

    batch: Batch
    rows: int
    row_stride: int
    centres: int
    scales: int
    ddof: int


@inline
def normalise_lanes(n: Normalise, vector: VectorType, start: Bytes, frames: int) -> None:
    """Distances are from the first frame, so that a large mean costs the variance no digits."""
    wide, stride = VectorType(DOUBLE, vector.lanes), n.batch.frame_stride
    origin, sums, squares = wide.load_from(start, vector.dtype), wide.splat(0), wide.splat(0)
    for frame in range(frames):
        distance = wide.load_from(start + frame * stride, vector.dtype) - origin
        sums, squares = sums + distance, squares + distance * distance
    shift, factor = sums / wide.splat(frames), wide.splat(1)
    if n.scales:
        variance = (squares - sums * shift) / wide.splat(max(frames - n.ddof, 1))
        factor /= maths.sqrt(simd.select(variance < LEAST_VARIANCE, LEAST_VARIANCE, variance))
    mean = origin + shift if n.centres else wide.splat(0)
    for frame in range(frames):
        at = start + frame * stride
        simd.store_as(at, (wide.load_from(at, vector.dtype) - mean) * factor, vector.dtype)


@kernel
def normalise(
    n: Normalise,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    lanes = vector.lanes
    for tile in range(first, stop):
        index, group = divmod(tile, (n.rows + lanes - 1) // lanes)
        clip, rows = find_clip(n.batch, operands, index), min(lanes, n.rows - group * lanes)
        start = clip.results + group * lanes * n.row_stride
        frames = clip.frames if n.batch.is_silenced else clip.live
        if frames and rows == lanes and n.row_stride == vector.itemsize:
            normalise_lanes(n, vector, start, frames)
        elif frames:
            for row in range(rows):
                normalise_lanes(n, vector.with_lanes(1), start + row * n.row_stride, frames)
