"""Turning a frame's bins into the points whose forward FFT is the conjugate of its samples.

Complex frames need only conjugation. A real frame of even length takes the real FFT's
pre-processing, into half as many points. One of odd length has its bins mirrored into a whole
spectrum. Bins and points are rows of complex numbers, with their parts interleaved.
"""

import enum

from dynops.compiler import Bytes, inline, simd
from dynops.compiler.simd import VectorType
from dynops.ops.fourier.cpu.complexes import Complex, load_scrambled, postprocess, store_scrambled


class SpectrumForm(enum.Enum):
    """How a frame's samples come out of the FFT."""

    PACKED = enum.auto()  # real samples in pairs, from an FFT of half the length
    MIRRORED = enum.auto()  # real samples as the real parts, for an odd length
    COMPLEX = enum.auto()  # complex samples, for a real window
    COMPLEX_WINDOW = enum.auto()  # complex samples, for a complex window

    def __str__(self) -> str:
        return "complex" if self is SpectrumForm.COMPLEX_WINDOW else self.name.lower()


def process_mirrored(
    vector: VectorType,
    target: Bytes,
    source: Bytes,
    twiddles: Bytes,
    points: int,
    k: int,
    is_inverse: bool,
) -> None:
    """Post-process a vector of entries from `k` up, and their mirrors from `points - k` down.

    On conjugated bins, post-processing is its own inverse, which makes it the pre-processing.
    """

    def prepared(z: Complex) -> Complex:
        return z.conjugate() if is_inverse else z

    entry = 2 * vector.itemsize
    low, high = k * entry, (points - k - (vector.lanes - 1)) * entry
    # The mirrors of rising entries fall, so their lanes are reversed on the way in and out.
    rising, falling = postprocess(
        prepared(load_scrambled(vector, source + low)),
        prepared(load_scrambled(vector, source + high).reversed()),
        load_scrambled(vector, twiddles + low),
    )
    store_scrambled(vector, target + low, rising)
    store_scrambled(vector, target + high, falling.reversed())


@inline
def preprocess(
    vector: VectorType, row: Bytes, bins: Bytes, twiddles: Bytes, points: int, ends: int
) -> None:
    """Turn a real frame's bins into `points` points, for an FFT of half the frame's length.

    `ends` multiplies the two bins that have no mirror image.
    """
    # A pair is bin k and its mirror image, bin `points - k`.
    single, pairs = vector.with_lanes(1), points // 2 + 1
    if pairs > vector.lanes:
        for start in range(1, pairs, vector.lanes):
            k = min(start, pairs - vector.lanes)  # a ragged end overlaps the vector before
            process_mirrored(vector, row, bins, twiddles, points, k, is_inverse=True)
    else:
        for k in range(1, pairs):
            process_mirrored(single, row, bins, twiddles, points, k, is_inverse=True)
    # The first and the last bin of a real frame are real, whatever is stored.
    first, last = single.load(bins), single.load(bins + points * 2 * vector.itemsize)
    simd.store(row, (first + last) * ends)
    simd.store(row + vector.itemsize, (last - first) * ends)


@inline
def conjugate(vector: VectorType, row: Bytes, bins: Bytes, count: int) -> None:
    """Store the conjugates of `count` bins."""
    pair, nbytes = vector.with_lanes(2), count * 2 * vector.itemsize
    whole = nbytes - nbytes % vector.nbytes
    for at in range(0, whole, vector.nbytes):
        simd.store(row + at, vector.load(bins + at) * vector.repeating(1, -1))
    for at in range(whole, nbytes, pair.nbytes):
        simd.store(row + at, pair.load(bins + at) * pair.repeating(1, -1))


@inline
def mirror(vector: VectorType, row: Bytes, bins: Bytes, points: int, ends: int) -> None:
    """Store the whole conjugated spectrum of a real frame of odd length.

    `ends` multiplies bin 0.
    """
    pair = vector.with_lanes(2)
    conjugate(vector, row, bins, points // 2 + 1)
    simd.store(row, vector.with_lanes(1).load(bins) * ends)
    simd.store(row + vector.itemsize, vector.with_lanes(1).splat(0))
    for k in range(1, points // 2 + 1):
        simd.store(row + (points - k) * pair.nbytes, pair.load(bins + k * pair.nbytes))
