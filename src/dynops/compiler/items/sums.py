"""Reductions and products in loops. A tile of results stays in registers, as in a GEMM."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dynops.compiler import Value, simd
from dynops.compiler.flow import Index, Variable, loop
from dynops.compiler.items.functions import FUNCTIONS
from dynops.compiler.items.graph import Shape
from dynops.compiler.items.storage import Elements, Indices, Memory, Scratch, loops, single
from dynops.compiler.values import TARGET, lift
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div

SUM_CHUNK = 64  # terms. A longer sum adds such chunks in float64, which keeps its error small
DOUBLE = np.dtype(np.float64)
FMA_SLOTS = 8  # so many sums must be under way to keep a core's multipliers busy
LONGEST_SIDE, MOST_IN_A_TILE = 8, 64  # of a tile; the second counts instructions


def identity_of(function: str, dtype: DType) -> float:
    """The number that changes nothing in a reduction."""
    if function == "add":
        return -0.0 if dtype.kind == "f" else 0
    is_least = function == "maximum"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if is_least else np.iinfo(dtype).max
    return (-math.inf if is_least else math.inf) if dtype.kind == "f" else not is_least


def combined(function: str, so_far: Value | None, *factors: Value) -> Value:
    """Add a term, or a product of two, to a reduction."""
    if len(factors) == 2 and so_far is not None and so_far.dtype.kind == "f":
        return simd.fma(factors[0], factors[1], so_far)
    term = factors[0] * factors[1] if len(factors) == 2 else factors[0]
    return term if so_far is None else FUNCTIONS[function](so_far, term)


def _within(shift: Sequence[int], operand: Elements) -> tuple[int, ...]:
    """The part of a shift along the axes that an operand has."""
    return tuple(step * (n > 1) for step, n in zip(shift, operand.shape, strict=True))


@dataclass
class Reduction:
    """A reduction into an array in memory, which has a length of 1 along the reduced axes."""

    function: str
    target: Memory
    operands: Sequence[Elements]
    lengths: Mapping[int, Index]  # of the reduced axes

    def _reads(self, tile: Shape) -> list[int]:
        """How many of each operand's elements a tile takes for a term."""
        return [math.prod(side or 1 for side in _within(tile, x)) for x in self.operands]

    def _cycles(self, tile: Shape) -> float:
        """Roughly how long a term takes in all the tiles, or infinity if registers would spill."""
        sums, reads, costs = math.prod(tile), self._reads(tile), [x.cost for x in self.operands]
        held = min(reads) if min(reads) < sums else 0
        fits = sums + held < TARGET.get().vector_registers and sums * max(costs) <= MOST_IN_A_TILE
        tiles = math.prod(map(ceil_div, self.target.shape, tile))
        each = max(sums, np.dot(reads, costs), FMA_SLOTS) + sum(reads) / FMA_SLOTS
        return tiles * each if fits or sums == 1 else math.inf

    def _tiles(self, may_overlap: bool) -> Iterator[tuple[list[Index], list[tuple[int, ...]]]]:
        """Emit the loops over the tiles. Yields a tile's corner, and the shift of each result."""
        shape = self.target.shape
        axes = sorted((n for n in range(len(shape)) if shape[n] > 1), key=lambda n: -shape[n])
        # Along a row one operand stays the same, and down a column the other does.
        lone = [[n for n in axes if other.shape[n] == 1][:1] for other in self.operands]
        tiled = [*dict.fromkeys(itertools.chain(*lone, axes))][:2]
        sides = (
            [x for x in range(1, 1 + min(n, LONGEST_SIDE)) if may_overlap or n % x == 0]
            if axis in tiled
            else [1]
            for axis, n in enumerate(shape)
        )
        tile = min(itertools.product(*sides), key=self._cycles)
        # Each element of the operand with more of them is used up at once, and the others are held.
        reads = self._reads(tile)
        streamed = self.operands[reads.index(max(reads))]
        shifts = sorted(np.ndindex(tile), key=lambda shift: _within(shift, streamed))
        for turns in loops([*map(ceil_div, shape, tile)]):
            # A last tile that would be ragged moves back, and computes some results again.
            places = zip(turns, tile, shape, strict=True)
            corner = [simd.minimum(t * s, n - s) if n % s else t * s for t, s, n in places]
            yield corner, shifts

    def _add_terms(self, place: Indices, sums: Mapping[tuple[int, ...], Variable]) -> None:
        """Add one term to each sum of a tile. An element that several use is loaded once."""
        factor = functools.cache(lambda index, shift: self.operands[index].at(place, shift))
        for shift, so_far in sums.items():
            factors = (factor(n, _within(shift, x)) for n, x in enumerate(self.operands))
            so_far.value = combined(self.function, so_far.value, *factors)

    def _places(self, corner: Indices, axes: Sequence[int]) -> Iterator[list[Index]]:
        """Emit the loops over some reduced axes. Yields the indices of a corner's term."""
        for indices in loops([self.lengths[axis] for axis in axes]):
            along = dict(zip(axes, indices, strict=True))
            yield [along.get(axis, index) for axis, index in enumerate(corner)]

    def emit(self, *, goes_on: bool = False) -> None:
        """Combine the terms in order. If it `goes_on`, it starts from what the target holds."""
        target = self.target
        identity = lift(identity_of(self.function, target.dtype), target.dtype, target.lanes)
        for corner, shifts in self._tiles(may_overlap=not goes_on):
            sums = {s: Variable(target.at(corner, s) if goes_on else identity) for s in shifts}
            for place in self._places(corner, [*self.lengths]):
                self._add_terms(place, sums)
            for shift, so_far in sums.items():
                target.put(corner, shift, so_far.value)

    def emit_by_chunks(self, scratch: Scratch, inner: int) -> None:
        """Sum floats a chunk at a time along the axis `inner`."""
        target, length = self.target, self.lengths[inner]
        zero = lift(-0.0, target.dtype, target.lanes)
        for corner, shifts in self._tiles(may_overlap=True):
            totals = scratch.new((len(shifts),), DOUBLE)
            totals.assign(single(zero.astype(DOUBLE), 1))
            for place in self._places(corner, [axis for axis in self.lengths if axis != inner]):
                for first in loop(0, length, SUM_CHUNK):
                    sums = {shift: Variable(zero) for shift in shifts}
                    for index in loop(first, simd.minimum(first + SUM_CHUNK, length)):
                        self._add_terms([*place[:inner], index, *place[inner + 1 :]], sums)
                    for n, so_far in enumerate(sums.values()):
                        totals.put([0], [n], totals.at([0], [n]) + so_far.value.astype(DOUBLE))
            for shift, total in zip(shifts, totals.all(), strict=True):
                target.put(corner, shift, total.astype(target.dtype))
