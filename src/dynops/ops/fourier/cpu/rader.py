"""Rader's method, for real frames of prime length n, one in each lane.

Taken in the order of a generator's powers, samples 1 to n - 1 turn the transform into a cyclic
convolution. With the kernel cos + sin (Hartley's) that convolution is real, so it needs only two
complex FFTs of half its length. In a bundle the reordering is free: it is a table of places.

In the prose here, the kernel is the convolution's, and not a compiled function.
"""

import numpy as np

from dynops.compiler import Bytes, Int32, Packed, Pointer, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array, DType, complex_dtype
from dynops.core.tables import table
from dynops.ops.fourier.cpu.complexes import (
    UNSCALED,
    Scale,
    Weighting,
    broadcast_entry,
    load_point,
    store_point,
)
from dynops.ops.fourier.cpu.loads import lane_pointers, stack_rows
from dynops.ops.fourier.cpu.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.cpu.schedule import Passes, RaderSchedule
from dynops.ops.fourier.cpu.stages import BinLayout, FrameTile, Offsets, Stage, look_ahead, stage
from dynops.ops.fourier.cpu.stores import store_stage
from dynops.ops.fourier.roots import plain_fft, unit_roots


@table
def generator_powers(n: int) -> Array:
    """g^0, g^1, ... mod n, for the least g whose powers reach every nonzero residue."""
    for g in range(2, n):
        powers = np.ones(1, np.int64)
        while len(powers) < n - 1:
            powers = np.concatenate([powers, powers * pow(g, len(powers), n) % n])
        if np.count_nonzero(powers[: n - 1] == 1) == 1:
            return powers[: n - 1]
    raise ValueError(f"{n} is not an odd prime")


