"""The order of a graph's work.

A sequence is never computed whole. It is computed a step at a time in a pass: a loop along its axis
that serves some totals, loops and outputs. What needs the end of one pass is at a later level, and
a costly sequence that several passes use is kept on a tape.
"""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Node
from dynops.compiler.items.operations import COSTS


@dataclass
class Pass:
    """One loop along an axis."""

    axis: Axis
    is_reversed: bool
    roots: list[Node] = field(default_factory=list)  # its totals, stacks and loops
    outputs: list[int] = field(default_factory=list)  # which of the sequences that are asked for
    taped: list[Node] = field(default_factory=list)  # what it keeps for later passes
    nodes: list[Node] = field(default_factory=list)  # all that a step computes or reads, in order


def walk_of(node: Node) -> tuple[Axis, bool] | None:
    """The axis along which a node needs a pass, and whether that is reversed."""
    if node.op in ("loop", "total"):
        return node.detail.axis, node.detail.is_reversed
    return (node.detail, False) if node.op == "stacked" else None


def stepped_args(node: Node) -> Sequence[Node]:
    """The arguments of which a node takes a step at a time."""
    if node.op == "loop":
        return node.args[node.detail.carries :][: node.detail.sequences]
    return () if node.op == "steps" else node.args


def _is_cheap(node: Node) -> bool:
    """Whether a sequence is better computed or read again than kept."""
    if node.op == "apply":
        return node.detail not in COSTS
    return node.op in ("parameter", "steps", "take", "routine")


class Schedule:
    """The levels of the work for some nodes that are no sequences, and for some sequences.

    Each level has nodes that are no sequences, and then passes. Those of odd levels run backwards.
    """

    def __init__(self, wanted: Sequence[Node], sequences: Sequence[tuple[Node, Axis]]) -> None:
        roots = [*wanted, *(node for node, _ in sequences)]
        self.nodes, self._sequences = graph.ordered(roots), sequences
        self.users = collections.defaultdict[Node, list[Node | None]](list)  # None is the caller
        for user in (*self.nodes, None):
            for arg in user.args if user else roots:
                self.users[arg].append(user)
        self._levels: dict[Node, int] = {}
        self._passes: dict[tuple[int, Axis], Pass] = {}
        for node in self.nodes:
            self._place(node)
        for index, (node, axis) in enumerate(sequences):
            self._pass_at(self._levels[node], axis).outputs.append(index)
        first_pass: dict[Node, Pass] = {}
        for _, own in sorted(self._passes.items(), key=lambda each: each[0][0]):
            self._fill(own, first_pass)
            first_pass = dict.fromkeys(own.nodes, own) | first_pass

    def levels(self) -> list[tuple[list[Node], list[Pass]]]:
        """For each level: the nodes that are computed whole, and the passes."""
        whole = [node for node in self.nodes if not (node.axis or walk_of(node))]
        return [
            (
                [node for node in whole if self._levels[node] == level],
                [own for (at, _), own in self._passes.items() if at == level],
            )
            for level in range(max(self._levels.values(), default=0) + 1)
        ]

    def _pass_at(self, level: int, axis: Axis) -> Pass:
        return self._passes.setdefault((level, axis), Pass(axis, level % 2 == 1))

    def _place(self, node: Node) -> None:
        """Find the level from which a node is known."""
        level = max((self._levels[arg] for arg in node.args), default=0)
        if walk := walk_of(node):
            axis, is_reversed = walk
            level += (level + is_reversed) % 2  # up to a level that runs in its direction
            self._pass_at(level, axis).roots.append(node)
            level += node.op != "loop"  # the rest of a pass can use a loop's steps as they come
        elif node.op == "part" and node.args[0].op == "loop":
            level += node.axis is None or node.args[0].detail.stops_early
        self._levels[node] = level

    def _fill(self, own: Pass, first_pass: Mapping[Node, Pass]) -> None:
        """Find what a pass computes or reads in a step. Earlier ones keep what it needs."""
        done: set[Node] = set()
        pending = [*own.roots, *(self._sequences[index][0] for index in own.outputs)]
        while pending:
            if (node := pending.pop()) in done or not (node.axis or node in own.roots):
                continue
            done.add(node)
            maker = node.args[0] if node.op == "part" and node.args[0].op == "loop" else node
            if maker not in first_pass or _is_cheap(node):
                pending += stepped_args(node)
            elif node not in (earlier := first_pass[maker]).taped:
                earlier.taped.append(node)
                if node not in earlier.nodes:
                    earlier.nodes.append(node)
        own.nodes = [node for node in self.nodes if node in done]
