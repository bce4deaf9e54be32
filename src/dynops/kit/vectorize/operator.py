"""A function of one item as an operator's record. Its derivatives are such operators too."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np

from dynops.compiler.items import stages
from dynops.compiler.items.graph import Graph
from dynops.compiler.items.stages import FAILURE_BITS, Stage
from dynops.compiler.items.traced import MOST_ELEMENTS
from dynops.compiler.items.tracing import Item, ItemFunction
from dynops.compiler.places import located
from dynops.core.batches import broadcast_shape
from dynops.core.dtypes import COMPLEXES, INTEGERS, Array, parts
from dynops.core.errors import Error, InvalidValueError
from dynops.core.forking import cached_property
from dynops.core.operator import Authored, InFolder, OpDef, Reference, Samples
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.kit.vectorize.signature import Core, Signature, bind_lengths

DTYPES = ("float32", "float64", *COMPLEXES, *INTEGERS, "bool")
HINT = "A vectorized function takes no half precision: convert it to float32."
WHILE_STEPS = 16  # a guess at a while loop's turns, for scheduling

Shape = tuple[int, ...]


class Resolved(NamedTuple):
    """A call of an item operator, with its function traced."""

    function: ItemFunction
    batch: Shape
    lengths: Mapping[str, int]  # of the dynamic axes
    are_shared: tuple[bool, ...]  # for each input, whether it has no batch axis while others do
    outputs: tuple[Spec, ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.batch)


def operations_in(graph: Graph, lengths: Mapping[str, int]) -> float:
    """Roughly how much arithmetic a graph does for one item."""
    total = 0.0
    for node in graph.nodes:
        axis, work = node.axis, node.size * (node.op in ("apply", "total"))
        if node.op == "loop":
            axis, work = node.detail.axis, operations_in(node.detail.body, lengths)
        elif node.op == "routine":
            work = node.detail.cost * math.prod(node.detail.batch)
        elif node.op == "reduce":
            work = len(node.args) * math.prod(np.broadcast_shapes(*(x.shape for x in node.args)))
        elif node.op == "total":
            axis = node.detail[1]
        if axis:
            work *= lengths[axis.name] if axis.name else WHILE_STEPS if axis.loop else axis.length
        total += work
    return total


@dataclass(eq=False)
class ItemOperator:
    """An operator that applies one function to each item of a batch."""

    name: str
    names: tuple[str, ...]  # of the inputs
    signature: Signature
    are_weak: tuple[bool, ...]  # for each input, whether it stands for a Python number
    summed: tuple[int, ...]
    check: bool
    trace: Callable[[tuple[Item, ...]], ItemFunction]
    owner: Authored | None = None
    reference: Reference | None = None
    make_samples: Callable[[ItemOperator], Samples] = lambda _: Samples()
    is_stale: Callable[[], bool] | None = None
    functions: dict[tuple[Item, ...], ItemFunction] = field(default_factory=dict)
    _relatives: dict[Hashable, ItemOperator] = field(default_factory=dict, init=False)
    _stages: dict[Hashable, list[tuple[Stage, Array]]] = field(default_factory=dict, init=False)

    @staticmethod
    def of(record: OpDef) -> ItemOperator:
        return cast(ItemOperator, record.infer.__self__)  # type: ignore[attr-defined]

    @cached_property
    def record(self) -> OpDef:
        cores = zip(self.names, self.signature.inputs, strict=True)
        inputs = tuple(
            Operand(DTYPES, len(core), name=name, dtype_hint=HINT) for name, core in cores
        )
        count = len(self.signature.outputs)
        outputs = tuple(
            Operand(DTYPES, name=f"out[{n}]" if count > 1 else "out") for n in range(count)
        )
        return OpDef(
            Prototype(self.name, inputs, outputs),
            self.infer,
            self.reference,  # type: ignore[arg-type]
            self.flops,
            InFolder(__package__, lambda module: module.implementation(self)),
            InFolder(__package__, lambda module: module.binding(self)),
            functools.partial(self.make_samples, self),
            owner=self.owner,
            is_stale=self.is_stale,
        )

    def relative(self, key: Hashable, make: Callable[[], ItemOperator]) -> ItemOperator:
        """An operator that follows from this one, such as a derivative. It is made once."""
        return self._relatives.get(key) or self._relatives.setdefault(key, make())

    def unsummed(self) -> ItemOperator:
        """The same operator, with a result for each item where this one has a sum."""
        return self.relative("unsummed", lambda: replace(self, summed=())) if self.summed else self

    def function(self, items: tuple[Item, ...]) -> ItemFunction:
        """The function for items of these shapes and dtypes."""
        if items not in self.functions:
            found, cores = self.trace(items), self.signature.outputs
            if len(found.outputs) != len(cores):
                raise InvalidValueError(
                    f"{self.name}: the function returns {len(found.outputs)} results, but the "
                    f"signature {self.signature} has {len(cores)}. Return a tuple of that many."
                )
            results = [f"result {n}" if len(cores) > 1 else "the result" for n in range(len(cores))]
            shapes = (item.shape for item in (*items, *found.outputs))
            bind_lengths(
                self.name,
                zip((*self.names, *results), (*self.signature.inputs, *cores), shapes, strict=True),
            )
            for result, core, item in zip(results, cores, found.outputs, strict=True):
                if item.dynamic and core[item.dynamic.position] != item.dynamic.axis.name:
                    raise InvalidValueError(
                        f"{self.name}: {result} has the dynamic axis {item.dynamic.axis.name}, so "
                        "the signature must give it that name."
                    )
            self.functions[items] = found
        return self.functions[items]

    def resolve(self, call: Call) -> Resolved:
        """Check a call's shapes, and trace the function for its items."""
        specs, cores, dynamic = (
            [call.inputs[x] for x in self.names],
            self.signature.inputs,
            self.signature.dynamic,
        )
        ranks = [spec.ndim - len(core) for spec, core in zip(specs, cores, strict=True)]
        shapes = [spec.shape[rank:] for spec, rank in zip(specs, ranks, strict=True)]
        lengths = bind_lengths(self.name, zip(self.names, cores, shapes, strict=True))
        batch: Shape = ()
        for name, spec, rank in zip(self.names, specs, ranks, strict=True):
            context = functools.partial("{} has shape {}".format, name, spec.shape)
            batch = broadcast_shape(self.name, batch, spec.shape[:rank], context)
        items = tuple(map(self._item, self.names, cores, shapes, specs, self.are_weak))
        function = self.function(items)
        for axis in sorted(function.nonempty):
            if lengths[axis] == 0:
                raise InvalidValueError(
                    f"{self.name}: the axis {axis} is empty, so it has no least or greatest element."
                )
        outputs = tuple(
            Spec(
                (*(() if n in self.summed else batch), *(lengths.get(x, x) for x in item.shape)),
                item.dtype,
            )  # type: ignore[arg-type]
            for n, item in enumerate(function.outputs)
        )
        are_shared = tuple(bool(batch) and not rank for rank in ranks)
        return Resolved(
            function, batch, {x: lengths[x] for x in sorted(dynamic)}, are_shared, outputs
        )  # type: ignore[misc]

    def _item(self, name: str, core: Core, shape: Shape, spec: Spec, is_weak: bool) -> Item:
        pairs, dynamic = zip(core, shape, strict=True), self.signature.dynamic
        lengths = tuple(axis if axis in dynamic else operator.index(n) for axis, n in pairs)
        item = Item(lengths, spec.dtype.newbyteorder("="), is_weak)
        if (size := math.prod(item.type.shape)) > MOST_ELEMENTS:
            raise InvalidValueError(
                f"{self.name}: an item of {name} has {size // parts(item.dtype)} numbers, but the limit is "
                f"{MOST_ELEMENTS // parts(item.dtype)}. Name its long axis in dynamic=, or use dynops.matmul and its like."
            )
        return item

    def infer(self, call: Call) -> tuple[Spec, ...]:
        return self.resolve(call).outputs

    def flops(self, call: Call) -> int:
        own = self.resolve(call)
        return int(own.count * operations_in(own.function.graph, own.lengths))

    def stages(self, own: Resolved) -> list[tuple[Stage, Array]]:
        """The kernels of a call, each with its constants. The last gives the outputs."""
        if (key := (own.function.graph, own.are_shared)) not in self._stages:
            axes = [item.type.axis for item in own.function.outputs]
            self._stages[key] = stages.split(*key, axes, self.summed, self.check)
        return self._stages[key]

    def error(self, function: ItemFunction, batch: Sequence[int], failure: int) -> Error:
        """The error for a failure that a kernel has noted."""
        item, number = divmod(failure, 1 << FAILURE_BITS)
        return self.error_at(function, tuple(map(int, np.unravel_index(item, batch))), number)

    def error_at(self, function: ItemFunction, index: Shape, number: int) -> Error:
        kind, words, place = function.failures[number]
        culprit = f"item [{', '.join(map(str, index))}]" if index else "the item"
        error = kind(
            located(f"{self.name}: {culprit} {words}. With check=False, it raises nothing.", place)
        )
        vars(error).update(index=index, check=number)
        return error
