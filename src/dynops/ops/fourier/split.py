"""The split strategy, for frames too long to bundle: one frame at a time, seen as a matrix.

Transform its columns, a vector of them at a time, and write them as rows. Then multiply by
twiddles and transform the new columns. Each group of columns is a bundle, and stays in cache.
"""

from collections.abc import Callable

from dynops.core.dtypes import Array
from dynops.lang import Bytes, Packed, Pointer, generator, inline, kernel, simd
from dynops.lang.pointers import address_of, local_pointers, local_record
from dynops.lang.simd import Vector
from dynops.ops.fourier import roots
from dynops.ops.fourier.complexes import Complex, Weighting, load_interleaved, scatter, untangle
from dynops.ops.fourier.loads import LoadColumns, load_columns, weigh_entries, zero
from dynops.ops.fourier.passes import input_places, pass_stages
from dynops.ops.fourier.schedule import Passes, Schedule
from dynops.ops.fourier.stages import BinLayout, Stage, Tile, run_stages, stage
from dynops.ops.fourier.stores import store_stage

THE_FRAME = -1  # as a source, in place of an offset into the scratch


class Weighed(Stage):
    """Reads complex entries with their weights, and writes to the scratch."""

    source: int
    weights: Bytes  # null for the tile's own: the window
    target: int
    count: int


@inline
def weighed_inputs(stage: Weighed, tile: Tile) -> tuple[Bytes, Bytes]:
    source = tile.sources[0] if stage.source == THE_FRAME else tile.scratch + stage.source
    return source, stage.weights if address_of(stage.weights) else tile.weights


class Sweep(Weighed):
    """Runs `stages` on each group of the `count` columns."""

    target_step: int  # from one column's spectrum to the next one's
    stages: Pointer[Stage]


@kernel
def sweep(stage: Sweep, tile: Tile, *, vector: Vector) -> None:
    source, weights = weighed_inputs(stage, tile)
    group = local_record(Tile)
    group.sources, group.targets = local_pointers(1), local_pointers(vector.lanes)
    group.scratch = tile.scratch
    for start in range(0, stage.count, vector.lanes):
        first = min(
            start, stage.count - vector.lanes
        )  # a ragged last group overlaps the one before
        group.sources[0] = source + first * 2 * vector.itemsize
        group.weights = weights + first * 2 * vector.itemsize
        for lane in range(vector.lanes):
            group.targets[lane] = tile.scratch + (stage.target + (first + lane) * stage.target_step)
        run_stages(stage.stages, group)


class WeighRow(Weighed):
    length: int  # entries from `count` up to here become zero


@generator
def store_entries(target: Bytes, z: Complex) -> None:
    simd.store(target, z.interleaved())


@kernel
def weigh_row(stage: WeighRow, tile: Tile, *, vector: Vector, weighting: Weighting) -> None:
    source, weights = weighed_inputs(stage, tile)
    target, entry, single = tile.scratch + stage.target, 2 * vector.itemsize, vector.with_lanes(1)
    whole = stage.count - stage.count % vector.lanes
    for at in range(0, whole * entry, vector.lanes * entry):
        store_entries(target + at, weigh_entries(vector, weighting, source + at, weights + at))
    for at in range(whole * entry, stage.count * entry, entry):
        store_entries(target + at, weigh_entries(single, weighting, source + at, weights + at))
    for at in range(stage.count * entry, stage.length * entry, entry):
        store_entries(target + at, zero(single))


class StoreRow(Stage):
    """Stores bins 0 to count - 1. If packed, bin `points - k` goes with each bin k."""

    source: int
    count: int
    points: int
    twiddles: Bytes
    bin_stride: int
    imag_offset: int


@inline
def store_bins(vector: Vector, stage: StoreRow, target: Bytes, first: int, z: Complex) -> None:
    at = target + first * stage.bin_stride
    if stage.bin_stride == 2 * vector.itemsize and stage.imag_offset == vector.itemsize:
        store_entries(at, z)
    else:
        scatter(at, stage.bin_stride, stage.imag_offset, z)


@generator
def untangle_entries(
    vector: Vector, low: Bytes, high: Bytes, twiddles: Bytes
) -> tuple[Complex, Complex]:
    """The partners of rising bins fall, so their lanes are reversed on the way in and out."""
    rising, falling = untangle(
        load_interleaved(vector, low),
        load_interleaved(vector, high).reversed(),
        load_interleaved(vector, twiddles),
    )
    return rising, falling.reversed()


