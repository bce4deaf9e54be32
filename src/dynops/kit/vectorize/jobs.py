"""A call of an item operator as a job for each of its stages, on any device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dynops.compiler.items.graph import Node, Shape
from dynops.compiler.items.stages import Stage
from dynops.compiler.items.tracing import Item
from dynops.core.batches import broadcast_strides
from dynops.core.dtypes import Array, DType, part_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides

if TYPE_CHECKING:
    from dynops.kit.vectorize.operator import ItemOperator, Resolved


class Strided(NamedTuple):
    """An input, an output or a shared value as a kernel sees it: real numbers, with any strides."""

    place: int | str  # among the operands, or the name of a region of the workspace
    dtype: DType  # in the operand's byte order
    batch_strides: Sequence[int]  # in bytes, as are the others
    has_steps: bool  # whether the first axis of `shape` is the dynamic one
    shape: Shape  # of an item, with a last axis for complex parts
    strides: Shape

    @classmethod
    def of(cls, place: int, spec: Spec, item: Item, batch: Shape) -> Strided:
        """An operand, whose last axes are an item's."""
        rank, real = spec.ndim - len(item.shape), part_dtype(spec.dtype)
        shape, strides = [*item.type.shape], [*spec.strides[rank:]]
        strides += [real.itemsize] * (spec.dtype.kind == "c")
        if item.dynamic:
            shape.insert(0, spec.shape[rank + item.dynamic.position])
            strides.insert(0, strides.pop(item.dynamic.position))
        of_batch = broadcast_strides(spec.shape[:rank], spec.strides[:rank], len(batch))
        return cls(place, real, of_batch, bool(item.dynamic), (*shape,), (*strides,))

    @classmethod
    def shared(cls, number: int, node: Node, own: Resolved) -> Strided:
        """A value that the first stage leaves in the workspace for the second."""
        shape = (own.lengths[node.axis.name], *node.shape) if node.axis else node.shape
        strides = c_strides(shape, node.dtype.itemsize)
        return cls(f"shared {number}", node.dtype, (), bool(node.axis), shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Job(NamedTuple):
    """A stage with its operands."""

    stage: Stage
    constants: Array
    batch: Shape
    inputs: Sequence[Strided]
    shared: Sequence[Strided]  # what it takes from the stage before
    outputs: Sequence[Strided]  # but for the summed ones
    summed: Sequence[Strided]

    @property
    def items(self) -> int:
        return math.prod(self.batch)

    @property
    def sum_size(self) -> int:
        """The numbers in all its summed outputs."""
        return sum(each.size for each in self.summed)


class Work(NamedTuple):
    """All that a call runs. Each job but the last has one item."""

    operator: ItemOperator
    own: Resolved
    jobs: Sequence[Job]


Planner = Callable[[Call, Sequence[Spec]], Work]  # from a call and its outputs


def work_on(operator: ItemOperator, operands: Sequence[tuple[int, Spec]]) -> Work:
    """A job for what all items share, if they share anything, and then the job for the items.

    The operator's inputs and outputs are views of a call's operands, each after that one's place.
    """
    inputs_by_name = dict(zip(operator.names, (spec for _, spec in operands), strict=False))
    own = operator.resolve(Call(operator.name, inputs_by_name, {}))
    pairs = zip(operands, (*own.function.inputs, *own.function.outputs), strict=True)
    arrays = [Strided.of(*operand, item, own.batch) for operand, item in pairs]
    *before, (last, constants) = operator.stages(own)
    jobs, shared = [], list[Strided]()
    for stage, table in before:
        shared = [Strided.shared(n, node, own) for n, node in enumerate(stage.graph.results)]
        inputs = [arrays[n]._replace(batch_strides=()) for n in stage.operands]
        jobs.append(Job(stage, table, (), inputs, (), shared, ()))
    inputs, results = [arrays[n] for n in last.operands], arrays[len(operator.names) :]
    outputs = [results[n] for n in last.unsummed]
    summed = [results[n] for n in last.summed]
    jobs.append(Job(last, constants, own.batch, inputs, shared, outputs, summed))
    return Work(operator, own, jobs)
