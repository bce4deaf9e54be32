"""A loop as a node of a graph. Its body is a graph of its own, for one step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Graph, Node, Type


class Loop(NamedTuple):
    """The detail of a loop's node.

    The node's arguments, like the body's parameters, are the carries, the sequences, and then what
    the body captures. The body gives the next carries, and then its outputs. The node's results are
    the last carries, the sequences of outputs, and the sequences of carries before each step.
    """

    body: Graph
    carries: int
    sequences: int
    axis: Axis
    is_reversed: bool
    # The parameter that says whether an item takes a step. If not, its carries stay and its outputs
    # are 0. If this is a carry, the loop ends when no item goes on.
    mask: int | None

    @property
    def outputs(self) -> int:
        return len(self.body.results) - self.carries

    @property
    def result_types(self) -> list[Type]:
        carries = self.body.parameters[: self.carries]
        sequences = (*self.body.results[self.carries :], *carries)
        return [x.type for x in carries] + [x.type._replace(axis=self.axis) for x in sequences]

    @property
    def stops_early(self) -> bool:
        return self.mask is not None and self.mask < self.carries


class Carry(NamedTuple):
    """What a loop hands from step to step."""

    parameter: Node
    first: Node
    following: Node


def loop_results(
    axis: Axis,
    carries: Sequence[Carry],
    sequences: Mapping[Node, Node],
    outputs: Sequence[Node],
    *,
    mask: Node | None = None,
    is_reversed: bool = False,
) -> list[Node]:
    """The results of a loop, given the sequence for each parameter that stands for a step of one.

    Whatever does not depend on the parameters is computed before the loop.
    """
    results = [*(carry.following for carry in carries), *outputs]
    nodes = graph.ordered([*results, mask] if mask else results)
    sequences = {step: whole for step, whole in sequences.items() if step in {*nodes}}
    own = [*(carry.parameter for carry in carries), *sequences]
    inside = graph.depending_on(own, nodes)

    def is_captured(node: Node) -> bool:
        # A sequence is computed again inside, since it would have to be stored otherwise.
        is_stored_once = node.axis is None and node.op not in ("loop", "routine", "take")
        return node not in inside and (is_stored_once or node.op == "parameter")

    captured = {
        x: graph.parameter(x.type) for x in graph.ordered(results, is_captured) if is_captured(x)
    }
    body = Graph((*own, *captured.values()), (*graph.substituted(results, captured),))
    place = own.index(mask) if mask else None
    detail = Loop(body, len(carries), len(sequences), axis, is_reversed, place)
    args = [*(carry.first for carry in carries), *sequences.values(), *captured]
    return graph.parts("loop", args, detail, detail.result_types)
