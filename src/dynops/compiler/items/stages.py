"""Splitting a graph into the kernels that run it: one for what all items share, and one for each.

Constants leave the graph too, for a table, so that another value needs no other kernel.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Offset, Pointer, Record
from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Graph, Node
from dynops.compiler.pointers import WORD
from dynops.core.dtypes import Array, DType
from dynops.core.forking import cached_property
from dynops.core.target import Target

IMMEDIATE = 0.0, 1.0, -1.0, 0.5, 2.0, np.inf, -np.inf  # with NaN, these stay in the code
FAILURE_BITS = 16  # a failure is its item's number, and in so many lower bits its check's
NOT_WATCHED = -1
WHILE_STEPS = 16  # a guess at the steps that a while loop usually takes
# Two vectors of lanes go together, each working while the other waits, if serial routines that cost
# at most so much are at least this share of the work. Larger ones have enough to do meanwhile.
MOST_SERIAL_COST, SERIAL_SHARE = 100_000, 0.15


@dataclass(frozen=True)
class Stage:
    """One kernel. Its graph's parameters are the operands, the shared values, and the constants."""

    graph: Graph
    operands: tuple[int, ...]  # which of the function's inputs it reads
    shared: int  # how many values it takes from the stage before
    offsets: tuple[int, ...]  # of the constants, in their table
    axes: tuple[Axis | None, ...]  # each output's dynamic axis
    summed: tuple[int, ...]  # the outputs that are summed over the batch
    is_checked: bool  # whether the graph's last result is the number of a failure
    is_single: bool  # whether any of the function's floats are float32, which doubles the lanes

    def lanes(self, target: Target) -> int:
        """How many items a CPU computes together, as one bundle."""
        return self.vectors * target.vector_bits // (32 if self.is_single else 64)

    @cached_property
    def vectors(self) -> int:
        """How many of the processor's vectors an element takes."""
        calls = [node.detail for node in self.graph.nodes if node.op == "routine"]
        serial = [x for x in calls if x.routine.is_serial and x.cost <= MOST_SERIAL_COST]
        whole = operations_in(self.graph, dict.fromkeys(self.dynamic_axes, 1), 0)
        return 2 if sum(x.cost * math.prod(x.batch) for x in serial) > SERIAL_SHARE * whole else 1

    @property
    def unsummed(self) -> list[int]:
        """The outputs that each item has for itself."""
        return [n for n in range(len(self.axes)) if n not in self.summed]

    @property
    def moved(self) -> list[tuple[Node, Axis | None]]:
        """What is copied for each item, with its dynamic axis: operands, then unsummed outputs."""
        inputs = [(node, node.axis) for node in self.graph.parameters[: len(self.operands)]]
        return inputs + [(self.graph.results[n], self.axes[n]) for n in self.unsummed]

    @cached_property
    def key(self) -> str:
        """A text that stands for all that its kernel depends on."""
        return repr(self)

    @cached_property
    def dynamic_axes(self) -> list[str]:
        """The names of the dynamic axes, in the order in which the kernel gets their lengths."""
        return sorted({x.name for x in (*self.axes, *_axes_in(self.graph)) if x and x.name})


class Transfer(Record):
    """How a CPU kernel copies one operand to or from its scratch."""

    routine: int  # called as routine(layout, start, first_item, items, buffer)
    operand: int
    offset: int
    layout: Bytes  # for an operand with a dynamic axis, that of a whole chunk of steps
    last_layout: Bytes  # of the last chunk, if that is shorter
    step_stride: int
    item_stride: int  # if the items are dense and follow each other, and else 0


class Arguments(Record):
    """The arguments of a stage's CPU kernel."""

    count: int  # of items
    tile_items: int
    transfers: Pointer[Transfer]  # for the inputs, and then the outputs that are not summed
    lengths: Pointer[int]  # of the dynamic axes
    shared: Pointer[int]  # the offset of each shared value in the workspace
    constants: Bytes
    workspace: int  # its place among the operands
    sums: int  # the offset of each tile's sums in the workspace, which are 64-bit words
    sums_pitch: int
    failure: int  # the offset of the first failure in the workspace
    abandon: int  # that of the counter which Ctrl-C sets, or `NOT_WATCHED`
    arrays: Offset
    tapes: Offset


