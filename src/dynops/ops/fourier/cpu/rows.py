"""Stages that work along one frame, held as an ordinary complex array: a row.

Bluestein's convolution uses them to multiply by its chirp, and to post-process a real frame.

To weigh a row is to multiply it by a table, entry by entry. A convolution takes one frame at a
time, so the kernels here read only frame 0 of the tile.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Packed, inline, kernel, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import Weighting, load_weighed
from dynops.ops.fourier.cpu.preprocessing import process_mirrored
from dynops.ops.fourier.cpu.schedule import FftSchedule
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, stage

OF_THE_TILE = -1  # in place of an offset into the scratch: the frame's own source or target


class Source(NamedTuple):
    """A row to read, and what to multiply it by."""

    offset: int  # in the scratch, or OF_THE_TILE
    weights: Array | None  # None for the tile's own: the window
    weighting: Weighting


class Weighed(Stage):
    """A stage that reads a `Source`."""

    source: int  # offset in the scratch, or OF_THE_TILE
    weights: Bytes  # null for the tile's window


@inline
def source_row(stage: Weighed, tile: FrameTile, frame: int) -> tuple[Bytes, Bytes]:
    """The addresses of the row that a stage reads for one frame, and of its weights."""
    source = tile.sources[frame] if stage.source == OF_THE_TILE else tile.scratch + stage.source
    return source, stage.weights if address_of(stage.weights) else tile.weights


@inline
def target_row(target: int, tile: FrameTile, frame: int) -> Bytes:
    """The address of the row that a stage writes for one frame."""
    return tile.targets[frame] if target == OF_THE_TILE else tile.scratch + target


class WeighRow(Weighed):
    target: int  # offset in the scratch, or OF_THE_TILE
    count: int  # complex entries to weigh
    zeros: int  # how many complex zeros follow them


def weigh(
    vector: VectorType, weighting: Weighting, target: Bytes, source: Bytes, weights: Bytes
) -> None:
    simd.store(target, load_weighed(vector, weighting, source, weights).value)


@inline
def weigh_run(
    vector: VectorType,
    weighting: Weighting,
    target: Bytes,
    source: Bytes,
    weights: Bytes,
    nbytes: int,
) -> None:
    """Multiply `nbytes` of a row by their weights: in whole vectors, then in the shortest ones."""
    at, single = 0, weighting.least(vector)
    while at + vector.nbytes <= nbytes:
        weigh(vector, weighting, target + at, source + at, weights + at)
        at += vector.nbytes
    while at < nbytes:
        weigh(single, weighting, target + at, source + at, weights + at)
        at += single.nbytes


@kernel
def weigh_row(
    stage: WeighRow, tile: FrameTile, *, vector: VectorType, weighting: Weighting
) -> None:
    """Multiply a row by its weights, into another row that is then padded with zeros."""
    source, weights = source_row(stage, tile, 0)
    target, single = target_row(stage.target, tile, 0), vector.with_lanes(2)
    end = stage.count * single.nbytes
    weigh_run(vector, weighting, target, source, weights, end)
    for zero in range(stage.zeros):
        simd.store(target + end + zero * single.nbytes, single.splat(0))


def weigh_stage(
    vector: VectorType, source: Source, target: int, count: int, zeros: int = 0
) -> Packed:
    """A stage that weighs `count` entries into the row `target`, and appends `zeros` zeros."""
    return stage(
        weigh_row,
        WeighRow,
        source=source.offset,
        weights=source.weights,
        target=target,
        count=count,
        zeros=zeros,
        vector=vector,
        weighting=source.weighting,
    )


class PostprocessRow(Stage):
    source: int  # offset in the scratch of the row, which has room for one more entry
    points: int  # complex entries in the row: half the frame's length
    twiddles: Bytes


@inline
def postprocess_pairs(
    vector: VectorType, stage: PostprocessRow, target: Bytes, row: Bytes, low: int, high: int
) -> None:
    """Make the bins k and `points - k`, for k from `low` to `high`, which is a vector or more."""
    single = vector.with_lanes(2)
    if low == 0:  # entry 0 is its own partner
        simd.store(row + stage.points * single.nbytes, single.load(row))
    for start in range(low, high, vector.lanes):
        first = min(start, high - vector.lanes)  # a ragged end overlaps the vector before
        process_mirrored(vector, target, row, stage.twiddles, stage.points, first, is_inverse=False)


@kernel
def postprocess_row(stage: PostprocessRow, tile: FrameTile, *, vector: VectorType) -> None:
    """Make a real frame's bins from the row that holds its half-length FFT."""
    row = tile.scratch + stage.source
    postprocess_pairs(vector, stage, tile.targets[0], row, 0, stage.points // 2 + 1)


def postprocess_stage(schedule: FftSchedule, source: int) -> Packed:
    """A stage that makes a real frame's bins from its half-length FFT, in a row of the scratch."""
    return stage(
        postprocess_row,
        PostprocessRow,
        source=source,
        points=schedule.points,
        twiddles=roots.real_twiddles(schedule.n, schedule.vector.dtype),
        vector=schedule.vector,
    )
