"""Emitting a graph, level by level of its schedule, with the loops of its passes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias, cast

import numpy as np

from dynops.compiler import Value, simd
from dynops.compiler.flow import Index, Variable, any_lane, loop, repeating
from dynops.compiler.items import graph
from dynops.compiler.items.code import emit_call
from dynops.compiler.items.graph import Axis, Node, Type
from dynops.compiler.items.loops import Loop
from dynops.compiler.items.operations import Operations, cost_of
from dynops.compiler.items.schedule import Pass, Schedule, stepped_args, walk_of
from dynops.compiler.items.states import State, Total
from dynops.compiler.items.storage import Elements, Formula, Memory, Registers, single
from dynops.compiler.items.sums import SUM_CHUNK
from dynops.compiler.values import INT64, lift, select

MOST_FUSED = 200  # instructions in the formula of an element
MOST_HELD = 8  # a larger array waits out a pass in memory
LEAST_BY_CHUNKS = 16  # a pass with a product of this cost computes a chunk of steps at a time


class Steps(Protocol):
    """A sequence in memory, or in an operand. A pass reads or writes it a chunk at a time."""

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        """The steps from `first` on, along a first axis."""

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        """Finish writing a chunk."""


@dataclass
class Tape:
    """A sequence that is all in memory."""

    whole: Memory

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        return replace(self.whole, start=self.whole.part(first).start)

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        """Do nothing, since the chunk is in its place."""


# What stands for a node: an array, a whole sequence, or the results of a loop or a routine.
Lowered: TypeAlias = Elements | Steps | Mapping[int, Elements]


@dataclass
class Machine:
    """What a device gives the lowering."""

    operations: Operations
    lengths: dict[Axis, Index]  # of the dynamic axes, and of the while loops that have ended
    chunk: int  # steps that are read or written together; it divides `SUM_CHUNK`
    new_tape: Callable[[Axis, Type], Tape]
    poll: Callable[[], None]  # emits what lets Ctrl-C end a loop of any length

    def length(self, axis: Axis) -> Index:
        """An axis's steps. For a while loop that has not yet ended, that is its limit."""
        return self.lengths.get(axis, axis.length or 0)