class Notes(NamedTuple):
    """What a stage's tiling must know of its kernel."""

    bundles: int  # that are copied together
    steps: int  # in a chunk
    scratch_bytes: int
    tapes: Sequence[tuple[str | int, int]]  # a dynamic axis or a length, and the bytes of a step

    def tape_bytes(self, lengths: Mapping[str, int]) -> int:
        """The size of one thread's tapes, given the lengths of the dynamic axes."""
        return sum((lengths[x] if isinstance(x, str) else x) * nbytes for x, nbytes in self.tapes)


def sum_dtype(dtype: DType) -> DType:
    """The dtype in which an output is summed over the batch."""
    return np.dtype(np.float64) if dtype.kind == "f" else dtype


def operations_in(own: Graph, lengths: Mapping[str, int], while_steps: float = math.inf) -> float:
    """Roughly how much arithmetic a graph does for one item.

    By default a while loop runs to its limit, so that no slice of a call keeps Ctrl-C waiting.
    """
    total = 0.0
    for node in own.nodes:
        axis, work = node.axis, float(node.size * (node.op in ("apply", "total")))
        if node.op == "loop":
            axis, work = node.detail.axis, operations_in(node.detail.body, lengths, while_steps)
        elif node.op == "routine":
            work = node.detail.cost * math.prod(node.detail.batch)
        elif node.op == "reduce":
            work = len(node.args) * math.prod(np.broadcast_shapes(*(x.shape for x in node.args)))
        elif node.op == "total":
            axis = node.detail.axis
        if axis:
            steps = axis.length if axis.length is not None else lengths[axis.name]
            work *= min(steps, while_steps) if axis.loop else steps
        total += work
    return total


def _axes_in(own: Graph) -> set[Axis | None]:
    """Every axis that a graph or one of its loops steps along."""
    found = {node.detail if node.op == "length" else node.axis for node in own.nodes}
    found |= {node.detail.axis for node in own.nodes if node.op in ("loop", "total")}
    return found.union(*(_axes_in(node.detail.body) for node in own.nodes if node.op == "loop"))


def _is_in_table(node: Node) -> bool:
    """Whether a node is a constant that the kernel loads, and does not have in its code."""
    if node.op != "constant" or node.dtype.kind != "f":
        return False
    return not (np.isin(node.detail.array, IMMEDIATE) | np.isnan(node.detail.array)).all()


def _stage(
    whole: Graph,
    shared: Sequence[Node],
    results: Sequence[Node],
    axes: Sequence[Axis | None],
    summed: Sequence[int] = (),
) -> tuple[Stage, Array]:
    """Make a stage and its table of constants. It reads only the inputs that it needs."""
    inputs, nodes = whole.parameters, graph.ordered(results, {*shared}.__contains__)
    operands = tuple(n for n, each in enumerate(inputs) if each in {*nodes} - {*shared})
    constants, table, offsets = [*filter(_is_in_table, nodes)], b"", []
    for node in constants:
        offsets.append(len(table))
        table += node.detail.array.tobytes()
        table += bytes(-len(table) % WORD)  # so that each starts at a whole word
    new = {node: graph.parameter(node.type) for node in (*shared, *constants)}
    parameters = (*(inputs[n] for n in operands), *new.values())
    own = Graph(parameters, tuple(graph.substituted(results, new)))
    is_checked = len(results) > len(axes)
    is_single = any(node.dtype == np.float32 for node in whole.nodes)
    stage = Stage(
        own, operands, len(shared), (*offsets,), (*axes,), (*summed,), is_checked, is_single
    )
    return stage, np.frombuffer(table + bytes(WORD), np.uint8)


def split(
    whole: Graph,
    are_shared: Sequence[bool],
    axes: Sequence[Axis | None],
    summed: Sequence[int],
    check: bool,
) -> list[tuple[Stage, Array]]:
    """The stages of a graph, each with its constants. `axes` has an entry for each output."""
    results = whole.results[: len(axes) + check]
    nodes = graph.ordered(results)
    pairs = [*zip(whole.parameters, are_shared, strict=True)]
    varying = graph.depending_on((x for x, is_shared in pairs if not is_shared), nodes)

    def is_handed_over(node: Node) -> bool:
        is_storable = node.axis is None or bool(node.axis.name)
        is_worth_it = node.op not in ("constant", "length", "take", "loop", "routine")
        return node not in varying and is_storable and is_worth_it

    # With no shared argument, the little that depends on constants alone needs no kernel.
    stops = is_handed_over if any(are_shared) else lambda _: False
    shared = [node for node in graph.ordered(results, stops) if stops(node)]
    once = [_stage(whole, (), shared, [node.axis for node in shared])] if shared else []
    return [*once, _stage(whole, shared, results, axes, summed)]
