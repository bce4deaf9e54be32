"""Complex products, as four real sums for each entry.

`b` keeps its real and imaginary parts interleaved, as they are in memory. Each row of `a` makes two
lines of sums: its real part times `b`, and its imaginary part times `b`. So a complex microkernel
is the real one with half the rows. At the end of each chunk of K the lines are combined, and only
then do signs matter, so a conjugated operand costs nothing.
"""

import functools

import numpy as np

from dynops.compiler import Bytes, simd
from dynops.compiler.microkernel import Microkernel, Sums
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array


@functools.cache
def sign_table(vector: VectorType, conjugates_a: bool, conjugates_b: bool) -> Array:
    """The two vectors of signs that `combined` takes."""
    a, b = (-1 if conjugates else 1 for conjugates in (conjugates_a, conjugates_b))
    return np.tile(np.array([[1, b], [-a * b, a]], vector.dtype), vector.lanes // 2)


def combined(tile: Microkernel, full: VectorType, sums: Sums, signs: Bytes) -> Sums:
    """Turn each row's two lines of sums into complex numbers. Real sums stay as they are.

    `signs` is the `sign_table` for vectors of type `full`. A zero always comes out positive, so
    that a lazy conjugate gives the bits of a stored one.
    """
    if tile.parts == 1:
        return sums
    own, width = full.with_lanes(sums[0].lanes or 1), len(sums) // tile.lines
    plain, crossed = own.load(signs), own.load(signs + full.nbytes)
    return tuple(
        simd.fma(simd.pick_in_pairs(sums[n + width], 1, 0), crossed, simd.fma(sums[n], plain, 0))
        for start in range(0, len(sums), 2 * width)
        for n in range(start, start + width)
    )
