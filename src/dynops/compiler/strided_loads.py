"""Loading a matrix's entries into vectors, at any stride, and converting them on the way.

Where the entries of a vector are not adjacent, each comes from its own line: a row or a column of
the matrix. If the lines are dense, a short strip of each is loaded, and the strips are transposed
in registers. Otherwise the entries are gathered one by one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynops.compiler import Bytes, Value, simd
from dynops.compiler.floats import decode
from dynops.compiler.microkernel import PAIRS, earlier_of, later_of
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.dtypes import DType, part_dtype, parts

SQUARE_SIDE = 8  # of a transposing store, at most. A few columns would not fill a larger square
STRIP_BYTES = 32  # with less, cache lines that share a set would be fetched more often


@dataclass(frozen=True)
class Entries:
    """A vector of real or complex entries, and the dtype that they have in memory.

    A complex entry takes two adjacent lanes. A real one that is loaded as complex gains a zero.
    """

    vector: VectorType
    stored: DType
    parts: int = 1  # the lanes that an entry takes
    widens_last: bool = True  # whether halves may be transposed as they are, in longer strips

    def __repr__(self) -> str:
        return f"{self.stored} as {'complex ' * (self.parts - 1)}{self.vector}"

    @property
    def count(self) -> int:
        return self.vector.lanes // self.parts

    @property
    def itemsize(self) -> int:
        """The bytes of one entry in the vector."""
        return self.parts * self.vector.itemsize

    def with_count(self, count: int) -> Entries:
        return replace(self, vector=self.vector.with_lanes(count * self.parts))

    @property
    def halvings(self) -> list[Entries]:
        """Vectors of half as many entries, a quarter and so on, which make up any ragged end."""
        return [self.with_count(self.count >> n) for n in range(1, self.count.bit_length())]

    def load(self, at: Bytes) -> Value:
        """Load adjacent entries."""
        if parts(self.stored) == self.parts:
            return self.vector.load_from(at, part_dtype(self.stored))
        reals = self.vector.with_lanes(self.count)
        return simd.interleave(reals.load_from(at, self.stored), reals.splat(0))

    def broadcast(self, at: Bytes) -> Value:
        """Load one entry, and repeat it."""
        return simd.take(self.with_count(1).load(at), 0, self.vector.lanes)

    def gather(self, at: Bytes, stride: int, last: int | None = None) -> Value:
        """Load entries that are `stride` bytes apart. Any beyond number `last` repeat that one."""
        return simd.concatenate([*map(self.with_count(1).load, self._lines(at, stride, last))])

    def _lines(self, at: Bytes, stride: int, last: int | None) -> list[Bytes]:
        """The address in each entry's line."""
        numbers = (n if last is None else simd.minimum(n, last) for n in range(1, self.count))
        return [at, *(at + n * stride for n in numbers)]

    @property
    def _is_plain_half(self) -> bool:
        """Whether 16-bit numbers can be transposed first, and widened to float32 afterwards."""
        is_half = self.widens_last and self.stored.itemsize == 2 and self.stored.isnative
        return is_half and self.vector.itemsize == self.itemsize == 4 and self.count >= 8

    @property
    def steps(self) -> int:
        """How many entries of each line `transposed` takes."""
        if self._is_plain_half:
            return STRIP_BYTES // 2
        return min(self.count, STRIP_BYTES // self.itemsize)

    def transposed(self, at: Bytes, stride: int, last: int | None = None) -> Sequence[Value]:
        """Load a strip of each line, and return a vector for each position in the strips.

        The lines are `stride` bytes apart, and any beyond number `last` repeat that one. Halves are
        transposed before they are widened, which takes half the shuffles.
        """
        starts, lanes = self._lines(at, stride, last), self.vector.lanes
        if not self._is_plain_half:
            return self._transpose_strips(self.with_count(self.steps), starts)
        # In memory the first of two bfloat16 is a pair's low half, whereas the microkernel packs it
        # in the top half. That is why `later_of` comes before `earlier_of` here.
        if self.stored.name == "bfloat16":
            pairs = self._transpose_strips(Entries(VectorType(PAIRS, 8), PAIRS), starts)
            return [half(pair) for pair in pairs for half in (later_of, earlier_of)]
        # Vector i holds positions i and i + 8 of the strips, in alternate groups of 8 lanes.
        strips = [*map(VectorType(np.dtype(np.uint16), 16).load, starts)]
        mixed = simd.transpose([simd.concatenate(strips[n::8]) for n in range(8)])
        picks = ([16 * (n // 8) + 8 * side + n % 8 for n in range(lanes)] for side in (0, 1))
        halves = (shuffle(each, each, own) for own in picks for each in mixed)
        return [decode(half, self.stored).astype(self.vector.dtype) for half in halves]

    def _transpose_strips(self, strip: Entries, starts: list[Bytes]) -> list[Value]:
        """Transpose the strips at some addresses. The loads place them, leaving small squares.

        A strip that fills a register is loaded in halves, or no load could place it.
        """
        is_halved = strip.count == self.count > 1 and self.vector.nbytes > simd.GRANULE_BYTES
        piece = strip.with_count(strip.count // 2) if is_halved else strip
        size, found = strip.stored.itemsize, list[Value]()
        for offset in range(0, strip.count * size, piece.count * size):
            loaded = [piece.load(start + offset) for start in starts]
            squares = [simd.concatenate(loaded[n :: piece.count]) for n in range(piece.count)]
            found += simd.transpose(squares, self.parts)
        return found
