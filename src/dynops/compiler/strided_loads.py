"""Vectors."""

from collections.abc import Callable, Sequence

import numpy as np

from dynops.compiler import Bytes, Value, simd
from dynops.compiler.floats import decode
from dynops.compiler.microkernel import PAIRS, earlier_of, later_of
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.dtypes import DType

PIECE_BYTES = 32  # of a line, in a transpose. Less would fetch lines that share a set more often


def _is_plain_half(vector: VectorType, stored: DType) -> bool:
    return stored.itemsize == 2 and stored.isnative and vector.itemsize == 4 and vector.lanes >= 8


def transposed_steps(vector: VectorType, stored: DType) -> int:
    """How many numbers of each line `load_transposed` takes."""
    if _is_plain_half(vector, stored):
        return PIECE_BYTES // 2
    return min(vector.lanes, PIECE_BYTES // vector.itemsize)


def load_transposed(
    vector: VectorType, stored: DType, source: Bytes, stride: int
) -> Sequence[Value]:
    """Vectors whose lanes are `stride` apart in memory, for a few adjacent numbers.

    Halves are transposed before they are widened, which takes half the shuffles.
    """
    starts = [source + lane * stride for lane in range(vector.lanes)]

    def transposed(count: int, load: Callable[[Bytes], Value]) -> Sequence[Value]:
        """The loads move pieces into place, which leaves only small squares."""
        pieces = [*map(load, starts)]
        return simd.transpose([simd.concatenate(pieces[n::count]) for n in range(count)])

    if not _is_plain_half(vector, stored):
        piece = vector.with_lanes(transposed_steps(vector, stored))
        return transposed(piece.lanes, lambda start: piece.load_from(start, stored))
    if stored.name == "bfloat16":  # in memory, the first of two is the low half
        pairs = transposed(8, VectorType(PAIRS, 8).load)
        return [half(pair) for pair in pairs for half in (later_of, earlier_of)]
    # Each of these has two steps, in alternate granules.
    mixed = transposed(8, VectorType(np.dtype(np.uint16), 16).load)
    picks = ([16 * (n // 8) + 8 * side + n % 8 for n in range(vector.lanes)] for side in (0, 1))
    halves = (shuffle(each, each, own) for own in picks for each in mixed)
    return [decode(half, stored).astype(vector.dtype) for half in halves]


def gather(vector: VectorType, stored: DType, source: Bytes, stride: int, parts: int = 1) -> Value:
    """Entries of `parts` adjacent numbers each."""
    entry = vector.with_lanes(parts)
    return simd.concatenate(
        [entry.load_from(source + n * stride, stored) for n in range(vector.lanes // parts)]
    )
