"""Emitting a graph: the order of its work, and the loops along its axes.

A sequence is never computed whole. Each is computed a step at a time, in a pass: a loop along its
axis that serves some totals, loops and outputs. What needs the end of one pass is in a later one,
and a costly sequence that several passes use is kept on a tape.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dynops.compiler import Value, simd
from dynops.compiler.flow import Index, Variable, any_lane, loop, repeating
from dynops.compiler.items import graph, scalars
from dynops.compiler.items.graph import Axis, Graph, Loop, Node, Type
from dynops.compiler.items.operations import (
    COSTS,
    DOUBLE,
    SUM_CHUNK,
    Operations,
    combined,
    identity_of,
)
from dynops.compiler.items.storage import Elements, Formula, Memory, Registers
from dynops.compiler.values import INT64, lift, select

MOST_FUSED = 200  # instructions in the formula of an element
MOST_HELD = 8  # a larger array waits out a pass in memory


class Steps(Protocol):
    """A sequence in memory, or in an operand. Each pass reads or writes it a chunk at a time."""

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        """The steps from `first` on, along a first axis."""

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        """Finish writing a chunk."""


@dataclass
class Tape:
    """A sequence that is all in memory."""

    whole: Memory

    def chunk(self, first: Index, count: Index, is_read: bool) -> Memory:
        own = self.whole
        start = own.start + first * own.strides[0]  # type: ignore[arg-type]
        return Memory(own.shape, own.dtype, start, own.strides, own.lanes, own.is_shared, own.block)

    def written(self, chunk: Memory, first: Index, count: Index) -> None:
        """Do nothing, since the chunk is in its place."""


@dataclass
class Machine:
    """What a device gives the lowering."""

    operations: Operations
    lengths: dict[Axis, Index]  # of the dynamic axes, and of the while loops that have ended
    chunk: int  # steps that are read or written together; it divides `SUM_CHUNK`
    new_tape: Callable[[Axis, Type], Tape]

    def length(self, axis: Axis) -> Index:
        return self.lengths.get(axis, axis.length)  # type: ignore[arg-type]


class State:
    """An array that the steps of a loop change: in registers if it is small, else in memory."""

    def __init__(self, operations: Operations, type_: Type | Node, first: Elements) -> None:
        self._scratch, self._shape, self._dtype = operations.scratch, type_.shape, type_.dtype
        self.memory, self._variables = None, list[Variable]()
        if operations.is_small(size := graph.positions(type_.shape).size):
            self._variables = [Variable(x) for x in first.all() * (size // len(first.all() or [0]))]
        else:
            self.memory = self._scratch.new(type_.shape, type_.dtype)
            self.memory.assign(first)

    def get(self) -> Elements:
        return self.memory or Registers(
            self._shape, self._dtype, [x.value for x in self._variables]
        )

    def update(self, function: Callable[..., Value], *operands: Elements) -> None:
        """Set each element to a function of itself and of the operands' elements."""
        if self.memory:
            given = [self.memory, *map(self._scratch.indexable, operands)]
            self.memory.assign(Formula(self._shape, self._dtype, function, given, len(given)))
            return
        formula = Formula(self._shape, self._dtype, function, [self.get(), *operands], 1)
        for variable, value in zip(self._variables, formula.all(), strict=True):
            variable.value = value


def _single(value: Value, rank: int) -> Registers:
    """One value, as an array that broadcasts."""
    return Registers((1,) * rank, value.dtype, [value])


class Total:
    """The state of a `total` node. A sum of floats goes by chunks, as `reduce` does."""

    def __init__(self, operations: Operations, node: Node) -> None:
        self._operations, self._node, self._function = operations, node, node.detail[0]
        # A sum starts at 0 and not -0, so that the zeros of a finished item change no bit.
        self._identity = operations.splat(identity_of(self._function, node.dtype) + 0, node.dtype)
        self._recent = State(operations, node, _single(self._identity, len(node.shape)))
        self._earlier = None
        if self._function == "add" and node.dtype.kind == "f":
            self._earlier = operations.scratch.new(node.shape, DOUBLE)
            self._earlier.assign(_single(operations.splat(0, DOUBLE), len(node.shape)))

    def add(self, *factors: Elements) -> None:
        self._recent.update(functools.partial(combined, self._function), *factors)

    def end_chunk(self) -> None:
        if self._earlier:
            operands = [self._earlier, self._operations.scratch.indexable(self._recent.get())]
            self._earlier.assign(
                Formula(self._node.shape, DOUBLE, lambda a, b: a + b.astype(DOUBLE), operands, 4)
            )
            self._recent.update(lambda _: self._identity)

    def result(self) -> Elements:
        if not self._earlier:
            return self._recent.get()
        shape, dtype = self._node.shape, self._node.dtype
        return self._operations.scratch.copy(
            Formula(shape, dtype, lambda x: x.astype(dtype), [self._earlier], 2)
        )


