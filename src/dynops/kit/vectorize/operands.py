"""An operand as a stage's kernel sees it, on any device: real numbers, with any strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dynops.compiler.items.graph import Node
from dynops.compiler.items.stages import Stage
from dynops.compiler.items.tracing import Item
from dynops.core.batches import broadcast_strides
from dynops.core.dtypes import DType, part_dtype
from dynops.core.spec import Spec, c_strides
from dynops.kit.vectorize.operator import Resolved


class Strided(NamedTuple):
    """The layout of an input or output. Strides count bytes."""

    dtype: DType  # real, in the operand's byte order
    batch_strides: Sequence[int]
    steps: int | None  # the length of its dynamic axis
    step_stride: int
    shape: tuple[int, ...]  # of a step or an item, with a last axis for complex parts
    strides: tuple[int, ...]

    @classmethod
    def of(cls, spec: Spec, item: Item, batch_rank: int) -> "Strided":
        rank, real = spec.ndim - len(item.shape), part_dtype(spec.dtype)
        strides, steps, step_stride = [*spec.strides[rank:]], None, 0
        if item.dynamic:
            steps, step_stride = (
                spec.shape[rank + item.dynamic.position],
                strides.pop(item.dynamic.position),
            )
        strides += [real.itemsize] * (spec.dtype.kind == "c")
        batch = broadcast_strides(spec.shape[:rank], spec.strides[:rank], batch_rank)
        return cls(real, batch, steps, step_stride, item.type.shape, (*strides,))

    @classmethod
    def dense(cls, node: Node, own: Resolved) -> "Strided":
        """A shared value in the workspace."""
        steps, size = node.axis and own.lengths[node.axis.name], node.dtype.itemsize
        return cls(node.dtype, (), steps, node.size * size, node.shape, c_strides(node.shape, size))

    @property
    def size(self) -> int:
        """The numbers in an item."""
        return math.prod(self.shape) * (1 if self.steps is None else self.steps)


def shared_values(stages: Sequence[tuple[Stage, object]], own: Resolved) -> list[Strided]:
    """What a call's first stage hands to its second, if it has two."""
    return [Strided.dense(node, own) for stage, _ in stages[:-1] for node in stage.graph.results]
