"""Kaldi's preparation of frames: dither, DC removal, pre-emphasis and the log energy.

This stage comes before the FFT. It leaves each frame as a row in the scratch, with zeros up to
`n_fft`, and points the tile at those rows. The energies form one vector, with a frame in each lane.
"""

import numpy as np

from dynops.compiler import Bytes, Offset, Packed, Value, inline, kernel, maths, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.values import lift
from dynops.ops.audio.features.cpu.tiling import FeatureTiling
from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.cpu.batch import ABSENT
from dynops.ops.fourier.cpu.stages import FrameTile, Stage

HASH = np.dtype(np.uint32)


class Prepare(Stage):
    """The arguments of `prepare_frames`."""

    width: int  # samples in a frame, before the zeros
    n_fft: int
    prepared: Offset  # in the scratch: a row for each lane, and one more to add the dither in
    pitch: int  # bytes from one row to the next
    noise_scale: float  # the dither over the deviation of the unscaled noise; 0 for no dither
    counter: int  # what is hashed for frame 0's dither: see `framing/preparation.py`
    removes_dc: int
    preemphasis: float
    energy: int  # where in the scratch the vector of log energies goes, or ABSENT
    is_raw: int  # whether the energy is taken before the pre-emphasis and the window
    energy_scale: float  # 4 where the FFT's window is halved and the energy is not raw, else 1
    energy_floor: float  # the least energy, before the logarithm


def add_noise(
    p: Prepare, vector: VectorType, target: Bytes, x: Bytes, number: int, at: int
) -> None:
    """Add the dither of frame `number` to a vector of its samples, from sample `at` on."""
    key, hashes = preparation.hashed(lift(p.counter + number, HASH)), VectorType(HASH, vector.lanes)
    sums = preparation.noise_sums(hashes.splat(key), hashes.counting() + lift(at, HASH))
    noise = (sums.view(np.int32).astype(vector.dtype) - preparation.NOISE_MEAN) * p.noise_scale
    simd.store(target + at * vector.itemsize, vector.load(x + at * vector.itemsize) + noise)


def term(vector: VectorType, x: Bytes, mean: Value | None, weights: Bytes | None, at: int) -> Value:
    """A vector of the terms that `total` adds up."""
    value = vector.load(x + at * vector.itemsize)
    if mean is not None:
        value = value - mean
    elif weights is not None:
        value = value * vector.load(weights + at * vector.itemsize)
    else:
        return value
    return value * value


@inline
def total(
    p: Prepare, vector: VectorType, x: Bytes, mean: Value | None, weights: Bytes | None
) -> Value:
    """Sum a frame's samples; or, given a mean or weights, their centred or weighted squares."""
    whole, sums = p.width - p.width % vector.lanes, vector.splat(0)
    for at in range(0, whole, vector.lanes):
        sums += term(vector, x, mean, weights, at)
    result = simd.fold(sums, Value.__add__)
    for at in range(whole, p.width):
        result += term(vector.with_lanes(1), x, mean, weights, at)[0]
    return result


def emphasise(
    vector: VectorType, target: Bytes, x: Bytes, mean: Value, factor: Value, at: int, back: int = 1
) -> None:
    """Store `x[at] + factor * x[at - back]` for a vector of samples, each less the mean."""
    own, earlier = (vector.load(x + (at - n) * vector.itemsize) - mean for n in (0, back))
    simd.store(target + at * vector.itemsize, simd.fma(earlier, factor, own))


@kernel
def prepare_frames(p: Prepare, tile: FrameTile, *, vector: VectorType) -> None:
    """Dither, centre and emphasise each of a tile's frames, and take any log energy."""
    single, lanes, width = vector.with_lanes(1), vector.lanes, p.width
    factor, rows = single.splat(-p.preemphasis)[0], tile.scratch + p.prepared
    for lane in range(tile.frames):
        x, row, whole = tile.sources[lane], rows + lane * p.pitch, width - width % lanes
        if p.noise_scale != 0:
            noisy = rows + lanes * p.pitch
            for at in range(0, whole, lanes):
                add_noise(p, vector, noisy, x, tile.numbers[lane], at)
            for at in range(whole, width):
                add_noise(p, single, noisy, x, tile.numbers[lane], at)
            x = noisy
        mean = single.splat(0)[0]
        if p.removes_dc:
            mean = total(p, vector, x, None, None) / single.splat(width)[0]

        for at in range(whole, p.n_fft, lanes):
            simd.store(row + at * vector.itemsize, vector.splat(0))
        # Sample 0 has none before it, so it stands in for that one: `back` is 0.
        emphasise(single, row, x, mean, factor, 0, 0)
        if width > lanes:  # the first vector and the last overlap the aligned ones
            emphasise(vector, row, x, mean, factor, 1)
            for at in range(lanes, whole, lanes):
                emphasise(vector, row, x, mean, factor, at)
            emphasise(vector, row, x, mean, factor, width - lanes)
        else:
            for at in range(1, width):
                emphasise(single, row, x, mean, factor, at)
        tile.sources[lane] = row

        if p.energy != ABSENT:
            if p.is_raw:
                energy = total(p, vector, x, mean, None)
            else:
                energy = total(p, vector, row, None, tile.weights)
            simd.store(tile.scratch + (p.energy + lane * vector.itemsize), energy)
    for spare in range(tile.frames, lanes):
        tile.sources[spare] = rows
    if p.energy != ABSENT:
        energies = vector.load(tile.scratch + p.energy)
        # Spare lanes store to the first frame's results, so they must repeat its energy.
        energies = simd.select(vector.counting() < tile.frames, energies, energies[0])
        energies *= p.energy_scale
        floored = simd.select(energies < p.energy_floor, p.energy_floor, energies)
        simd.store(tile.scratch + p.energy, maths.log(floored))


def preparing_fields(tiling: FeatureTiling, p: preparation.Preparation) -> dict[str, object]:
    """The fields of a `Prepare`, but for its routine."""
    s, schedule = tiling.settings, tiling.schedule
    energy = tiling.offset("filtered") + tiling.features.energy_row * schedule.vector.nbytes
    return {
        "width": s.width,
        "n_fft": s.n_fft,
        "pitch": tiling.route.prepared_pitch,
        "energy": energy if p.energy else ABSENT,
        # A packed transform has its window halved, which quarters the windowed energy.
        "energy_scale": 4.0 if schedule.packed and not p.has_raw_energy else 1.0,
        **p.arguments,
    }


def preparing_stage(tiling: FeatureTiling, p: preparation.Preparation, region: str) -> Packed:
    """The stage that prepares frames with Kaldi's options, into rows of `region`."""
    fields = preparing_fields(tiling, p)
    return tiling.stage(prepare_frames, Prepare, prepared=tiling.offset(region), **fields)