class Evaluation:
    """Emits a graph for given arguments: some of its nodes, and some sequences to their outputs."""

    def __init__(
        self,
        machine: Machine,
        arguments: Iterable[tuple[Node, Lowered]],
        wanted: Sequence[Node],
        outputs: Sequence[tuple[Node, Axis, Steps]] = (),
        is_last: bool = False,  # whether the wanted nodes are only copied out, so may be formulas
    ) -> None:
        self._is_last = is_last
        self._machine, self._scratch = machine, machine.operations.scratch
        self._values, self._wanted, self._outputs = dict(arguments), wanted, outputs
        self._schedule = Schedule(wanted, [output[:2] for output in outputs])
        passes = (own for _, passes in self._schedule.levels() for own in passes)
        self._taped = {node for own in passes for node in own.taped}

    def run(self, before: Callable[[Node], None] | None = None) -> list[Elements]:
        """Emit it all, and return the wanted nodes. `before` is told of nodes outside passes."""
        for nodes, passes in self._schedule.levels():
            self._compute([x for x in nodes if x not in self._values], self._values, before)
            for own in passes:
                self._run_pass(own)
        return self._arrays(self._wanted, {})

    def _arrays(self, nodes: Iterable[Node], step: Mapping[Node, Lowered]) -> list[Elements]:
        """What stands for some nodes: their values in this step, or else their whole ones."""
        return [cast(Elements, step[x] if x in step else self._values[x]) for x in nodes]

    def _compute(
        self,
        nodes: Sequence[Node],
        values: dict[Node, Lowered],
        before: Callable[[Node], None] | None = None,
    ) -> None:
        """Emit nodes in order, and forget each once all its users are done, to free its memory."""
        users = self._schedule.users
        remaining = collections.Counter(x for node in nodes for x in node.args)
        own = {node for node in nodes if remaining[node] == len(users[node])} - self._taped
        for node in nodes:
            if before:
                before(node)
            values[node] = self._emit(node, self._arrays(node.args, values))
            for arg in node.args:
                remaining[arg] -= 1
                if arg in own and not remaining[arg]:
                    del values[arg]

    def _emit(self, node: Node, args: Sequence[Elements]) -> Lowered:
        """Emit a node that needs no pass."""
        operations = self._machine.operations
        if node.op == "part":
            return cast(Mapping[int, Elements], args[0])[node.detail]
        if node.op == "routine":
            return dict(enumerate(emit_call(operations, node, args)))
        if node.op == "length":
            return single(lift(self._machine.length(node.detail), INT64, self._scratch.lanes), 0)
        found: Elements = getattr(operations, node.op)(node, *args)
        if not isinstance(found, Formula):
            return found
        # A formula is left to its one user, if that is a loop that asks for each element once.
        user, *others = self._schedule.users[node]
        if not (user or others) and self._is_last:
            return found
        is_rolled = user and cost_of(user) > operations.most_unrolled
        if user and is_rolled and not others and user.axis == node.axis:
            is_same_shape = user.op == "apply" and user.shape == node.shape
            asks_once = is_same_shape or (user.op == "reduce" and len(user.args) == 1)
            if asks_once and found.cost <= MOST_FUSED:
                return found
        return self._scratch.copy(found)

    def _run_pass(self, own: Pass) -> None:
        """Emit one loop along an axis, with all the totals, loops and outputs that it serves."""
        machine, scratch, values = self._machine, self._scratch, self._values
        for arg in dict.fromkeys(arg for node in own.nodes for arg in node.args):
            if isinstance(value := values.get(arg), Registers) and arg.size > MOST_HELD:
                values[arg] = scratch.copy(value)
        read = {node: cast(Steps, values[node]) for node in own.nodes if node in values}
        for node in (node for node in own.nodes if node.op == "steps"):
            read[node] = Tape(scratch.stored(*self._arrays(node.args, {})))
        nodes = [node for node in own.nodes if node not in read]
        stacks = {x: scratch.new(x.shape, x.dtype) for x in own.roots if x.op == "stacked"}
        tapes = {node: machine.new_tape(own.axis, node.type) for node in own.taped}
        written = [(self._outputs[n][0], self._outputs[n][2]) for n in own.outputs]
        written += [*tapes.items(), *((x.args[0], Tape(memory)) for x, memory in stacks.items())]
        carries = {x: Carries(machine, x, values) for x in own.roots if x.op == "loop"}
        is_plain = bool(own.axis.name) and not (carries or own.is_reversed)
        is_by_chunks, operations = is_plain and _has_products(nodes), machine.operations
        totals = {x: Total(operations, x, is_by_chunks) for x in own.roots if x.op == "total"}

        for first, count in self._chunks(own, totals.values(), carries.values()):
            sources = {node: steps.chunk(first, count, True) for node, steps in read.items()}
            targets = [(node, steps.chunk(first, count, False)) for node, steps in written]
            if is_by_chunks:
                self._run_chunk(nodes, count, sources, targets, totals)
            else:
                for position in loop(count - 1, -1, -1) if own.is_reversed else loop(0, count):
                    step: dict[Node, Lowered] = {x: y.part(position) for x, y in sources.items()}
                    self._run_step(nodes, step, totals, carries)
                    for node, target in targets:
                        target.part(position).assign(*self._arrays([node], step))
                    for each in carries.values():
                        each.advance()
            for (_, steps), (_, target) in zip(written, targets, strict=True):
                steps.written(target, first, count)
        values.update({**stacks, **tapes})
        values.update({node: total.result() for node, total in totals.items()})
        values.update({node: dict(enumerate(each.current())) for node, each in carries.items()})

    def _run_step(
        self,
        nodes: Sequence[Node],
        step: dict[Node, Lowered],
        totals: Mapping[Node, Total],
        carries: Mapping[Node, Carries],
    ) -> None:
        """Emit one step of a pass. `step` has its inputs, and gains what is computed."""
        plain: list[Node] = []
        for node in nodes:
            if not walk_of(node):
                plain.append(node)
                continue
            self._compute(plain, step)
            plain.clear()
            if node in totals:
                totals[node].add(*self._arrays(node.args, step))
            elif node in carries:
                wanted = {user.detail for user in self._schedule.users[node] if user}
                step[node] = carries[node].step(self._arrays(stepped_args(node), step), wanted)
        self._compute(plain, step)

    def _run_chunk(
        self,
        nodes: Sequence[Node],
        count: Index,
        sources: Mapping[Node, Memory],
        targets: Sequence[tuple[Node, Memory]],
        totals: Mapping[Node, Total],
    ) -> None:
        """Compute a chunk's steps together, so that a product loads its fixed matrix once for all.

        The steps past `count` are computed from whatever the scratch holds, and never used.
        """
        length, arguments = self._machine.chunk, dict[Node, Lowered]()
        lifted = {x: graph.parameter(Type((length, *x.shape), x.dtype)) for x in sources}
        for node, source in sources.items():
            is_whole = source.shape[0] == length  # as an operand's buffer is, and no tape
            whole = source if is_whole else self._scratch.new(lifted[node].shape, node.dtype)
            arguments[lifted[node]] = whole
            for position in () if is_whole else loop(0, count):
                whole.part(position).assign(source.part(position))

        def chunk_of(node: Node) -> Node:
            if node not in lifted:  # it is no sequence, so it has one step for all
                arguments[own := graph.parameter(node.type)] = self._values[node]
                lifted[node] = graph.moved(own, lambda each: each[None])
            return lifted[node]

        for node in (node for node in nodes if not walk_of(node)):
            lifted[node] = _by_chunks(node, [*map(chunk_of, node.args)], length)
        wanted = [*(x for total in totals for x in total.args), *(node for node, _ in targets)]
        chunks = [*map(chunk_of, wanted)]
        results = Evaluation(self._machine, arguments.items(), chunks).run()
        found = dict(zip(wanted, results, strict=True))
        for node, total in totals.items():
            total.add_steps(count, *(found[arg] for arg in node.args))
        for node, target in targets:
            steps = self._scratch.stored(found[node])
            for position in loop(0, count):
                target.part(position).assign(steps.part(position))

    def _chunks(
        self, own: Pass, totals: Iterable[Total], carries: Iterable[Carries]
    ) -> Iterator[tuple[Index, Index]]:
        """Emit a pass's loops over its chunks. Yields a chunk's first step, and its length."""
        machine = self._machine
        if leader := next((each for each in carries if each.loop.stops_early), None):
            taken = Variable(lift(0, INT64))
            with repeating() as go_on_if:
                go_on_if((taken.value < (own.axis.length or 0)) & any_lane(leader.mask()))
                machine.poll()
                yield taken.value, 1
                taken.value += 1
            machine.lengths[own.axis] = taken.value
            return

        def spans(first: Index, count: Index, size: int) -> Iterator[tuple[Index, Index]]:
            last = (count - 1) // size * size
            for start in loop(last, -1, -size) if own.is_reversed else loop(0, count, size):
                yield first + start, simd.minimum(count - start, size)

        for block in spans(0, machine.length(own.axis), SUM_CHUNK):
            machine.poll()
            yield from spans(*block, machine.chunk) if own.axis.name else [block]
            for total in totals:
                total.end_chunk()


