"""Mean and variance normalisation (CMVN) of each row of a clip, in place.

One pass sums a row and its squares, in float64 and in order, and a second applies the result. Rows
that are adjacent in memory are taken together, one in each lane.

A row is one feature over all of a clip's frames.
"""

import numpy as np

from dynops.compiler import Bytes, Pointer, Record, inline, kernel, maths, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.features.pipeline import LEAST_VARIANCE
from dynops.ops.audio.framing.cpu.batch import Batch, find_clip

DOUBLE = np.dtype(np.float64)


class Normalise(Record):
    """The arguments of `normalise`."""

    batch: Batch
    centres: int  # whether the mean is subtracted
    scales: int  # whether to divide by the standard deviation
    ddof: int  # the variance's divisor is the number of frames less this
    guard: float  # added to the standard deviation


@inline
def normalise_lanes(n: Normalise, vector: VectorType, start: Bytes, frames: int) -> None:
    """Normalise a vector of adjacent rows over their frames.

    The sums are of distances from the first frame, so that a large mean costs the variance no
    digits.
    """
    wide, stride = VectorType(DOUBLE, vector.lanes), n.batch.frame_stride
    origin, sums, squares = wide.load_from(start, vector.dtype), wide.splat(0), wide.splat(0)
    for frame in range(frames):
        distance = wide.load_from(start + frame * stride, vector.dtype) - origin
        sums, squares = sums + distance, squares + distance * distance
    shift, factor = sums / wide.splat(frames), wide.splat(1)
    if n.scales:
        variance = (squares - sums * shift) / wide.splat(max(frames - n.ddof, 1))
        factor /= maths.sqrt(simd.maximum(LEAST_VARIANCE, variance)) + n.guard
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
    """Normalise rows. A tile is a vector's worth of one clip's rows."""
    b, lanes = n.batch, vector.lanes
    for tile in range(first, stop):
        index, group = divmod(tile, (b.rows + lanes - 1) // lanes)
        clip, rows = find_clip(b, operands, index), min(lanes, b.rows - group * lanes)
        start = clip.results + group * lanes * b.row_stride
        # The silence after a silenced clip counts. Any other clip's filling does not.
        frames = clip.frames if b.is_silenced else clip.live
        if frames and rows == lanes and b.row_stride == vector.itemsize:
            normalise_lanes(n, vector, start, frames)
        elif frames:
            for row in range(rows):
                normalise_lanes(n, vector.with_lanes(1), start + row * b.row_stride, frames)
