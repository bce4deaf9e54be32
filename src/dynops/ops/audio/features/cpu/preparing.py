"""The stage that prepares frames as Kaldi does, and points the tile at them."""

import numpy as np

from dynops.compiler import Bytes, Packed, Value, inline, kernel, maths, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.values import lift
from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import FrameTile, Stage, stage

NO_ENERGY = -1
HASH = np.dtype(np.uint32)


class Prepare(Stage):
    width: int
    n_fft: int
    frames: int  # in the scratch: one for each lane, and one more for the dither
    pitch: int
    noise_scale: float
    counter: int
    removes_dc: int
    preemphasis: float
    energy: int  # where in the scratch the vector of log energies goes; or else NO_ENERGY
    is_raw: int
    energy_scale: float
    energy_floor: float


def add_noise(
    p: Prepare, vector: VectorType, target: Bytes, x: Bytes, number: int, at: int
) -> None:
    key, hashes = preparation.mixed(lift(p.counter + number, HASH)), VectorType(HASH, vector.lanes)
    sums = preparation.noise_sums(hashes.splat(key), hashes.counting() + lift(at, HASH))
    noise = (sums.view(np.int32).astype(vector.dtype) - preparation.NOISE_MEAN) * p.noise_scale
    simd.store(target + at * vector.itemsize, vector.load(x + at * vector.itemsize) + noise)


def term(vector: VectorType, x: Bytes, mean: Value | None, weights: Bytes | None, at: int) -> Value:
    """A sample as it is; or the square of one that is centred, or weighed."""
    value = vector.load(x + at * vector.itemsize)
    if mean is not None:
        value = value - mean
    elif weights is not None:
        value = value * vector.load(weights + at * vector.itemsize)
    else:
        return value
    return value * value


def across(value: Value) -> Value:
    return simd.fold(value, Value.__add__)


@inline
def total(
    p: Prepare, vector: VectorType, x: Bytes, mean: Value | None, weights: Bytes | None
) -> Value:
    whole, sums = p.width - p.width % vector.lanes, vector.splat(0)
    for at in range(0, whole, vector.lanes):
        sums += term(vector, x, mean, weights, at)
    result = across(sums)
    for at in range(whole, p.width):
        result += term(vector.with_lanes(1), x, mean, weights, at)[0]
    return result


def emphasise(
    vector: VectorType, target: Bytes, x: Bytes, mean: Value, factor: Value, at: int, back: int = 1
) -> None:
    own, earlier = (vector.load(x + (at - n) * vector.itemsize) - mean for n in (0, back))
    simd.store(target + at * vector.itemsize, simd.fma(earlier, factor, own))


@kernel
def prepare_frames(p: Prepare, tile: FrameTile, *, vector: VectorType) -> None:
    single, lanes, width = vector.with_lanes(1), vector.lanes, p.width
    factor, rows = single.splat(-p.preemphasis)[0], tile.scratch + p.frames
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

        if p.energy != NO_ENERGY:
            if p.is_raw:
                energy = total(p, vector, x, mean, None)
            else:
                energy = total(p, vector, row, None, tile.weights)
            simd.store(tile.scratch + (p.energy + lane * vector.itemsize), energy)
    for spare in range(tile.frames, lanes):
        tile.sources[spare] = rows
    if p.energy != NO_ENERGY:
        energies = vector.load(tile.scratch + p.energy)
        energies = simd.select(vector.counting() < tile.frames, energies, energies[0])
        energies *= p.energy_scale
        floored = simd.select(energies < p.energy_floor, p.energy_floor, energies)
        simd.store(tile.scratch + p.energy, maths.log(floored))


def preparing_stage(
    s: StftSettings, schedule: Schedule, frames: int, pitch: int, energy: int
) -> Packed:
    assert s.preparation
    p, is_raw = s.preparation, bool(s.preparation.energy and s.preparation.energy.is_raw)
    return stage(
        prepare_frames,
        Prepare,
        width=s.width,
        n_fft=s.n_fft,
        frames=frames,
        pitch=pitch,
        noise_scale=p.dither / preparation.NOISE_DEVIATION,
        counter=preparation.first_counter(p.seed),
        removes_dc=int(p.removes_dc),
        preemphasis=p.preemphasis,
        energy=energy if p.energy else NO_ENERGY,
        is_raw=int(is_raw),
        energy_scale=4.0 if schedule.packed and not is_raw else 1.0,  # its weights are halved
        energy_floor=p.energy.floor if p.energy else 0.0,
        vector=schedule.vector,
    )
