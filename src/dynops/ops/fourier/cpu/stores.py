"""The last stage of a bundle: transpose each lane's points into its frame's spectrum.

A packed real frame is post-processed on the way. The spectra go to dense rows, to any strides, or,
as levels, back into the scratch.

A row is one frame's spectrum, and a level is a bin's magnitude to some power. The flag that ends a
call of `look_ahead` or `prefetch` says whether the memory will be written.
"""

from collections.abc import Sequence

from dynops.compiler import Bytes, Int32, Packed, Pointer, inline, kernel, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.system import prefetch
from dynops.core.dtypes import Array
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import (
    Complex,
    InLanes,
    Level,
    Scale,
    broadcast_entry,
    load_point,
    postprocess,
)
from dynops.ops.fourier.cpu.loads import lane_pointers
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import BinLayout, FrameTile, Stage, look_ahead, stage

# Rows are not aligned, so a wider store would nearly always straddle two cache lines.
ROW_STORE_BYTES = 32

Run = tuple[int, Sequence[Complex]]  # the number of a bin, and the values from that bin on


class Store(Stage):
    """A stage that stores bins 0 to `count - 1`. If packed, bin `points - k` goes with bin k."""

    buffer: int  # offset in the scratch
    places: Pointer[Int32]  # where each point lies, in bytes from the buffer's start
    count: int
    points: int  # points that the buffer holds for a spectrum
    twiddles: Bytes  # the table for post-processing; null unless packed
    real_scale: float  # these two are a `Scale`, which is not used if packed
    imag_scale: float


def finish_bins(
    vector: VectorType, packed: bool, count: int, stage: Store, buffer: Bytes, first: int
) -> list[Run]:
    """The values of `count` bins from `first` on and, if packed, of their mirrored partners."""

    def point(index: int) -> Complex:
        return load_point(vector, buffer + stage.places[index])

    bins = [first + index for index in range(count)]
    if not packed:
        return [(first, [point(k).rescaled(stage.real_scale, stage.imag_scale) for k in bins])]
    # Bin 0's partner is point `points`, for which the table of places wraps round to point 0.
    pairs = [
        postprocess(point(k), point(stage.points - k), broadcast_entry(vector, stage.twiddles, k))
        for k in bins
    ]
    lows, highs = zip(*pairs, strict=True)
    return [(first, lows), (stage.points - bins[-1], highs[::-1])]