@dataclass
class Pass:
    """One loop along an axis."""

    axis: Axis
    is_reversed: bool
    roots: list[Node] = field(default_factory=list)  # its totals, stacks and loops
    written: list[tuple[Node, Steps | None]] = field(default_factory=list)  # None is a new tape
    nodes: list[Node] = field(default_factory=list)  # all that a step computes or reads, in order


def _walk_of(node: Node) -> tuple[Axis, bool] | None:
    """The axis along which a node needs a pass, and whether that is reversed."""
    if node.op == "loop":
        return node.detail.axis, node.detail.is_reversed
    if node.op == "total":
        return node.detail[1:]  # type: ignore[no-any-return]
    return (node.detail, False) if node.op == "stacked" else None


def _stepped_args(node: Node) -> Sequence[Node]:
    """The arguments of which a node takes a step at a time."""
    if node.op == "loop":
        return node.args[node.detail.carries :][: node.detail.sequences]
    return () if node.op == "steps" else node.args


def _is_cheap(node: Node) -> bool:
    """Whether a sequence is better computed again than kept."""
    return node.op in ("take", "routine") or (node.op == "apply" and node.detail not in COSTS)


class Evaluation:
    """Emits one graph, for given arguments."""

    def __init__(self, machine: Machine, own: Graph, arguments: Sequence[Elements | Steps]) -> None:
        self._machine, self._operations, self._graph = machine, machine.operations, own
        self._values: dict[Node, object] = dict(zip(own.parameters, arguments, strict=True))

    def run(
        self, wanted: Sequence[Node], outputs: Sequence[tuple[Node, Axis, Steps]] = ()
    ) -> list[Elements]:
        """Compute some nodes that are no sequences, and write others that are to their outputs."""
        roots = [*wanted, *(node for node, _, _ in outputs)]
        self._nodes = graph.ordered(roots)
        self._users = collections.defaultdict[Node, list[Node | None]](list)
        for user, arg in [(n, x) for n in self._nodes for x in n.args] + [(None, x) for x in roots]:
            self._users[arg].append(user)
        levels, passes = self._plan(outputs)
        self._taped = {node for own in passes.values() for node, _ in own.written}
        for level in range(max(levels.values(), default=0) + 1):
            is_due = (x for x in self._nodes if levels[x] == level and not (x.axis or _walk_of(x)))
            self._compute([x for x in is_due if x not in self._values], self._values)
            for own in (each for key, each in passes.items() if key[0] == level):
                self._run_pass(own)
        return [self._values[node] for node in wanted]  # type: ignore[misc]

    def _plan(
        self, outputs: Sequence[tuple[Node, Axis, Steps]]
    ) -> tuple[dict[Node, int], dict[tuple[int, Axis], Pass]]:
        """Find the level from which each node is known, and the passes. Odd levels run backwards."""
        levels, passes = dict[Node, int](), dict[tuple[int, Axis], Pass]()

        def pass_at(level: int, axis: Axis) -> Pass:
            return passes.setdefault((level, axis), Pass(axis, level % 2 == 1))

        for node in self._nodes:
            level = max((levels[arg] for arg in node.args), default=0)
            if walk := _walk_of(node):
                level += (level + walk[1]) % 2
                pass_at(level, walk[0]).roots.append(node)
                level += node.op != "loop"
            elif node.op == "part" and node.args[0].op == "loop":
                level += node.axis is None or node.args[0].detail.stops_early
            levels[node] = level
        for node, axis, target in outputs:
            pass_at(levels[node], axis).written.append((node, target))
        passes = dict(sorted(passes.items(), key=lambda each: each[0][0]))

        first_pass: dict[Node, Pass] = {}
        for own in passes.values():
            own.nodes = self._step_of(own, first_pass)
            for node in own.nodes:
                first_pass.setdefault(node, own)
        return levels, passes

    def _step_of(self, own: Pass, first_pass: Mapping[Node, Pass]) -> list[Node]:
        """What a pass computes or reads in a step. Earlier passes are told what to keep for it."""
        done: dict[Node, None] = {}
        pending = [*own.roots, *(node for node, _ in own.written)]
        while pending:
            if (node := pending.pop()) in done or not (node.axis or node in own.roots):
                continue
            done[node] = None
            maker = node.args[0] if node.op == "part" and node.args[0].op == "loop" else node
            if node.op == "parameter" or node.op == "steps":
                continue
            if maker in first_pass and not _is_cheap(node):
                earlier = first_pass[maker]
                if all(node is not each or target is not None for each, target in earlier.written):
                    earlier.written.append((node, None))
                    earlier.nodes += [node] * (node not in earlier.nodes)
            else:
                pending += _stepped_args(node)
        return [node for node in self._nodes if node in done]

    def _compute(self, nodes: Sequence[Node], values: dict[Node, object]) -> None:
        """Emit nodes in order, and forget each once all its users are done, to free its memory."""
        remaining = collections.Counter(arg for node in nodes for arg in node.args)
        own = {x for x in nodes if remaining[x] == len(self._users[x]) and x not in self._taped}
        for node in nodes:
            args = [values[arg] if arg in values else self._values[arg] for arg in node.args]
            values[node] = self._emit(node, args)
            del args
            for arg in node.args:
                remaining[arg] -= 1
                if arg in own and not remaining[arg]:
                    del values[arg]

    def _emit(self, node: Node, args: Sequence[object]) -> object:
        if node.op == "part":
            return args[0][node.detail]  # type: ignore[index]
        if node.op == "routine":
            return scalars.emit_call(self._operations, node, args)  # type: ignore[arg-type]
        if node.op == "length":
            lanes = self._operations.scratch.lanes
            return _single(lift(self._machine.length(node.detail), INT64, lanes), 0)
        found = getattr(self._operations, node.op)(node, *args)
        if not isinstance(found, Formula):
            return found
        user, *others = self._users[node]
        is_fused = user and not others and user.axis == node.axis and found.cost <= MOST_FUSED
        if is_fused and user.op == "reduce" and len(user.args) == 1:  # type: ignore[union-attr]
            return found
        is_fused = is_fused and user.op == "apply" and user.shape == node.shape  # type: ignore[union-attr]
        return found if is_fused else self._operations.scratch.copy(found)

    def _run_pass(self, own: Pass) -> None:
        machine, scratch, values = self._machine, self._operations.scratch, self._values
        for arg in dict.fromkeys(arg for node in own.nodes for arg in node.args if not arg.axis):
            if isinstance(value := values.get(arg), Registers) and len(value.values) > MOST_HELD:
                values[arg] = scratch.copy(value)
        read = {node: values[node] for node in own.nodes if node in values}
        read |= {x: Tape(scratch.stored(values[x.args[0]])) for x in own.nodes if x.op == "steps"}  # type: ignore[arg-type]
        stacks = {x: scratch.new(x.shape, x.dtype) for x in own.roots if x.op == "stacked"}
        written = [
            (node, target or machine.new_tape(own.axis, node.type)) for node, target in own.written
        ]
        written += [(node.args[0], Tape(memory)) for node, memory in stacks.items()]
        totals = {x: Total(self._operations, x) for x in own.roots if x.op == "total"}
        loops = {
            x: Carries(machine, x, [values.get(arg) for arg in x.args])
            for x in own.roots
            if x.op == "loop"
        }

        for first, count, positions in self._chunks(own, [*totals.values()], [*loops.values()]):
            sources = {node: steps.chunk(first, count, True) for node, steps in read.items()}  # type: ignore[attr-defined]
            targets = [steps.chunk(first, count, False) for _, steps in written]
            for position in positions:
                step: dict[Node, object] = {
                    node: chunk.part(position) for node, chunk in sources.items()
                }
                self._run_step([x for x in own.nodes if x not in read], step, totals, loops)
                for (node, _), target in zip(written, targets, strict=True):
                    target.part(position).assign(step[node] if node in step else values[node])  # type: ignore[arg-type]
                for carries in loops.values():
                    carries.advance()
            for (_, steps), target in zip(written, targets, strict=True):
                steps.written(target, first, count)

        values.update(stacks)
        values.update({node: total.result() for node, total in totals.items()})
        values.update({node: carries.current() for node, carries in loops.items()})
        values.update(
            {
                node: tape
                for (node, kept), (_, tape) in zip(own.written, written, strict=False)
                if not kept
            }
        )

    def _run_step(
        self,
        nodes: Sequence[Node],
        step: dict[Node, object],
        totals: Mapping[Node, Total],
        loops: Mapping[Node, Carries],
    ) -> None:
        plain: list[Node] = []
        for node in nodes:
            if not _walk_of(node):
                plain.append(node)
                continue
            self._compute(plain, step)
            plain, args = (
                [],
                [step[x] if x in step else self._values[x] for x in _stepped_args(node)],
            )
            if node in totals:
                totals[node].add(*args)  # type: ignore[arg-type]
            elif node in loops:
                wanted = {user.detail for user in self._users[node] if user}
                step[node] = loops[node].step(args, wanted)  # type: ignore[arg-type]
        self._compute(plain, step)

    def _chunks(
        self, own: Pass, totals: Sequence[Total], loops: Sequence[Carries]
    ) -> Iterator[tuple[Index, Index, Iterator[Index]]]:
        """Emit a pass's loops. Yields a chunk's first step, its length, and a loop through it."""
        machine, is_reversed = self._machine, own.is_reversed
        if leader := next((each for each in loops if each.loop.stops_early), None):
            taken = Variable(lift(0, INT64))
            with repeating() as go_on_if:
                go_on_if((taken.value < own.axis.length) & any_lane(leader.mask()))
                yield taken.value, 1, iter([0])
                taken.value += 1
            machine.lengths[own.axis] = taken.value
            return

        def pieces(first: Index, count: Index, size: int) -> Iterator[tuple[Index, Index]]:
            if isinstance(count, int) and count <= size:
                yield first, count
                return
            last = (count - 1) // size * size
            for start in loop(last, -1, -size) if is_reversed else loop(0, count, size):
                yield first + start, simd.minimum(count - start, size)

        chunk = machine.chunk if own.axis.name else SUM_CHUNK
        for block in pieces(0, machine.length(own.axis), SUM_CHUNK):
            for first, count in pieces(*block, chunk) if chunk < SUM_CHUNK else [block]:
                yield first, count, loop(count - 1, -1, -1) if is_reversed else loop(0, count)
            for total in totals:
                total.end_chunk()


