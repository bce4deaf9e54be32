"""Emitting the operations on whole arrays: as straight-line code if they are small, else as loops.

Both ways do the same arithmetic in the same order, so the choice changes no bits.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from llvmlite import ir

from dynops.compiler import Value, pointers
from dynops.compiler.flow import Index, loop
from dynops.compiler.items import graph
from dynops.compiler.items.functions import FUNCTIONS, cast
from dynops.compiler.items.graph import Graph, Node, Shape
from dynops.compiler.items.storage import (
    Elements,
    Formula,
    Memory,
    Registers,
    Scratch,
    shared_array,
)
from dynops.compiler.items.sums import SUM_CHUNK, Reduction, combined
from dynops.compiler.pointers import constant_table
from dynops.compiler.values import INT32, INT64, TARGET, emit, emitting_to, lift, llvm_type
from dynops.core.dtypes import Array, DType

LOOP_COST = 60  # what a loop costs to compile, in instructions
LEAST_LIMIT = 40  # a node of this cost is smaller unrolled
MOST_INLINED = 48  # nodes of elementary functions. Each takes up to 40 ms to compile
ELEMENT_COST = 4  # an element of an unrolled array is often loaded and stored too
ROUTINE_BONUS = 11  # a routine gains more from being unrolled than a product does, having no tiles
# Roughly how many instructions a function emits. Any other emits one.
COSTS = dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot"), 40)
COSTS |= dict.fromkeys(("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "cbrt"), 60)
COSTS |= dict.fromkeys(("arcsin", "arccos", "arctan", "arctan2", "fmod", "remainder"), 60)
COSTS |= dict.fromkeys(("sin", "cos", "tan", "power", "floor_divide"), 120)


def cost_of(node: Node) -> int:
    """How many instructions a node takes if it is unrolled."""
    if node.op == "apply":
        return node.size * max(ELEMENT_COST, COSTS.get(node.detail, 1))
    if node.op == "reduce":
        return math.prod(np.broadcast_shapes(*(arg.shape for arg in node.args)))
    if node.op == "routine":
        return int(node.detail.cost / ROUTINE_BONUS)
    return node.size * ELEMENT_COST if node.op == "total" else 0


def _all_nodes(own: Graph) -> Iterator[Node]:
    """A graph's nodes, with those of its loops."""
    for node in own.nodes:
        yield from _all_nodes(node.detail.body) if node.op == "loop" else [node]


def unrolling_limit(own: Graph, largest: int, budget: int) -> int:
    """The cost up to which nodes are unrolled, such that the whole kernel stays within a budget."""
    nodes = [*_all_nodes(own)]
    costs = np.array([cost_of(node) for node in nodes])
    sizes = costs * [ROUTINE_BONUS if node.op == "routine" else 1 for node in nodes]
    while largest > LEAST_LIMIT and np.where(costs <= largest, sizes, LOOP_COST).sum() > budget:
        largest = largest * 3 // 4
    return largest


def _as_strides(table: Array) -> tuple[int, list[int]] | None:
    """A table's first entry and its step along each axis, if those give all of it."""
    first, axes = int(table.flat[0]), range(table.ndim)
    steps = [int(table.take(min(1, table.shape[n] - 1), n).flat[0]) - first for n in axes]
    return (first, steps) if (table == first + graph.offsets_of(table.shape, steps)).all() else None


def _offsets(array: Memory) -> Array | None:
    """The offset in bytes of each element, if that is known while compiling."""
    known = [stride for stride in array.strides if not isinstance(stride, Value)]
    is_known = len(known) == len(array.shape)
    return np.ravel(graph.offsets_of(array.shape, known)) if is_known else None


