"""The fold: one frame spread over all the lanes, for lengths that the lanes divide.

It is one step of decimation in frequency. Cut the frame into one segment for each lane, and fold
them with a butterfly and twiddles. That leaves independent short transforms, of which number r
gives the bins r, r + lanes, r + 2 lanes... Put one in each lane, and after the usual passes each
point holds adjacent bins. The buffer is no larger than one frame, so it stays in L1 long after a
bundle would have left it.

The flag that ends a call of `look_ahead` says whether the prefetched memory will be written.
"""

import numpy as np

from dynops.compiler import Bytes, Int32, Packed, Pointer, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.fourier.cpu.butterflies import dft
from dynops.ops.fourier.cpu.complexes import (
    UNSCALED,
    Complex,
    Pairs,
    Scale,
    Weighting,
    load_point,
    load_weighed,
    postprocess,
    store_point,
)
from dynops.ops.fourier.cpu.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.cpu.rows import OF_THE_TILE, Source, Weighed, source_row, target_row
from dynops.ops.fourier.cpu.schedule import FftSchedule
from dynops.ops.fourier.cpu.stages import FrameTile, Offsets, Stage, look_ahead, stage
from dynops.ops.fourier.roots import unit_roots


def lane_order(vector: VectorType) -> list[int]:
    """Which of a point's adjacent bins each lane holds. In this order, interleaving is cheap."""
    shape = (2, vector.lanes // vector.granule, vector.pairs)
    return [*map(int, np.arange(vector.lanes).reshape(shape).swapaxes(0, 1).ravel())]


def as_points(roots: Array, vector: VectorType) -> Array:
    """Turn rows of complex numbers, one for each lane, into a table of points."""
    return np.stack([roots.real, roots.imag], axis=1).astype(vector.dtype)


@table
def folding_twiddles(points: int, vector: VectorType) -> Array:
    """The twiddles that follow the fold's butterfly, as points in `lane_order`."""
    exponents = np.outer(np.arange(points), lane_order(vector))
    return as_points(unit_roots(exponents, points * vector.lanes), vector)


@table
def real_twiddles(points: int, vector: VectorType) -> Array:
    """The twiddles of the real FFT's post-processing, as points in `lane_order`."""
    bins = np.add.outer(np.arange((points + 1) // 2) * vector.lanes, lane_order(vector))
    return as_points(unit_roots(bins, 2 * points * vector.lanes), vector)


class Fold(Weighed):
    buffer: int  # offset in the scratch of the first frame's buffer
    buffer_pitch: int  # bytes to the next frame's buffer
    places: Pointer[Int32]  # where each point goes, in bytes from its buffer's start
    points: int  # points in a buffer: the FFT's length over the number of lanes
    twiddles: Bytes  # the table from `folding_twiddles`


def fold(
    vector: VectorType,
    weighting: Weighting,
    stage: Fold,
    source: Bytes,
    weights: Bytes,
    buffer: Bytes,
    first: int,
) -> None:
    """Fold `lanes / 2` points, from `first` on. One transpose also separates their two parts."""
    entry, point = 2 * vector.itemsize, 2 * vector.nbytes
    source, weights, length = source + first * entry, weights + first * entry, stage.points * entry

    def segment(index: int) -> Pairs:
        return load_weighed(vector, weighting, source + index * length, weights + index * length)

    folded = dict(dft(vector.lanes, segment))
    parts = simd.transpose([folded[residue].value for residue in lane_order(vector)])
    twiddles, places = stage.twiddles + first * point, stage.places + first
    for index in range(vector.lanes // 2):
        twiddle = load_point(vector, twiddles + index * point)
        z = Complex(parts[2 * index], parts[2 * index + 1]) * twiddle
        store_point(vector, buffer + places[index], z)


@kernel
def load_folded(
    stage: Fold, tile: FrameTile, *, vector: VectorType, weighting: Weighting, width: int
) -> None:
    """The first stage: weigh and fold each frame into its own buffer of points."""
    ahead, step = tile.next_write, tile.write_step
    for frame in range(tile.frames):
        source, weights = source_row(stage, tile, frame)
        buffer = tile.scratch + (stage.buffer + frame * stage.buffer_pitch)
        for start in range(0, stage.points, width):
            first = min(start, stage.points - width)  # a ragged end overlaps the points before
            fold(vector, weighting, stage, source, weights, buffer, first)
            ahead = look_ahead(vector, width, ahead, step, True)
    tile.next_write = ahead


class Unfold(Stage):
    buffer: int  # offset in the scratch of the first frame's buffer
    buffer_pitch: int  # bytes to the next frame's buffer
    places: Pointer[Int32]  # where each point lies. One more entry wraps round to point 0
    points: int  # points in a buffer: the FFT's length over the number of lanes
    twiddles: Bytes  # the table from `real_twiddles`; null for a complex transform
    target: int  # offset in the scratch of the row to write, or OF_THE_TILE
    real_scale: float  # these two are a `Scale`, for a complex transform
    imag_scale: float


def store_bins(vector: VectorType, at: Bytes, z: Complex, bins: list[int]) -> None:
    """Interleave a point whose lanes hold the given bins, counted from `at`."""
    picks = [bins.index(k) + part for k in range(vector.lanes) for part in (0, vector.lanes)]
    for half in range(2):
        chosen = picks[half * vector.lanes : (half + 1) * vector.lanes]
        simd.store(at + half * vector.nbytes, shuffle(z.re, z.im, chosen))


def load_partners(vector: VectorType, stage: Unfold, buffer: Bytes, index: int) -> Complex:
    """Load the bins that mirror one point's bins. They straddle two points near the other end."""
    order, lanes, mirror = lane_order(vector), vector.lanes, stage.points - index
    on, before = (load_point(vector, buffer + stage.places[mirror - back]) for back in (0, 1))
    picks = [lanes + order.index(lanes - k) if k else 0 for k in order]
    return Complex(shuffle(on.re, before.re, picks), shuffle(on.im, before.im, picks))


def store_both(
    vector: VectorType, stage: Unfold, target: Bytes, index: int, rising: Complex, falling: Complex
) -> None:
    """Store one point's bins, and their mirrored partners from the other end of the spectrum."""
    order, last, point = lane_order(vector), vector.lanes - 1, 2 * vector.nbytes
    store_bins(vector, target + index * point, rising, order)
    lowest = target + ((stage.points - index) * point - last * 2 * vector.itemsize)
    store_bins(vector, lowest, falling, [last - k for k in order])


@kernel
def store_folded(stage: Unfold, tile: FrameTile, *, vector: VectorType) -> None:
    """The last stage of a complex transform: interleave each frame's points into its row."""
    ahead, step = tile.next_read, tile.read_step
    for frame in range(tile.frames):
        target = target_row(stage.target, tile, frame)
        buffer = tile.scratch + (stage.buffer + frame * stage.buffer_pitch)
        for index in range(stage.points):
            z = load_point(vector, buffer + stage.places[index])
            z = z.rescaled(stage.real_scale, stage.imag_scale)
            store_bins(vector, target + index * (2 * vector.nbytes), z, lane_order(vector))
            ahead = look_ahead(vector, 1, ahead, step, False)
    tile.next_read = ahead


@kernel
def store_real_bins(stage: Unfold, tile: FrameTile, *, vector: VectorType) -> None:
    """The last stage of a packed real transform: post-process each frame into its row."""
    ahead, step, single = tile.next_read, tile.read_step, vector.with_lanes(1)
    for frame in range(tile.frames):
        target = tile.targets[frame]
        buffer = tile.scratch + (stage.buffer + frame * stage.buffer_pitch)
        partners = load_partners(vector, stage, buffer, 0)
        for index in range((stage.points + 1) // 2):
            z = load_point(vector, buffer + stage.places[index])
            twiddle = load_point(vector, stage.twiddles + index * 2 * vector.nbytes)
            rising, falling = postprocess(z, partners, twiddle)
            # The partners are loaded a turn early: their shuffles cross granules, and are slow.
            partners = load_partners(vector, stage, buffer, index + 1)
            store_both(vector, stage, target, index, rising, falling)
            ahead = look_ahead(vector, 2, ahead, step, False)
        if stage.points % 2 == 0:  # the middle bin is its own partner: twice its conjugate
            middle = buffer + stage.places[stage.points // 2]
            at = target + stage.points * vector.nbytes
            simd.store(at, 2 * single.load(middle))
            simd.store(at + vector.itemsize, -2 * single.load(middle + vector.nbytes))
    tile.next_read = ahead


def fold_stages(
    schedule: FftSchedule,
    offset: Offsets,
    source: Source,
    target: int = OF_THE_TILE,
    scale: Scale = UNSCALED,
) -> list[Packed]:
    """The stages of a weighed row's FFT, into a row of the scratch or else the frame's spectrum."""
    passes, vector, buffer = schedule.passes, schedule.vector, offset("points")
    points, packed = passes.length, schedule.packed and target == OF_THE_TILE
    common = {"buffer": buffer, "buffer_pitch": passes.nbytes, "points": points, "vector": vector}
    load = stage(
        load_folded,
        Fold,
        source=source.offset,
        weights=source.weights,
        places=input_places(passes),
        twiddles=folding_twiddles(points, vector),
        weighting=source.weighting,
        width=vector.lanes // 2,
        **common,
    )
    store = stage(
        store_real_bins if packed else store_folded,
        Unfold,
        places=output_places(passes, points),
        twiddles=real_twiddles(points, vector) if packed else None,
        target=target,
        **scale._asdict(),
        **common,
    )
    return [load, *pass_stages(passes, buffer, 1), store]
