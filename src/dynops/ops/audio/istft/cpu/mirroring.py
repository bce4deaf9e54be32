"""From a frame's bins to the points whose forward FFT is the conjugate of its samples."""

import enum

from dynops.compiler import Bytes, inline, simd
from dynops.compiler.simd import VectorType
from dynops.ops.fourier.cpu.complexes import load_scrambled, postprocess, store_scrambled


class SpectrumForm(enum.Enum):
    TANGLED = enum.auto()  # real samples in pairs, from an FFT of half the length
    MIRRORED = enum.auto()  # real samples as the real parts, for an odd length
    COMPLEX = enum.auto()
    COMPLEX_WINDOW = enum.auto()

    def __str__(self) -> str:
        return "complex" if self.has_complex_window else self.name.lower()

    @property
    def is_tangled(self) -> bool:
        return self is SpectrumForm.TANGLED

    @property
    def is_mirrored(self) -> bool:
        return self is SpectrumForm.MIRRORED

    @property
    def has_complex_window(self) -> bool:
        return self is SpectrumForm.COMPLEX_WINDOW


def tangle_entries(
    vector: VectorType, row: Bytes, bins: Bytes, twiddles: Bytes, points: int, k: int
) -> None:
    """On conjugated bins, untangling is its own inverse."""
    entry = 2 * vector.itemsize
    low, high = k * entry, (points - k - (vector.lanes - 1)) * entry
    rising, falling = postprocess(
        load_scrambled(vector, bins + low).conjugate(),
        load_scrambled(vector, bins + high).reversed().conjugate(),
        load_scrambled(vector, twiddles + low),
    )
    store_scrambled(vector, row + low, rising)
    store_scrambled(vector, row + high, falling.reversed())


@inline
def tangle(
    vector: VectorType, row: Bytes, bins: Bytes, twiddles: Bytes, points: int, ends: int
) -> None:
    """`ends` multiplies the two bins that have no mirror image."""
    single, pairs = vector.with_lanes(1), points // 2 + 1
    if pairs > vector.lanes:
        for start in range(1, pairs, vector.lanes):
            tangle_entries(vector, row, bins, twiddles, points, min(start, pairs - vector.lanes))
    else:
        for k in range(1, pairs):
            tangle_entries(single, row, bins, twiddles, points, k)
    # The first and the last bin of a real frame are real, whatever is stored.
    first, last = single.load(bins), single.load(bins + points * 2 * vector.itemsize)
    simd.store(row, (first + last) * ends)
    simd.store(row + vector.itemsize, (last - first) * ends)


@inline
def conjugate(vector: VectorType, row: Bytes, bins: Bytes, count: int) -> None:
    pair, nbytes = vector.with_lanes(2), count * 2 * vector.itemsize
    whole = nbytes - nbytes % vector.nbytes
    for at in range(0, whole, vector.nbytes):
        simd.store(row + at, vector.load(bins + at) * vector.repeating(1, -1))
    for at in range(whole, nbytes, pair.nbytes):
        simd.store(row + at, pair.load(bins + at) * pair.repeating(1, -1))


@inline
def mirror(vector: VectorType, row: Bytes, bins: Bytes, points: int, ends: int) -> None:
    pair = vector.with_lanes(2)
    conjugate(vector, row, bins, points // 2 + 1)
    simd.store(row, vector.with_lanes(1).load(bins) * ends)
    simd.store(row + vector.itemsize, vector.with_lanes(1).splat(0))
    for k in range(1, points // 2 + 1):
        simd.store(row + (points - k) * pair.nbytes, pair.load(bins + k * pair.nbytes))