def new_subroutine(module: ir.Module, kind: ir.FunctionType) -> ir.Function:
    """A function for the kernel's own use, which is compiled once however often it is called."""
    function = ir.Function(module, kind, module.get_unique_name("routine"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function


@dataclass
class Operations:
    """Emits nodes that have one result and no state. Each has the method that its `op` names."""

    scratch: Scratch
    most_unrolled: int  # the cost above which a node becomes loops
    subroutines: dict[Hashable, object] = field(default_factory=dict)  # see also `code.py`
    elementary_calls: Iterator[int] = field(default_factory=itertools.count)  # counts those so far

    def splat(self, number: float, dtype: DType) -> Value:
        """A number in every lane."""
        return lift(number, dtype, self.scratch.lanes)

    def is_small(self, size: int) -> bool:
        """Whether an array of so many elements is kept in registers."""
        return size * ELEMENT_COST <= self.most_unrolled

    def constant(self, node: Node) -> Elements:
        array = node.detail.array
        if not self.is_small(node.size):
            return shared_array(constant_table(array), node.shape, node.dtype, self.scratch.lanes)
        return Registers(node.shape, node.dtype, [self.splat(x, node.dtype) for x in array.flat])

    def apply(self, node: Node, *operands: Elements) -> Elements:
        function = FUNCTIONS.get(node.detail) or functools.partial(cast, dtype=node.dtype)
        if cost_of(node) <= self.most_unrolled or node.size == 1:
            if node.detail in COSTS and next(self.elementary_calls) >= MOST_INLINED:
                function = functools.partial(self._call_shared, function)
            columns = [_spread(operand, node.shape) for operand in operands]
            return Registers(node.shape, node.dtype, [*map(function, *columns)])
        cost = COSTS.get(node.detail, 1) + sum(each.cost for each in operands)
        indexable = [*map(self.scratch.indexable, operands)]
        return Formula(node.shape, node.dtype, function, indexable, cost)

    def _call_shared(self, function: Callable[..., Value], *arguments: Value) -> Value:
        """Call the one copy of an elementary function, whose result has its arguments' type."""
        first, module = arguments[0], emit().module
        if (key := (function, first.dtype)) not in self.subroutines:
            kind = ir.FunctionType(first.ir.type, [x.ir.type for x in arguments])
            self.subroutines[key] = made = new_subroutine(module, kind)
            with emitting_to(made, TARGET.get()):
                emit().ret(function(*(Value(x, first.dtype) for x in made.args)).ir)
        return Value(emit().call(self.subroutines[key], [x.ir for x in arguments]), first.dtype)

    def take(self, node: Node, *sources: Elements) -> Elements:
        """Pick elements: as a strided view if there is one, and else in registers or by a table."""
        table, first = node.detail.array, sources[0]
        if len(sources) == 1 and not self.is_small(node.size):
            first = self.scratch.stored(first)
        if len(sources) == 1 and isinstance(first, Memory):
            offsets = _offsets(first)
            if offsets is not None and (found := _as_strides(offsets[table])):
                offset, strides = found
                return replace(first, shape=node.shape, start=first.start + offset, strides=strides)
        starts = np.cumsum([0, *(math.prod(source.shape) for source in sources)])
        owners = np.searchsorted(starts, table.ravel(), "right") - 1
        numbers = table.ravel() - starts[owners]
        if self.is_small(node.size):
            picks = zip(owners.tolist(), numbers.tolist(), strict=True)
            element = functools.cache(lambda owner, number: _element(sources[owner], number))
            return Registers(node.shape, node.dtype, [element(*pick) for pick in picks])
        target = self.scratch.new(node.shape, node.dtype)
        for owner, source in enumerate([first, *sources[1:]]):
            places = np.flatnonzero(owners == owner)
            self._copy_by_table(source, numbers[places], target, places)
        return target

    def _copy_by_table(self, source: Elements, picks: Array, target: Memory, places: Array) -> None:
        """Copy the elements with the numbers `picks` to those with the numbers `places`."""
        written = places * self.scratch.lanes * target.dtype.itemsize
        if self.is_small(len(picks)) and isinstance(source, Registers):
            for pick, offset in zip(picks.tolist(), written.tolist(), strict=True):
                target.store(target.start + offset, source.values[pick])
            return
        memory = self.scratch.stored(source)
        while (offsets := _offsets(memory)) is None:  # a copy's strides are known
            memory = self.scratch.copy(memory)
        table = constant_table(np.stack([offsets[picks], written], -1).astype(np.int32))

        def entry(offset: Index) -> Index:
            loaded = pointers.load((table + offset).ir, llvm_type(INT32), checked=False, align=4)
            return Value(loaded, INT32).astype(INT64)

        for at in loop(0, 8 * len(picks), 8):
            target.store(target.start + entry(at + 4), memory.load(memory.start + entry(at)))

    def reduce(self, node: Node, *operands: Elements) -> Elements:
        function, axes = node.detail
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        terms = math.prod(shape[axis] for axis in axes)
        if cost_of(node) > self.most_unrolled or terms > SUM_CHUNK:
            return self._reduce_in_loops(node, shape, [*map(self.scratch.indexable, operands)])
        order = np.moveaxis(graph.positions(shape), axes, range(-len(axes), 0)).reshape(-1, terms)
        factors, sums = [*zip(*(_spread(operand, shape) for operand in operands), strict=True)], []
        for first, *others in order.tolist():
            so_far = combined(function, None, *factors[first])
            for number in others:
                so_far = combined(function, so_far, *factors[number])
            sums.append(so_far)
        return Registers(node.shape, node.dtype, sums)

    def _reduce_in_loops(self, node: Node, shape: Shape, operands: Sequence[Elements]) -> Elements:
        function, axes = node.detail
        target, lengths = self.scratch.new(node.shape, node.dtype), {n: shape[n] for n in axes}
        reduction = Reduction(function, target, operands, lengths)
        if math.prod(lengths.values()) > SUM_CHUNK and function == "add" and node.dtype.kind == "f":
            reduction.emit_by_chunks(self.scratch, max(reversed(axes), key=shape.__getitem__))
        else:
            reduction.emit()
        return target


def _element(array: Elements, number: int) -> Value:
    """An array's element, by its number in C order."""
    if isinstance(array, Registers):
        return array.values[number]
    return array.at((0,) * len(array.shape), [*map(int, np.unravel_index(number, array.shape))])


def _spread(array: Elements, shape: Shape) -> list[Value]:
    """An array's elements, broadcast to a shape."""
    values = array.all()
    if array.shape == shape:
        return values
    numbers = np.broadcast_to(graph.positions(array.shape), shape)
    return [values[n] for n in numbers.ravel().tolist()]
