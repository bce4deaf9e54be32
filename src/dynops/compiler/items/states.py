"""What the steps of a pass change: a loop's carries, and totals."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from dynops.compiler import Value
from dynops.compiler.flow import Index, Variable
from dynops.compiler.items.graph import Node
from dynops.compiler.items.operations import Operations
from dynops.compiler.items.storage import Elements, Formula, Registers, single
from dynops.compiler.items.sums import DOUBLE, Reduction, combined, identity_of


class State:
    """An array of a node's type that changes: in registers if it is small, and else in memory."""

    def __init__(
        self, operations: Operations, like: Node, first: Elements, is_in_memory: bool = False
    ) -> None:
        self._scratch, self._shape, self._dtype = operations.scratch, like.shape, like.dtype
        self.memory, self._variables = None, list[Variable]()
        if is_in_memory or not operations.is_small(like.size):
            self.memory = self._scratch.new(like.shape, like.dtype)
            self.memory.assign(first)
        else:
            self._variables = [*map(Variable, self._formula(lambda x: x, [first]).all())]

    def _formula(self, function: Callable[..., Value], operands: Sequence[Elements]) -> Formula:
        return Formula(self._shape, self._dtype, function, operands, len(operands))

    def get(self) -> Elements:
        """The array as it is now."""
        if self.memory:
            return self.memory
        return Registers(self._shape, self._dtype, [each.value for each in self._variables])

    def update(self, function: Callable[..., Value], *operands: Elements) -> None:
        """Set each element to a function of itself and of the operands' elements."""
        if self.memory:
            given = [self.memory, *map(self._scratch.indexable, operands)]
            self.memory.assign(self._formula(function, given))
            return
        values = self._formula(function, [self.get(), *operands]).all()
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value


class Total:
    """The state of a `total` node. A sum of floats goes by chunks, as a long `reduce` does."""

    def __init__(self, operations: Operations, node: Node, takes_chunks: bool) -> None:
        self._scratch, self._node, self._function = operations.scratch, node, node.detail.function
        # A sum starts at 0 and not -0, so that the zeros of a finished item change no bit.
        self._identity = operations.splat(identity_of(self._function, node.dtype) + 0, node.dtype)
        first = single(self._identity, len(node.shape))
        self._recent = State(operations, node, first, takes_chunks)
        self._earlier = None
        if self._function == "add" and node.dtype.kind == "f":
            self._earlier = operations.scratch.new(node.shape, DOUBLE)
            self._earlier.assign(single(operations.splat(0, DOUBLE), len(node.shape)))

    def add(self, *factors: Elements) -> None:
        """Take in one step."""
        self._recent.update(functools.partial(combined, self._function), *factors)

    def add_steps(self, count: Index, *factors: Elements) -> None:
        """Take in the first steps of a chunk, which lie along the factors' first axis."""
        sums = self._recent.memory
        assert sums
        target = replace(sums, shape=(1, *sums.shape), strides=(0, *sums.strides))
        operands = [*map(self._scratch.indexable, factors)]
        Reduction(self._function, target, operands, {0: count}).emit(goes_on=True)

    def end_chunk(self) -> None:
        """Move the sum of the last chunk into the float64 total."""
        if earlier := self._earlier:
            operands = [earlier, self._scratch.indexable(self._recent.get())]
            added = Formula(earlier.shape, DOUBLE, lambda a, b: a + b.astype(DOUBLE), operands, 4)
            earlier.assign(added)
            self._recent.update(lambda _: self._identity)

    def result(self) -> Elements:
        """The total after the last step, in the node's dtype."""
        if not (earlier := self._earlier):
            return self._recent.get()
        dtype = self._node.dtype
        rounded = Formula(earlier.shape, dtype, lambda x: x.astype(dtype), [earlier], 2)
        return self._scratch.copy(rounded)
