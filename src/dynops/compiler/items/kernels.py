"""What a kernel does with one bundle of items, on any device."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from dynops.compiler import Bytes, Value, simd
from dynops.compiler.flow import Index, any_lane, loop, only_if
from dynops.compiler.items.graph import Axis, Node, Type
from dynops.compiler.items.lowering import Evaluation, Machine, Steps, Tape
from dynops.compiler.items.operations import Operations
from dynops.compiler.items.recording import NO_FAILURE
from dynops.compiler.items.stages import FAILURE_BITS, Stage, sum_dtype
from dynops.compiler.items.storage import Elements, Formula, Memory, Scratch, shared_array
from dynops.compiler.values import INT64, emit, select
from dynops.core.dtypes import DType
from dynops.core.spec import c_strides, round_up

MANY = 3  # stands for a length that is known only at run time. It is that of no chunk


def note_failure(counter: Bytes, first_item: Index, codes: Value) -> None:
    """Keep the least of all failures, counted as an item's number and then the check's."""
    with only_if(any_lane(codes != NO_FAILURE), is_rare=True):
        items = simd.VectorType(INT64, codes.lanes or 1).counting() + first_item
        numbers = items << FAILURE_BITS | codes.astype(INT64)
        found = select(codes == NO_FAILURE, np.iinfo(INT64).max, numbers)
        emit().atomic_rmw("min", counter.ir, simd.least(found).ir, "monotonic")


@dataclass
class Tapes:
    """The part of a thread's workspace whose size depends on lengths. Tapes follow each other."""

    start: Bytes
    lanes: int
    lengths: Mapping[Axis, Index]
    sizes: list[tuple[str | int, int]] = field(default_factory=list)  # an axis, and a step's bytes

    def new(self, axis: Axis, type_: Type) -> Tape:
        """Set aside room for every step of a sequence, after the earlier tapes."""
        shape, size = (MANY, *type_.shape), self.lanes * type_.dtype.itemsize
        pitch, start = round_up(math.prod(type_.shape) * size, 8), self.start
        for earlier, nbytes in self.sizes:
            start += (self.lengths[Axis(earlier)] if isinstance(earlier, str) else earlier) * nbytes
        self.sizes.append((axis.name or axis.length or 0, pitch))
        strides = pitch, *c_strides(type_.shape, size)
        return Tape(Memory(shape, type_.dtype, start, strides, self.lanes))


@dataclass
class SummedSteps:
    """An output with a dynamic axis, which is added to its sum over the batch."""

    sums: Tape
    scratch: Scratch
    steps: int
    dtype: DType
    add: Callable[[Memory, Elements], None]

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        return self.scratch.new((max(MANY, self.steps), *self.sums.whole.shape[1:]), self.dtype)

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        sums = self.sums.chunk(first, count, True)
        for step in loop(0, count):
            self.add(sums.part(step), chunk.part(step))


class BundleCode:
    """Emits a stage's graph for one bundle. It holds the sums of the summed outputs."""

    def __init__(
        self,
        stage: Stage,
        operations: Operations,
        tapes: Tapes,
        chunk: int,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        self._stage, self._scratch, self._tapes = stage, operations.scratch, tapes
        self._machine = Machine(operations, dict(tapes.lengths), chunk, tapes.new, poll)
        self.sums: dict[int, Memory] = {}  # by output. A dynamic axis comes first
        for index in stage.summed:
            result, axis = stage.graph.results[index], stage.axes[index]
            type_ = Type(result.shape, sum_dtype(result.dtype))
            sums = tapes.new(axis, type_).whole if axis else self._scratch.new(*type_[:2])
            self.sums[index] = sums

    def flat_sums(self) -> list[tuple[Memory, Index]]:
        """Each sum as a vector, with its length."""
        found = []
        for index, sums in self.sums.items():
            size, axis = self._stage.graph.results[index].size, self._stage.axes[index]
            flat = replace(sums, shape=(MANY,), strides=[sums.lanes * sums.dtype.itemsize])
            found.append((flat, size * self._tapes.lengths[axis] if axis else size))
        return found

    def clear_sums(self) -> None:
        """Set the sums over the batch to 0."""
        for flat, length in self.flat_sums():
            for index in loop(0, length):
                flat.put([index], [0], self._machine.operations.splat(0, flat.dtype))

    def emit(
        self,
        inputs: Sequence[Elements | Steps],
        shared: Sequence[Bytes],
        constants: Bytes,
        outputs: Mapping[int, Memory | Steps],
        is_item: Value | None,
        before: Callable[[Node], None] | None = None,
    ) -> Value | None:
        """Compute the outputs. Returns each lane's failure, if the stage is checked.

        `is_item` marks the lanes that hold an item of their own. `before` is told of each node.
        """
        stage, scratch = self._stage, self._scratch
        arguments, results = [*inputs], stage.graph.results
        starts = [*shared, *(constants + offset for offset in stage.offsets)]
        for start, node in zip(starts, stage.graph.parameters[len(inputs) :], strict=True):
            shape = (MANY, *node.shape) if node.axis else node.shape
            array = shared_array(start, shape, node.dtype, scratch.lanes)
            arguments.append(Tape(array) if node.axis else array)

        def add(sums: Memory, terms: Elements) -> None:
            def added(old: Value, term: Value) -> Value:
                own = term if is_item is None else select(is_item, term, 0)
                return old + own.astype(old.dtype)

            sums.assign(Formula(sums.shape, sums.dtype, added, [sums, scratch.indexable(terms)], 4))

        targets: dict[int, Memory | Steps] = {**outputs, **self.sums}
        for index in (index for index in self.sums if stage.axes[index]):
            sums, dtype = Tape(self.sums[index]), results[index].dtype
            targets[index] = SummedSteps(sums, scratch, self._machine.chunk, dtype, add)
        axes = ((n, axis) for n, axis in enumerate(stage.axes) if axis)
        sequences = [(results[n], axis, cast(Steps, targets[n])) for n, axis in axes]
        whole = [n for n in range(len(results)) if n >= len(stage.axes) or not stage.axes[n]]
        given = zip(stage.graph.parameters, arguments, strict=True)
        wanted = [results[n] for n in whole]
        evaluation = Evaluation(self._machine, given, wanted, sequences, is_last=True)
        found = dict(zip(whole, evaluation.run(before), strict=True))
        for index in (index for index in whole if index < len(stage.axes)):
            if index in self.sums:
                add(self.sums[index], found[index])
            else:
                cast(Memory, targets[index]).assign(found[index])
        return found[len(stage.axes)].all()[0] if stage.is_checked else None
