"""The stages that filter a block: direct sums, two products of spectra, and interpolation."""

import functools
import itertools

import numpy as np

from dynops.compiler import Bytes, Int32, Pointer, Value, inline, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.audio.blocks.cpu.blocks import Block
from dynops.ops.audio.blocks.lowpass import DEGREE, TAPS
from dynops.ops.fourier.cpu.complexes import Complex, load_point, store_point
from dynops.ops.fourier.cpu.loads import stack_rows
from dynops.ops.fourier.cpu.stages import Stage, look_ahead

FRACTION_BITS = 24  # a vector of results spans under 128 samples, so positions fit 32 bits
SUMS = 8  # vectors that are summed side by side, to hide the latency of each sum


class Sums(Stage):
    taps: int  # the kernel's length
    width: int  # samples in a row


def plus_products(
    vector: VectorType, s: Sums, sums: tuple[Value, ...], samples: Bytes, tap: Bytes, parts: int
) -> tuple[Value, ...]:
    """Add one tap times the samples to the sums. Complex sums alternate between their parts."""
    weights = [vector.broadcast(tap + part * s.taps * vector.itemsize) for part in range(parts)]
    found = list[Value]()
    for index in range(SUMS // parts):
        at = samples + index * vector.nbytes
        x = [vector.load(at + part * s.width * vector.itemsize) for part in range(parts)]
        own = [simd.fma(x[part], weights[0], sums[index * parts + part]) for part in range(parts)]
        if parts == 2:
            own = [simd.fma(-x[1], weights[1], own[0]), simd.fma(x[0], weights[1], own[1])]
        found += own
    return tuple(found)


def store_sums(vector: VectorType, s: Sums, sums: tuple[Value, ...], at: Bytes, parts: int) -> None:
    for index, total in enumerate(sums):
        offset = index // parts * vector.nbytes + index % parts * s.width * vector.itemsize
        simd.store(at + offset, total)


@kernel
def direct_sums(s: Sums, tile: Block, *, vector: VectorType, parts: int) -> None:
    """Convolve by sums, from the oldest sample on. A result may overwrite that sample."""
    source, target, size = tile.sources[0], tile.targets[0], vector.itemsize
    run, last_tap = SUMS // parts * vector.lanes, tile.weights + (s.taps - 1) * size
    writing, reading = tile.next_write, tile.next_read
    for first in range(tile.low - tile.low % run, tile.high, run):  # the runs divide the hop
        sums = (vector.splat(0),) * SUMS
        for at in range(0, s.taps * size, size):
            samples = source + (first * size + at)
            sums = plus_products(vector, s, sums, samples, last_tap + -at, parts)
        store_sums(vector, s, sums, target + first * size, parts)
        writing = look_ahead(vector, SUMS, writing, vector.nbytes, True)
        reading = look_ahead(vector, SUMS, reading, vector.nbytes, False)


def store_for_inverse(vector: VectorType, at: Bytes, z: Complex) -> None:
    """Store a point with its parts exchanged, as the inverse transform takes it."""
    store_point(vector, at, Complex(z.im, z.re))


@inline
def prefetch_samples(tile: Block) -> None:
    """Make the remaining stages prefetch the next block's samples, and no longer the results."""
    tile.next_write, tile.write_step = tile.next_read, tile.read_step


class Product(Stage):
    spectrum: int  # offset in the scratch
    places: Pointer[Int32]  # where each point lies there, and in the kernel's spectrum
    points: int


@kernel
def multiply(s: Product, tile: Block, *, vector: VectorType) -> None:
    """Multiply the block's spectrum by the kernel's."""
    spectrum, weights = tile.scratch + s.spectrum, tile.weights
    for index in range(s.points):
        place = s.places[index]
        z = load_point(vector, spectrum + place) * load_point(vector, weights + place)
        store_for_inverse(vector, spectrum + place, z)
    prefetch_samples(tile)


class Resizing(Stage):
    spectrum: int  # offset in the scratch
    new_spectrum: int  # likewise
    sources: Pointer[Int32]  # the place of each point of the passband, from its negative end on
    targets: Pointer[Int32]  # its place in the new spectrum; then those of the points left empty
    gains: Bytes  # a vector for each point of the passband
    distinct: int  # how many of its points have a target to themselves. The rest are aliases
    band: int
    total: int  # the targets


def filtered(vector: VectorType, s: Resizing, spectrum: Bytes, index: int) -> Complex:
    """One point of the passband, times its gains."""
    gain = vector.load(s.gains + index * vector.nbytes)
    return Complex(*(part * gain for part in load_point(vector, spectrum + s.sources[index])))


@kernel
def resize(s: Resizing, tile: Block, *, vector: VectorType) -> None:
    """Filter the block's spectrum into one of another length.

    Both repeat, so a short spectrum gives its images, and a short new one gets its aliases.
    """
    old, new = tile.scratch + s.spectrum, tile.scratch + s.new_spectrum
    for index in range(s.distinct):
        store_for_inverse(vector, new + s.targets[index], filtered(vector, s, old, index))
    for index in range(s.distinct, s.band):
        im, re = load_point(vector, new + s.targets[index])
        z = Complex(re, im) + filtered(vector, s, old, index)
        store_for_inverse(vector, new + s.targets[index], z)
    for index in range(s.band, s.total):
        store_point(vector, new + s.targets[index], Complex(vector.splat(0), vector.splat(0)))
    prefetch_samples(tile)


class Interpolation(Stage):
    """The arguments of `interpolate`. Positions count `unit`-ths of a sample, to be exact."""

    weights: Bytes  # the table from `interpolation_weights`
    row_pitch: int  # bytes from the row's real parts to its imaginary parts
    results: int  # offset in the scratch
    part_pitch: int  # bytes from their real parts to their imaginary parts
    unit: int
    start: int  # the position of the block's first result, at a phase of 0
    per_phase: int  # what each step of the phase adds to that
    step: int  # from one result to the next
    per_unit: float  # 1 / unit


def interpolate_lanes(
    vector: VectorType, parts: int, s: Interpolation, row: Bytes, results: Bytes, rest: int
) -> None:
    """Compute a result in each lane. The first one's time is `rest` past the sample at `row`."""
    taps, degree, size = TAPS[vector.itemsize], DEGREE[vector.itemsize], vector.itemsize
    integers, doubles = (VectorType(np.dtype(name), vector.lanes) for name in ("i4", "f8"))

    # Each lane's sample is found in fixed point, which is cheap both in integers and in lanes. Its
    # distance from that sample is then exact, even if it is a hair over 1.
    start, advance = (
        simd.first_integer(doubles.splat(n) * s.per_unit * 2.0**FRACTION_BITS)
        for n in (rest, s.step)
    )
    samples = (
        integers.counting() * integers.splat(advance) + integers.splat(start)
    ) >> FRACTION_BITS
    positions = doubles.counting() * doubles.splat(s.step) + doubles.splat(rest)
    rests = positions - samples.astype(np.float64) * doubles.splat(s.unit)
    place = (rests * (2 * s.per_unit) - 1).astype(vector.dtype)
    firsts = (
        ((start + lane * advance) >> FRACTION_BITS) + 1 - taps // 2 for lane in range(vector.lanes)
    )
    rows = tuple(row + first * size for first in firsts)

    # A tap and its mirror image have the same polynomial, but for the sign of its odd part.
    weights = dict[int, Value]()
    for tap in range(taps // 2):
        terms = [vector.broadcast(s.weights + (n * taps + tap) * size) for n in range(degree + 1)]
        even, odd = (
            functools.reduce(
                lambda a, b: simd.fma(a, place * place, b), terms[(degree - n) % 2 :: 2]
            )
            for n in (0, 1)
        )
        weights[tap], weights[taps - 1 - tap] = (
            simd.fma(odd, place, even),
            simd.fma(-odd, place, even),
        )

    sums = [vector.splat(0)] * parts
    for part, first in itertools.product(range(parts), range(0, taps, vector.granule)):
        stacked = stack_rows(vector, vector.granule, rows, part * s.row_pitch + first * size)
        for tap, x in enumerate(simd.transpose(stacked), first):
            sums[part] = simd.fma(x, weights[tap], sums[part])
    for part, total in enumerate(sums):
        simd.store(results + part * s.part_pitch, total)


@kernel
def interpolate(s: Interpolation, tile: Block, *, vector: VectorType, parts: int) -> None:
    """Compute each result from the few samples of the row around its time, in whole vectors."""
    size, low = vector.itemsize, tile.low - tile.low % vector.lanes
    sample, rest = divmod(s.start + tile.phase * s.per_phase + low * s.step, s.unit)
    whole, fraction = divmod(vector.lanes * s.step, s.unit)
    for index in range(low, tile.high, vector.lanes):
        row, results = tile.targets[0] + sample * size, tile.scratch + (s.results + index * size)
        interpolate_lanes(vector, parts, s, row, results, rest)
        is_carried = rest + fraction >= s.unit
        sample += whole + (1 if is_carried else 0)
        rest += fraction - (s.unit if is_carried else 0)
