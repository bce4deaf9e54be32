"""The vector code that the compiler emits for the reductions in `reductions.py`.

Along a row, each lane accumulates every 32nd element, and a tree then combines the lanes. Along any
other axis, each lane accumulates one whole line, beside its neighbours.

A row runs along the last axis. A line is the elements along the reduced axis that give one result.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from dynops.compiler import simd
from dynops.compiler.flow import any_lane
from dynops.compiler.tiles.flow import Integer, Variable, as_number, counter, loop, nest
from dynops.compiler.tiles.functions import convert, to_bits, widened
from dynops.compiler.tiles.machine import Reduction
from dynops.compiler.tiles.operands import Number, Tile
from dynops.compiler.tiles.prefetching import Prefetcher
from dynops.compiler.tiles.reductions import identity
from dynops.compiler.tiles.vector_loop import VectorSlice, element, vector_loop, views_in
from dynops.compiler.tiles.views import View
from dynops.compiler.values import BOOL, Value, lift, select
from dynops.core.dtypes import DType

PARTIALS = 32  # partial results; they fill several registers, so additions overlap
LEVELS = 48  # the depth of a pairwise sum's stack: enough for any array


class Accumulator:
    """A plain running sum in each lane. Subclasses accumulate in other ways."""

    def __init__(self, how: Reduction, lanes: int) -> None:
        self.how, self.lanes = how, lanes
        self.nothing = lift(identity(how), widened(how.dtype), lanes)
        self.partial = Variable(self.nothing)

    def rounded(self, value: Value) -> Value:
        return convert(value, self.how.dtype)

    def join(self, a: Value, b: Value) -> Value:
        return self.rounded(a + b)

    def add(self, value: Value) -> None:
        self.partial.set(self.join(self.partial.get(), value))

    def by_lane(self) -> Value:
        """The result so far in each lane."""
        return self.partial.get()

    def result(self) -> Value:
        """The result over all the lanes."""
        return simd.fold(self.by_lane(), self.join)


class Extreme(Accumulator):
    """A running maximum or minimum in each lane.

    NaNs are tracked apart, which leaves one instruction in the chain of dependencies.
    """

    def __init__(self, how: Reduction, lanes: int) -> None:
        super().__init__(how, lanes)
        self.pick = simd.maximum if how.method == "max" else simd.minimum
        self.is_nan = Variable(lift(False, BOOL, lanes))

    def add(self, value: Value) -> None:
        self.partial.set(self.pick(value, self.partial.get()))
        self.is_nan.set(self.is_nan.get() | (value != value))

    def _nan_where(self, condition: Value, value: Value) -> Value:
        return select(condition, math.nan, value) if value.dtype.kind == "f" else value

    def by_lane(self) -> Value:
        return self._nan_where(self.is_nan.get(), self.partial.get())

    def result(self) -> Value:
        has_nan = any_lane(self.is_nan.get())
        return self._nan_where(has_nan, simd.fold(self.partial.get(), self.pick))


class Compensated(Accumulator):
    """Kahan's sum: what one addition loses goes into the next."""

    def __init__(self, how: Reduction, lanes: int) -> None:
        super().__init__(how, lanes)
        self.excess = Variable(self.nothing)  # how much too large rounding has made the sum

    def add(self, value: Value) -> None:
        before, corrected = self.partial.get(), self.rounded(value - self.excess.get())
        after = self.join(before, corrected)
        excess = self.rounded(self.rounded(after - before) - corrected)
        self.partial.set(after)
        self.excess.set(select(abs(excess) < math.inf, excess, 0))

    def by_lane(self) -> Value:
        return self.rounded(self.partial.get() - self.excess.get())