def _part_places(places: Array, reals: Array, vector: VectorType) -> Array:
    """The byte offsets of real numbers that go into points in pairs."""
    return np.asarray(places[reals // 2] + reals % 2 * vector.nbytes, np.int32)


@table
def sample_places(n: int, passes: Passes) -> Array:
    """The byte offset of each sample. Sample 0 is not convolved, and waits after the buffer."""
    places = np.full(n, passes.nbytes, np.int32)
    places[generator_powers(n)] = _part_places(
        input_places(passes), np.arange(n - 1), passes.vector
    )
    return places


@table
def result_places(n: int, passes: Passes) -> Array:
    """The byte offset at which the convolution leaves (H[k] - sample 0) / 2, for each k from 1.

    H is the Hartley transform.
    """
    lags, places = np.arange(n - 1), np.zeros(n, np.int32)
    outputs = output_places(passes, passes.length)
    places[generator_powers(n)[-lags]] = _part_places(outputs, lags, passes.vector)
    return places


@table
def kernel_spectrum(n: int, points: int, real: DType) -> Array:
    """The factors `a` and `b`, for each k, that convolve a packed real sequence with the kernel.

    Post-processing, the product and pre-processing together are Z'[k] = a Z[k] + b conj(Z[-k]).
    """
    lags, taps = np.arange(2 - n, n - 1), np.zeros(2 * points, np.complex128)
    root = unit_roots(generator_powers(n)[-lags], n)
    taps[lags] = root.real - root.imag
    low, high = plain_fft(taps).reshape(2, points) / (2 * points)
    turn = 1j * unit_roots(np.arange(points), 2 * points)
    even, odd = (1 - turn) / 2, (1 + turn) / 2
    own = abs(even) ** 2 * low + abs(odd) ** 2 * high
    partner = even.conj() * odd * low + odd.conj() * even * high
    return np.stack([own, partner], axis=1).astype(complex_dtype(real))


@table
def natural_places(count: int, vector: VectorType) -> Array:
    """The byte offsets of points that lie in order, with no padding."""
    return np.arange(count, dtype=np.int32) * (2 * vector.nbytes)


class Rader(Stage):
    """The record that all three of this method's own stages take."""

    n: int  # samples in a frame
    points: int  # the length of each of the two FFTs
    first: int  # offset in the scratch of the first FFT's buffer
    second: int  # the same for the second FFT
    spare: int  # offset of a point after the first buffer: sample 0, then the sum of the others
    # These four tables hold byte offsets from a buffer's start.
    samples: Pointer[Int32]  # where each sample goes in the first buffer
    inputs: Pointer[Int32]  # where each point goes before an FFT
    outputs: Pointer[Int32]  # where each point lies after an FFT
    results: Pointer[Int32]  # where each result of the convolution lies in the second buffer
    spectrum: Bytes  # the table from `kernel_spectrum`


def move_samples(
    vector: VectorType,
    count: int,
    r: Rader,
    rows: tuple[Bytes, ...],
    weights: Bytes,
    buffer: Bytes,
    j: int,
) -> None:
    """Window `count` samples of each lane's row, from sample `j`, and put them in their places."""
    offset = j * vector.itemsize
    window = simd.take(vector.with_lanes(count).load(weights + offset), 0, vector.lanes)
    stacked = [samples * window for samples in stack_rows(vector, count, rows, offset)]
    for index, samples in enumerate(simd.transpose(stacked)[:count]):
        simd.store(buffer + (r.samples + j)[index], samples)


@kernel
def load_permuted(r: Rader, tile: FrameTile, *, vector: VectorType) -> None:
    """Window each lane's frame, and put its samples in the order of the generator's powers."""
    rows, weights = lane_pointers(vector, tile.sources), tile.weights
    buffer = tile.scratch + r.first
    if 2 * r.points >= r.n:  # the convolution is padded with zeros
        for at in range(0, r.spare - r.first, vector.nbytes):
            simd.store(buffer + at, vector.splat(0))
    whole, ahead = r.n - r.n % vector.granule, tile.next_write
    for j in range(0, whole, vector.granule):
        move_samples(vector, vector.granule, r, rows, weights, buffer, j)
        ahead = look_ahead(vector, vector.pairs, ahead, tile.write_step, True)  # for writing
    for j in range(whole, r.n):
        move_samples(vector, 1, r, rows, weights, buffer, j)
    tile.next_write = ahead


@kernel
def convolve(r: Rader, tile: FrameTile, *, vector: VectorType) -> None:
    """Multiply by the kernel's spectrum. Z'[-k] goes in place k, so the next FFT is an inverse."""
    source, target = tile.scratch + r.first, tile.scratch + r.second
    # Point 0 holds the sums of the even and of the odd terms. Bin 0 needs their total.
    total = vector.load(source) + vector.load(source + vector.nbytes)
    simd.store(tile.scratch + r.spare + vector.nbytes, total)
    for k in range(r.points):
        mirror = r.points - k if k else 0
        own, partner = (load_point(vector, source + r.outputs[index]) for index in (k, mirror))
        a, b = (broadcast_entry(vector, r.spectrum, 2 * k + index) for index in (0, 1))
        store_point(vector, target + r.inputs[mirror], own * a + partner.conjugate() * b)


@kernel
def recombine(r: Rader, tile: FrameTile, *, vector: VectorType) -> None:
    """Make each X[k] from Hartley's H[k] and H[n - k], in natural order in the first buffer."""
    source, target = tile.scratch + r.second, tile.scratch + r.first
    sample, others = load_point(vector, tile.scratch + r.spare)
    simd.store(target, sample + others)
    simd.store(target + vector.nbytes, vector.splat(0))
    for k in range(1, r.n // 2 + 1):
        low, high = vector.load(source + r.results[k]), vector.load(source + r.results[r.n - k])
        target += 2 * vector.nbytes
        simd.store(target, low + high + sample)
        simd.store(target + vector.nbytes, high - low)


def rader_stages(
    schedule: RaderSchedule,
    offset: Offsets,
    weighting: Weighting,
    layout: BinLayout,
    scale: Scale = UNSCALED,
) -> list[Packed]:
    """The stages of Rader's method. It takes the arguments of `fft_stages`, but always a window."""
    n, passes, vector = schedule.n, schedule.passes, schedule.vector
    first, second = offset("points"), offset("convolution")
    fields = {
        "n": n,
        "points": passes.length,
        "first": first,
        "second": second,
        "spare": first + passes.nbytes,
        "samples": sample_places(n, passes),
        "inputs": input_places(passes),
        "outputs": output_places(passes, passes.length),
        "results": result_places(n, passes),
        "spectrum": kernel_spectrum(n, passes.length, vector.dtype),
        "vector": vector,
    }
    return [
        stage(load_permuted, Rader, **fields),
        *pass_stages(passes, first, vector.lanes),
        stage(convolve, Rader, **fields),
        *pass_stages(passes, second, vector.lanes),
        stage(recombine, Rader, **fields),
        store_stage(schedule, first, natural_places(schedule.bins, vector), layout, scale),
    ]
