"""Stages that weigh samples and put them into a buffer of points."""

from dynops.lang import Bytes, Int32, Pointer, generator, kernel, simd
from dynops.lang.simd import Vector
from dynops.ops.fourier.complexes import (
    Complex,
    Weighting,
    broadcast_entry,
    load_interleaved,
    load_point,
    store_point,
)
from dynops.ops.fourier.stages import Stage, Tile


class Load(Stage):
    buffer: int
    places: Pointer[Int32]
    count: int


@generator
def lane_pointers(vector: Vector, pointers: Pointer[Bytes]) -> tuple[Bytes, ...]:
    """Read them once, so that they can stay in registers."""
    return tuple(pointers[lane] for lane in range(vector.lanes))


@generator
def transpose_in(
    vector: Vector,
    weighting: Weighting,
    count: int,
    rows: tuple[Bytes, ...],
    weights: Bytes,
    buffer: Bytes,
    places: Pointer[Int32],
    first: int,
) -> None:
    """Move `count` points, a granule at most, from each lane's row into the buffer.

    The loads do the shuffling between granules, so only the cheap shuffles are left.
    """
    granule, offset = vector.granule, first * (2 * vector.itemsize)
    narrow = vector.with_lanes(2 * count)
    pieces = [simd.take(narrow.load(row + offset), 0, granule) for row in rows]
    stacked = [simd.concatenate(pieces[lane::granule]) for lane in range(granule)]
    if weighting is Weighting.PARTS:  # one load of weights then serves all the vectors
        window = simd.take(narrow.load(weights + offset), 0, vector.lanes)
        stacked = [values * window for values in stacked]
    parts = simd.transpose(stacked)
    for index in range(count):
        z = Complex(parts[2 * index], parts[2 * index + 1])
        if weighting is not Weighting.PARTS:
            z = weighting.apply(z, broadcast_entry(vector, weights, first + index))
        store_point(vector, buffer + places[first + index], z)


@kernel
def load_rows(stage: Load, tile: Tile, *, vector: Vector, weighting: Weighting) -> None:
    """Each lane reads its own row: `tile.sources[lane]`."""
    rows, weights = lane_pointers(vector, tile.sources), tile.weights
    buffer, places, count = tile.scratch + stage.buffer, stage.places, stage.count
    first = 0
    while first + vector.pairs <= count:
        transpose_in(vector, weighting, vector.pairs, rows, weights, buffer, places, first)
        first += vector.pairs
    if first < count:
        transpose_in(vector, weighting, 1, rows, weights, buffer, places, first)


class LoadColumns(Load):
    source_pitch: int
    weight_pitch: int


@generator
def weigh_entries(vector: Vector, weighting: Weighting, source: Bytes, weights: Bytes) -> Complex:
    if weighting is Weighting.PARTS:  # multiply first: it halves the shuffles
        both = vector.with_lanes(2 * vector.lanes)
        return Complex(*simd.deinterleave(both.load(source) * both.load(weights)))
    return weighting.apply(load_interleaved(vector, source), load_interleaved(vector, weights))


@kernel
def load_columns(stage: LoadColumns, tile: Tile, *, vector: Vector, weighting: Weighting) -> None:
    """The lanes read adjacent columns of the matrix at `tile.sources[0]`."""
    source, weights, buffer = tile.sources[0], tile.weights, tile.scratch + stage.buffer
    for row in range(stage.count):
        z = weigh_entries(vector, weighting, source, weights)
        store_point(vector, buffer + stage.places[row], z)
        source += stage.source_pitch
        weights += stage.weight_pitch


class Reweigh(Load):
    """Weighs `count` points that are in a buffer already. The rest, up to `length`, become zero."""

    length: int
    source: int
    source_places: Pointer[Int32]
    weights: Bytes


@generator
def zero(vector: Vector) -> Complex:
    return Complex(vector.splat(0), vector.splat(0))


@kernel
def reweigh(stage: Reweigh, tile: Tile, *, vector: Vector, weighting: Weighting) -> None:
    source, buffer = tile.scratch + stage.source, tile.scratch + stage.buffer
    for index in range(stage.count):
        z = load_point(vector, source + stage.source_places[index])
        z = weighting.apply(z, broadcast_entry(vector, stage.weights, index))
        store_point(vector, buffer + stage.places[index], z)
    for index in range(stage.count, stage.length):
        store_point(vector, buffer + stage.places[index], zero(vector))