class Carries:
    """The state of a `loop` node while its pass runs."""

    def __init__(self, machine: Machine, node: Node, args: Sequence[object]) -> None:
        self._machine, self.loop = machine, node.detail
        own: Loop = node.detail
        pairs = zip(own.body.parameters[: own.carries], args, strict=False)
        self._states = [State(machine.operations, x, first) for x, first in pairs]  # type: ignore[arg-type]
        self._captured = args[own.carries + own.sequences :]

    def current(self) -> list[Elements]:
        return [state.get() for state in self._states]

    def mask(self) -> Value:
        return self._states[self.loop.mask].get().all()[0]

    def step(self, steps: Sequence[Elements], wanted: set[int]) -> dict[int, Elements]:
        """Emit the body. Returns this step of the wanted sequences, by their places in the results."""
        own, before, scratch = self.loop, self.current(), self._machine.operations.scratch
        arguments = [*before, *steps, *self._captured]
        places = [n for n in range(len(own.body.results)) if n < own.carries or n in wanted]
        results = Evaluation(self._machine, own.body, arguments).run(
            [own.body.results[n] for n in places]
        )  # type: ignore[arg-type]
        self._mask = None if own.mask is None else arguments[own.mask].all()[0]  # type: ignore[attr-defined]
        # A next carry must not change while the others are set, so it may be no view of one.
        blocks = [state.memory.block for state in self._states if state.memory]
        self._following = [
            scratch.copy(x) if isinstance(x, Memory) and x.block in blocks else x
            for x in results[: own.carries]
        ]
        found = dict(
            zip(places[own.carries :], map(self._masked, results[own.carries :]), strict=True)
        )
        return found | dict(enumerate(before, len(own.body.results)))

    def _masked(self, output: Elements) -> Elements:
        if (mask := self._mask) is None:
            return output
        scratch = self._machine.operations.scratch
        masked = Formula(output.shape, output.dtype, lambda x: select(mask, x, 0), [output], 2)
        return (
            Registers(output.shape, output.dtype, masked.all())
            if isinstance(output, Registers)
            else scratch.copy(masked)
        )

    def advance(self) -> None:
        """Set the carries for the next step."""
        mask = self._mask
        for state, following in zip(self._states, self._following, strict=True):
            state.update(
                lambda old, new: new if mask is None else select(mask, new, old), following
            )
        self._following = []