class Pairwise(Accumulator):
    """A pairwise sum in each lane.

    As in a binary counter, two sums of equally many terms are added as soon as both exist.
    """

    def __init__(self, how: Reduction, lanes: int) -> None:
        super().__init__(how, lanes)
        self.stack, self.height, self.count = Variable(self.nothing, LEVELS), counter(0), counter(0)

    def _pop(self, times: Integer) -> None:
        """Take sums off the stack, and add them to the partial sum."""
        for _ in loop(0, times):
            self.height.set(self.height.get() - 1)
            super().add(self.stack.get(self.height.get()))

    def add(self, value: Value) -> None:
        count = self.count.get()
        carries = ((count ^ (count + 1)) >> 1).call("llvm.ctpop")  # the count's trailing 1 bits
        self.partial.set(value)
        self._pop(Number(carries))
        self.stack.set(self.partial.get(), self.height.get())
        self.height.set(self.height.get() + 1)
        self.count.set(count + 1)

    def by_lane(self) -> Value:
        self.partial.set(self.nothing)
        self._pop(Number(self.height.get()))
        return self.partial.get()


ACCUMULATORS = {
    "plain": Accumulator,
    "pairwise": Pairwise,
    "compensated": Compensated,
    "max": Extreme,
    "min": Extreme,
}


def _start(how: Reduction, lanes: int = PARTIALS) -> Accumulator:
    return ACCUMULATORS[how.method](how, lanes)


def _add_row(
    total: Accumulator, source: Tile, row: tuple[Number, ...], prefetcher: Prefetcher
) -> None:
    """Accumulate one row. The lanes past its end get the reduction's identity."""
    lanes = total.lanes
    for part in vector_loop(row, source.shape[-1] if source.ndim else 1, views_in(source), lanes):
        prefetcher.keep_pace(None, source, lanes)
        value = total.rounded(part.evaluate(source))
        total.add(value if part.access == "whole" else select(part.mask, value, total.nothing))


def reduce_vector(how: Reduction, vector: Value) -> Number:
    total = _start(how, vector.lanes or 1)
    total.add(total.rounded(vector))
    return as_number(total.result())


def reduce_tile(how: Reduction, source: Tile, prefetcher: Prefetcher) -> Number:
    total = _start(how)
    for row in nest(source.shape[:-1]):
        _add_row(total, source, row, prefetcher)
    return as_number(total.result())


def reduce_along(
    how: Reduction, source: Tile, axis: int, out: View, prefetcher: Prefetcher
) -> None:
    if axis == source.ndim - 1:
        for row in nest(out.shape):
            total = _start(how)
            _add_row(total, source, row, prefetcher)
            element(row).store_bits(out, to_bits(total.result(), out.dtype))
        return
    for lines in _lines(source.shape, axis, views_in(source, out)):
        total = _start(how)
        for term in _along(lines, axis, source.shape[axis]):
            total.add(total.rounded(term.evaluate(source)))
        lines.store_bits(out, to_bits(total.by_lane(), out.dtype))


def _lines(shape: tuple[int, ...], axis: int, views: list[View]) -> Iterator[VectorSlice]:
    """Loop over the lines along an axis, a vector of neighbours at a time where they have any.

    The indices leave that axis out.
    """
    rest = (*shape[:axis], *shape[axis + 1 :])
    if axis == len(rest):
        yield from map(element, nest(rest))
        return
    for row in nest(rest[:-1]):
        yield from vector_loop(row, rest[-1], views, PARTIALS)


def _along(lines: VectorSlice, axis: int, length: int) -> Iterator[VectorSlice]:
    """Loop along some lines, with the axis put back into their index."""
    for step in loop(0, length):
        yield replace(lines, index=(*lines.index[:axis], step, *lines.index[axis:]))


def scan(dtype: DType, source: Tile, axis: int, out: View) -> None:
    for lines in _lines(out.shape, axis, views_in(source, out)):
        total = Accumulator(Reduction("plain", dtype), lines.lanes)
        for term in _along(lines, axis, out.shape[axis]):
            total.add(total.rounded(term.evaluate(source)))
            term.store_bits(out, to_bits(total.by_lane(), out.dtype))
