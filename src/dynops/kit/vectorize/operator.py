"""A function of one item as an operator's record. Its derivatives are such operators too."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from dynops.compiler.items import stages
from dynops.compiler.items.graph import Shape
from dynops.compiler.items.recording import MOST_ELEMENTS, Failure
from dynops.compiler.items.stages import FAILURE_BITS, WHILE_STEPS, Stage, operations_in
from dynops.compiler.items.tracing import Item, ItemFunction
from dynops.compiler.places import located
from dynops.core.batches import broadcast_shape
from dynops.core.dtypes import COMPLEXES, INTEGERS, Array, parts
from dynops.core.errors import Error, InvalidValueError, show_count
from dynops.core.forking import cached_property, import_whole
from dynops.core.measures import trimmed_error
from dynops.core.operator import Authored, InFolder, OpDef
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec
from dynops.kit.vectorize.jobs import Work, work_on
from dynops.kit.vectorize.signature import Core, Shaped, Signature, bind_lengths

DTYPES = ("float32", "float64", *COMPLEXES, *INTEGERS, "bool")
DTYPE_HINT = "Convert half precision to float32."
SHAPE_HINT = "An item's axes come last, and only the axes before them broadcast."
RESULT_HINT = "Give the result its own axes there. A new name takes any length."


@dataclass(frozen=True)
class Resolved:
    """A call of an item operator, with its function traced."""

    function: ItemFunction
    batch: Shape
    lengths: Mapping[str, int]  # of the dynamic axes
    are_shared: tuple[bool, ...]  # for each input, whether it has no batch axis while others do
    outputs: tuple[Spec, ...]

    @property
    def count(self) -> int:
        return math.prod(self.batch)


def _without_sums(base: ItemOperator) -> ItemOperator:
    return replace(base, summed=())


def _for_kit(module: str) -> types.ModuleType:
    """Import a module of this package that only the kit's commands need."""
    return cast(types.ModuleType, import_whole(f"{__package__}.{module}"))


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
    source: Callable[..., object] | None = None  # the user's function; a derivative has none
    is_stale: Callable[[], bool] | None = None
    functions: dict[tuple[Item, ...], ItemFunction] = field(default_factory=dict)
    _relatives: dict[Hashable, ItemOperator] = field(default_factory=dict, init=False)
    _stages: dict[Hashable, list[tuple[Stage, Array]]] = field(default_factory=dict, init=False)

    @staticmethod
    def of(record: OpDef) -> ItemOperator:
        """The item operator that has made a record."""
        return cast(ItemOperator, cast(types.MethodType, record.infer).__self__)

    @cached_property
    def record(self) -> OpDef:
        """The operator as plans, bindings and the kit know it."""
        pairs = zip(self.names, self.signature.inputs, strict=True)
        inputs = [Operand(DTYPES, len(core), name=x, dtype_hint=DTYPE_HINT) for x, core in pairs]
        count = len(self.signature.outputs)
        outputs = [Operand(DTYPES, name=f"out[{n}]" if count > 1 else "out") for n in range(count)]
        return OpDef(
            Prototype(self.name, (*inputs,), (*outputs,)),
            self.infer,
            lambda _, inputs: _for_kit("reference").looped(self, inputs),
            self.flops,
            InFolder(__package__, lambda module: module.implementation(self.work)),
            InFolder(__package__, lambda module: module.binding(self)),
            make_samples=lambda: _for_kit("samples").samples(self),
            make_domain=lambda: _for_kit("samples").domain(self),
            baseline=lambda _, inputs: _for_kit("reference").baseline(self, inputs),
            measure=trimmed_error,
            owner=self.owner,
            is_stale=self.is_stale,
        )

    @property
    def caller(self) -> OpDef:
        """The record whose calls it runs."""
        return self.record

    def work(self, call: Call, outputs: Sequence[Spec]) -> Work:
        """The work of a call whose operands are this operator's own."""
        operands = [*enumerate((*(call.inputs[name] for name in self.names), *outputs))]
        return work_on(self, operands)

    def relative(self, make: Callable[..., ItemOperator], *settings: Hashable) -> ItemOperator:
        """An operator that follows from this one, such as a derivative. It is made once."""
        key = make, settings
        return self._relatives.get(key) or self._relatives.setdefault(key, make(self, *settings))

    def unsummed(self) -> ItemOperator:
        """The same operator, with a result for each item where this one has a sum."""
        return self.relative(_without_sums) if self.summed else self

    def function(self, items: tuple[Item, ...]) -> ItemFunction:
        """The function, traced for items of these shapes and dtypes."""
        if items not in self.functions:
            self._check_results(found := self.trace(items))
            self.functions.setdefault(items, found)
        return self.functions[items]

    def _check_results(self, function: ItemFunction) -> None:
        """Refuse results that do not fit the signature."""
        cores, count = self.signature.outputs, len(function.outputs)
        if count != len(cores):
            raise InvalidValueError(
                f"{self.name}: the function returns {show_count(count, 'result')}, but the "
                f"signature {self.signature} has {len(cores)}. Return several as a tuple."
            )
        results = [f"result {n}" if count > 1 else "the result" for n in range(count)]
        shapes = (item.shape for item in (*function.inputs, *function.outputs))
        operands = map(Shaped, (*self.names, *results), (*self.signature.inputs, *cores), shapes)
        bind_lengths(self.name, operands, RESULT_HINT)
        for result, core, item in zip(results, cores, function.outputs, strict=True):
            if item.dynamic and core[item.dynamic.position] != item.dynamic.axis.name:
                raise InvalidValueError(
                    f"{self.name}: {result} has the dynamic axis {item.dynamic.axis.name}, so the "
                    "signature must give it that name."
                )

    def resolve(self, call: Call) -> Resolved:
        """Check a call's shapes, and trace the function for its items."""
        specs, cores = [call.inputs[name] for name in self.names], self.signature.inputs
        ranks = [spec.ndim - len(core) for spec, core in zip(specs, cores, strict=True)]
        shapes = [spec.shape[rank:] for spec, rank in zip(specs, ranks, strict=True)]
        bound = bind_lengths(self.name, map(Shaped, self.names, cores, shapes), SHAPE_HINT)
        lengths = {axis: cast(int, bound[axis]) for axis in sorted(self.signature.dynamic)}
        batch: Shape = ()
        for name, spec, rank in zip(self.names, specs, ranks, strict=True):
            context = functools.partial("{} has shape {}".format, name, spec.shape)
            batch = broadcast_shape(self.name, batch, spec.shape[:rank], context)
        items = map(self._item, self.names, cores, shapes, specs, self.are_weak)
        function = self.function(tuple(items))
        for axis in sorted(function.nonempty):
            if lengths[axis] == 0:
                raise InvalidValueError(
                    f"{self.name}: the axis {axis} is empty, so it has no least or greatest "
                    "element. Give it at least one."
                )
        outputs = []
        for index, item in enumerate(function.outputs):
            shape = [lengths[n] if isinstance(n, str) else n for n in item.shape]
            outputs.append(Spec(shape if index in self.summed else [*batch, *shape], item.dtype))
        are_shared = tuple(bool(batch) and not rank for rank in ranks)
        return Resolved(function, batch, lengths, are_shared, tuple(outputs))

    def _item(self, name: str, core: Core, shape: Shape, spec: Spec, is_weak: bool) -> Item:
        """An argument's item. Refuses one that is too large."""
        pairs, dynamic = zip(core, shape, strict=True), self.signature.dynamic
        lengths = tuple(axis if axis in dynamic else operator.index(n) for axis, n in pairs)
        item = Item(lengths, spec.dtype.newbyteorder("="), is_weak)
        size, most = (n // parts(item.dtype) for n in (math.prod(item.type.shape), MOST_ELEMENTS))
        if size > most:
            raise InvalidValueError(
                f"{self.name}: an item of {name} has {size} numbers, but the limit is {most}. Name "
                "its long axis in dynamic=, or use dynops.matmul and its like."
            )
        return item

    def infer(self, call: Call) -> tuple[Spec, ...]:
        return self.resolve(call).outputs

    def flops(self, call: Call) -> int:
        own = self.resolve(call)
        return int(own.count * operations_in(own.function.graph, own.lengths, WHILE_STEPS))

    def stages(self, own: Resolved) -> list[tuple[Stage, Array]]:
        """The kernels of a call, each with its constants. The last gives the outputs."""
        if (key := (own.function.graph, own.are_shared)) not in self._stages:
            axes = [item.type.axis for item in own.function.outputs]
            self._stages[key] = stages.split(*key, axes, self.summed, self.check)
        return self._stages[key]

    def error(self, function: ItemFunction, batch: Sequence[int], failure: int) -> Error:
        """The error for a failure that a kernel has noted."""
        item, number = divmod(failure, 1 << FAILURE_BITS)
        index = tuple(map(int, np.unravel_index(item, batch)))
        error = self._error_at(function.failures[number], str([*index]) if index else "")
        vars(error).update(index=index, check=number)
        return error

    def _error_at(self, failure: Failure, subscript: str) -> Error:
        """The error of the item at a subscript such as "[2, 0]", which is empty with no batch."""
        culprit = f"item {subscript}" if subscript else "the item"
        message = f"{self.name}: {culprit} {failure.words}. With check=False, it raises nothing."
        return failure.error(located(message, failure.place))