def _has_products(nodes: Iterable[Node]) -> bool:
    """Whether some nodes hold a product that gains from going a chunk of steps at a time."""
    products = (x for x in nodes if x.op in ("reduce", "total") and len(x.args) == 2)
    return any(cost_of(node) >= LEAST_BY_CHUNKS for node in products)


def _by_chunks(node: Node, args: Sequence[Node], steps: int) -> Node:
    """A sequence's node for several steps at once, which lie along a new first axis.

    The arguments have that axis too, with a length of 1 in those that are no sequences.
    """
    detail, type_ = node.detail, Type((steps, *node.shape), node.dtype)
    if node.op == "take":
        pairs = zip(np.cumsum([0, *(arg.size for arg in args)]), args, strict=False)
        rows = (start + graph.positions(x.shape).reshape(x.shape[0], -1) for start, x in pairs)
        numbers = np.hstack([np.broadcast_to(own, (steps, own.shape[1])) for own in rows])
        return graph.take(args, numbers[:, detail.array])
    if node.op == "reduce":
        detail = detail._replace(axes=tuple(axis + 1 for axis in detail.axes))
    elif node.op == "routine":
        detail, type_ = detail._replace(batch=(steps, *detail.batch)), node.type._replace(axis=None)
    return graph.make(node.op, args, detail, type_)


class Carries:
    """The state of a `loop` node while its pass runs."""

    def __init__(self, machine: Machine, node: Node, values: Mapping[Node, Lowered]) -> None:
        own: Loop = node.detail
        self._machine, self.loop = machine, own
        firsts = (cast(Elements, values[arg]) for arg in node.args[: own.carries])
        pairs = zip(firsts, own.body.parameters, strict=False)
        self._states = [State(machine.operations, like, first) for first, like in pairs]
        self._captured = [values[arg] for arg in node.args[own.carries + own.sequences :]]
        self._mask: Value | None = None
        self._following: list[Elements] = []

    def current(self) -> list[Elements]:
        return [state.get() for state in self._states]

    def mask(self) -> Value:
        """The lanes that go on, in a loop that stops early."""
        return self._states[self.loop.mask or 0].get().all()[0]

    def step(self, steps: Sequence[Elements], wanted: set[int]) -> dict[int, Elements]:
        """Emit the body. Returns this step of the wanted sequences, by their places as results."""
        own, before, scratch = self.loop, self.current(), self._machine.operations.scratch
        arguments = zip(own.body.parameters, (*before, *steps, *self._captured), strict=True)
        places = [n for n in range(len(own.body.results)) if n < own.carries or n in wanted]
        results = Evaluation(self._machine, arguments, [own.body.results[n] for n in places]).run()
        self._mask = None if own.mask is None else (*before, *steps)[own.mask].all()[0]
        # A next carry must not change while the others are set, so it may be no view of one.
        blocks = [state.memory.block for state in self._states if state.memory]
        self._following = [
            scratch.copy(x) if isinstance(x, Memory) and x.block in blocks else x
            for x in results[: own.carries]
        ]
        outputs = zip(places[own.carries :], map(self._masked, results[own.carries :]), strict=True)
        return dict(outputs) | dict(enumerate(before, len(own.body.results)))

    def _masked(self, output: Elements) -> Elements:
        """A step's output, with 0 in the lanes that do not take the step."""
        if (mask := self._mask) is None:
            return output
        masked = Formula(output.shape, output.dtype, lambda x: select(mask, x, 0), [output], 2)
        if isinstance(output, Registers):
            return replace(output, values=masked.all())
        return self._machine.operations.scratch.copy(masked)

    def advance(self) -> None:
        """Set the carries for the next step."""

        def chosen(old: Value, new: Value) -> Value:
            return new if self._mask is None else select(self._mask, new, old)

        for state, following in zip(self._states, self._following, strict=True):
            state.update(chosen, following)
        self._following = []