def transpose_out(
    vector: VectorType,
    packed: bool,
    count: int,
    stage: Store,
    buffer: Bytes,
    rows: tuple[Bytes, ...],
    first: int,
) -> None:
    """Move `count` bins, a power of two, from the buffer to each lane's row."""
    for start, bins in finish_bins(vector, packed, count, stage, buffer, first):
        parts = [part for z in bins for part in (z.re, z.im)]
        width = max(len(parts), vector.granule)
        blocks = simd.transpose(parts * (width // len(parts)))
        for lane, row in enumerate(rows):
            entries = simd.take(blocks[lane % width], lane - lane % width, len(parts))
            simd.store(row + start * (2 * vector.itemsize), entries)


@kernel
def store_rows(
    stage: Store, tile: FrameTile, *, vector: VectorType, packed: bool, width: int
) -> None:
    """Write each lane's dense row, at `tile.targets[lane]`, `width` bins at a time."""
    rows, buffer = lane_pointers(vector, tile.targets), tile.scratch + stage.buffer
    first, ahead, step = 0, tile.next_read, tile.read_step
    while first + width <= stage.count:
        transpose_out(vector, packed, width, stage, buffer, rows, first)
        ahead = look_ahead(vector, width, ahead, step, False)
        if packed:  # the mirrored bins are as many points again
            ahead = look_ahead(vector, width, ahead, step, False)
        first += width
    for last in range(first, stage.count):
        transpose_out(vector, packed, 1, stage, buffer, rows, last)


class StoreColumns(Store):
    bin_stride: int
    imag_offset: int


def store_apart(
    vector: VectorType,
    packed: bool,
    stage: StoreColumns,
    buffer: Bytes,
    targets: Pointer[Bytes],
    first: int,
) -> None:
    """Store one bin, and its partner if packed, number by number for each lane."""
    for k, (z,) in finish_bins(vector, packed, 1, stage, buffer, first):
        for lane in range(vector.lanes):
            at = targets[lane] + k * stage.bin_stride
            simd.store(at, z.re[lane])
            simd.store(at + stage.imag_offset, z.im[lane])


@inline
def are_adjacent(targets: Pointer[Bytes], count: int, step: int) -> bool:
    """Whether each of the first `count` targets lies `step` bytes after the one before it."""
    matching, start = 1, address_of(targets[0])
    while matching < count and address_of(targets[matching]) == start + matching * step:
        matching += 1
    return matching == count


@kernel
def store_columns(
    stage: StoreColumns, tile: FrameTile, *, vector: VectorType, packed: bool
) -> None:
    """Write spectra with any strides, in whole vectors if the frames are adjacent in memory."""
    targets, buffer = tile.targets, tile.scratch + stage.buffer
    is_interleaved = stage.imag_offset == vector.itemsize
    if is_interleaved and are_adjacent(targets, vector.lanes, 2 * vector.itemsize):
        target = targets[0]
        for first in range(stage.count):
            for k, (z,) in finish_bins(vector, packed, 1, stage, buffer, first):
                at = target + k * stage.bin_stride
                simd.store(at, z.interleaved())
                prefetch(at + (4 * vector.nbytes - 1), True)  # where the next tile writes
    else:
        for k in range(stage.count):
            store_apart(vector, packed, stage, buffer, targets, k)


class StoreLevels(Store):
    levels: int  # offset in the scratch
    power: float


@kernel
def store_levels(
    stage: StoreLevels, tile: FrameTile, *, vector: VectorType, packed: bool, level: Level
) -> None:
    """Leave the levels in the scratch: a vector for each bin, with a frame in each lane."""
    scratch, ahead, step = tile.scratch, tile.next_read, tile.read_step
    for first in range(stage.count):
        for k, (z,) in finish_bins(vector, packed, 1, stage, scratch + stage.buffer, first):
            simd.store(scratch + stage.levels + k * vector.nbytes, level.of(z, stage.power))
        ahead = look_ahead(vector, 1, ahead, step, False)
        if packed:
            ahead = look_ahead(vector, 1, ahead, step, False)


def store_stage(
    schedule: Schedule, buffer: int, places: Array, layout: BinLayout | InLanes, scale: Scale
) -> Packed:
    """The last stage that suits a layout."""
    vector, packed = schedule.vector, schedule.packed
    points = schedule.n // 2 if packed else schedule.bins
    common = {
        "buffer": buffer,
        "places": places,
        "count": points // 2 + 1 if packed else points,
        "points": points,
        "twiddles": roots.real_twiddles(2 * points, vector.dtype) if packed else None,
        "vector": vector,
        "packed": packed,
        **scale._asdict(),
    }
    if isinstance(layout, InLanes):
        return stage(
            store_levels,
            StoreLevels,
            levels=layout.offset,
            power=layout.power,
            level=Level.for_power(layout.power),
            **common,
        )
    # With one frame, any layout is dense. So both are compiled: the next length may need the other.
    width = min(vector.nbytes, ROW_STORE_BYTES) // schedule.entry_bytes
    store_rows.compile(vector=vector, packed=packed, width=width)
    store_columns.compile(vector=vector, packed=packed)
    if schedule.dense:
        return stage(store_rows, Store, width=width, **common)
    return stage(
        store_columns,
        StoreColumns,
        bin_stride=layout.stride,
        imag_offset=layout.imag_offset,
        **common,
    )
