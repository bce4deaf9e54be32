"""Loading vectors whose lanes lie a stride apart in memory, converting them on the way.

Each lane reads its own line: a row or a column of a matrix. Where the lines are dense, a short
strip of each is loaded, and the strips are transposed in registers. Otherwise numbers are gathered.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dynops.compiler import Bytes, Value, simd
from dynops.compiler.floats import decode
from dynops.compiler.microkernel import PAIRS, earlier_of, later_of
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.dtypes import DType

STRIP_BYTES = 32  # with less, cache lines that share a set would be fetched more often


def _is_plain_half(vector: VectorType, stored: DType) -> bool:
    """Whether 16-bit numbers can be transposed first, and widened to float32 afterwards."""
    return stored.itemsize == 2 and stored.isnative and vector.itemsize == 4 and vector.lanes >= 8


def transposed_steps(vector: VectorType, stored: DType) -> int:
    """How many numbers of each line `load_transposed` takes."""
    if _is_plain_half(vector, stored):
        return STRIP_BYTES // 2
    return min(vector.lanes, STRIP_BYTES // vector.itemsize)


def load_transposed(
    vector: VectorType, stored: DType, source: Bytes, stride: int
) -> Sequence[Value]:
    """Load a strip of adjacent numbers for each lane, and return a vector for each position in it.

    The lanes' strips are `stride` bytes apart. Halves are transposed before they are widened, which
    takes half the shuffles.
    """
    starts = [source + lane * stride for lane in range(vector.lanes)]

    def transposed(count: int, load: Callable[[Bytes], Value]) -> Sequence[Value]:
        """Transpose strips of `count` items. The loads place them, leaving only small squares."""
        strips = [*map(load, starts)]
        return simd.transpose([simd.concatenate(strips[n::count]) for n in range(count)])

    if not _is_plain_half(vector, stored):
        strip = vector.with_lanes(transposed_steps(vector, stored))
        return transposed(strip.lanes, lambda start: strip.load_from(start, stored))
    # In memory the first of two bfloat16 is a pair's low half, whereas the microkernel packs it in
    # the top half. That is why `later_of` comes before `earlier_of` here.
    if stored.name == "bfloat16":
        pairs = transposed(8, VectorType(PAIRS, 8).load)
        return [half(pair) for pair in pairs for half in (later_of, earlier_of)]
    # Vector i holds positions i and i + 8 of the strips, in alternate groups of 8 lanes.
    mixed = transposed(8, VectorType(np.dtype(np.uint16), 16).load)
    picks = ([16 * (n // 8) + 8 * side + n % 8 for n in range(vector.lanes)] for side in (0, 1))
    halves = (shuffle(each, each, own) for own in picks for each in mixed)
    return [decode(half, stored).astype(vector.dtype) for half in halves]


def gather(vector: VectorType, stored: DType, source: Bytes, stride: int, parts: int = 1) -> Value:
    """Load one vector from entries that are `stride` bytes apart, each of `parts` numbers."""
    entry = vector.with_lanes(parts)
    return simd.concatenate(
        [entry.load_from(source + n * stride, stored) for n in range(vector.lanes // parts)]
    )