@kernel
def store_row(stage: StoreRow, tile: Tile, *, vector: Vector, packed: bool) -> None:
    source, target, entry = tile.scratch + stage.source, tile.targets[0], 2 * vector.itemsize
    if packed:  # the partner of point 0 is point 0 again
        store_entries(source + stage.points * entry, load_interleaved(vector.with_lanes(1), source))
    for start in range(0, stage.count, vector.lanes):
        first = min(start, stage.count - vector.lanes)
        low = source + first * entry
        if packed:
            partner = stage.points - first - (vector.lanes - 1)
            twiddles = stage.twiddles + first * entry
            rising, falling = untangle_entries(vector, low, source + partner * entry, twiddles)
            store_bins(vector, stage, target, first, rising)
            store_bins(vector, stage, target, partner, falling)
        else:
            store_bins(vector, stage, target, first, load_interleaved(vector, low))


def split_stages(
    schedule: Schedule, weighting: Weighting, layout: BinLayout, offset: Callable[[str], int]
) -> list[Packed]:
    vector, spectrum, points = schedule.vector, offset("spectrum"), schedule.points
    if schedule.bluestein:
        fft = _bluestein(schedule, weighting, offset)
    else:
        fft = _fft(schedule, THE_FRAME, None, weighting, offset)
    store = stage(
        store_row,
        StoreRow,
        source=spectrum,
        count=points // 2 + 1 if schedule.packed else schedule.bins,
        points=points,
        twiddles=roots.untangling_twiddles(schedule.n, vector.dtype) if schedule.packed else None,
        bin_stride=layout.stride,
        imag_offset=layout.imag_offset,
        vector=vector,
        packed=schedule.packed,
    )
    return [*fft, store]


def _fft(
    schedule: Schedule,
    source: int,
    weights: Array | None,
    weighting: Weighting,
    offset: Callable[[str], int],
) -> list[Packed]:
    """The FFT of the weighed source, in natural order, in the region "spectrum"."""
    vector, entry, pitch = schedule.vector, schedule.entry_bytes, schedule.transposed_pitch
    down, across = schedule.passes
    buffer, transposed = offset("points"), offset("transposed")

    def columns(passes: Passes, how: Weighting, source_pitch: int, stride: int) -> list[Packed]:
        load = stage(
            load_columns,
            LoadColumns,
            buffer=buffer,
            places=input_places(passes),
            count=passes.length,
            source_pitch=source_pitch,
            weight_pitch=schedule.length // passes.length * entry,
            vector=vector,
            weighting=how,
        )
        store = store_stage(passes, buffer, passes.length, BinLayout(stride, vector.itemsize))
        return [load, *pass_stages(passes, buffer), store]

    first = stage(
        sweep,
        Sweep,
        source=source,
        weights=weights,
        count=across.length,
        stages=columns(down, weighting, across.length * entry, stride=entry),
        target=transposed,
        target_step=pitch,
        vector=vector,
    )
    second = stage(
        sweep,
        Sweep,
        source=transposed,
        weights=roots.twiddles(across.length, down.length, 0, vector.dtype),
        count=down.length,
        stages=columns(across, Weighting.COMPLEX, pitch, stride=down.length * entry),
        target=offset("spectrum"),
        target_step=entry,
        vector=vector,
    )
    return [first, second]


def _bluestein(
    schedule: Schedule, weighting: Weighting, offset: Callable[[str], int]
) -> list[Packed]:
    """Window, then two FFTs that weigh by the chirp and by its spectrum, then the chirp again."""
    vector, row, length = schedule.vector, offset("spectrum"), schedule.length
    chirp = roots.chirp(schedule.points, length, vector.dtype)
    spectrum = roots.chirp_spectrum(schedule.points, schedule.kept, length, vector.dtype)

    def weigh(how: Weighting, **fields: object) -> Packed:
        return stage(weigh_row, WeighRow, target=row, vector=vector, weighting=how, **fields)

    return [
        weigh(weighting, source=THE_FRAME, weights=None, count=schedule.points, length=length),
        *_fft(schedule, row, chirp, Weighting.COMPLEX, offset),
        *_fft(schedule, row, spectrum, Weighting.CONJUGATE, offset),
        weigh(Weighting.CONJUGATE, source=row, weights=chirp, count=schedule.kept, length=0),
    ]
