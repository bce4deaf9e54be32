"""Tracing a function's statements.

Simple statements are executed by Python itself, and what they do to values emits code. An `if` or
`while` that depends on a run-time value becomes a branch or a loop, and so does a `for` over a
range. Any other is decided or unrolled on the spot.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from dynops.compiler.joins import LoopHead, Predecessor, Variables
from dynops.compiler.places import Misuse, SourceLine
from dynops.compiler.reach import HOOKS, names_in
from dynops.compiler.source import FRAME, assigned_in, hooked
from dynops.compiler.state import MAX_STATES, Snapshot, named
from dynops.compiler.values import LoopRange, branch, emit

if TYPE_CHECKING:
    from dynops.compiler.tracer import Tracer

ITEM = "<item>"  # a hidden variable: a result, or the position in a loop
SIMPLE = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass),
    *(ast.FunctionDef, ast.Import, ast.ImportFrom),
)


class Frame:
    """One call of a traced function, with its variables.

    The methods that trace statements return whether the code after them can be reached.
    """

    def __init__(self, tracer: Tracer, function: FunctionType) -> None:
        self.tracer, self.code, self.node = tracer, function.__code__, tracer.syntax_of(function)
        self.names = set[str]().union(*map(assigned_in, self.node.body))
        # One namespace, so that lambdas and comprehensions see the variables too.
        cells = zip(self.code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        self.scope = {**function.__globals__, **closure, HOOKS: tracer, FRAME: self}
        self.shared = tracer.cells.enter(function, self.node, self.scope)  # names; see `cells.py`
        self.mentioned = [*names_in(self.code), *closure]
        self.iterators: list[object] = []  # those that unrolled loops are running through
        self.returns: list[Predecessor] = []
        self.jumps: dict[type, list[Predecessor]] = {}  # the innermost loop's breaks and continues

    def run(self, arguments: Variables) -> Any:
        """Trace the function's body, and return its result, merged over all its returns."""
        self.names |= {*arguments}
        self.restore(self.tracer.cells.values() | arguments)
        if self.block(self.node.body):
            self.returns.append(self.tracer.predecessor({ITEM: None}))
        if not self.returns:  # every path raises
            emit().position_at_end(emit().append_basic_block())
            self.returns.append(self.tracer.predecessor({ITEM: None}))
        self.tracer.cells.leave(joined := self.tracer.join(self.returns))
        if ITEM not in joined:
            raise Misuse(f"{self.node.name} must return the same kind of thing on every path.")
        return joined[ITEM]

    def variables(self) -> Variables:
        """The function's own variables, and those that any function shares through `nonlocal`."""
        own = sorted((self.names - self.shared) & {*self.scope})
        return {name: self.scope[name] for name in own} | self.tracer.cells.values()

    def reachable(self) -> Iterator[object]:
        """The objects that the function's variables and globals refer to."""
        own = (self.scope[name] for name in (*self.names, *self.mentioned) if name in self.scope)
        return named(self.mentioned, [*own, *self.iterators])

    def here(self) -> Predecessor:
        """The state of the current path, with all the variables."""
        return self.tracer.predecessor(self.variables())

    def restore(self, variables: Variables) -> None:
        """Replace all the variables."""
        for name in self.names:
            self.scope.pop(name, None)
        self.tracer.cells.restore(variables)
        self.scope.update(variables)

    def sides(self, condition: object, place: SourceLine) -> Iterator[bool]:
        """Emit a branch. Yield True and then False, each at the start of its own side."""
        before = self.here()
        for block, is_true in zip(branch(condition), (True, False), strict=True):
            emit().position_at_end(block)
            self.restore(before.variables)
            self.tracer.watcher.rewind_to(before.objects)
            self.tracer.mark("true" if is_true else "false", place)
            yield is_true

    def meet(self, predecessors: Sequence[Predecessor]) -> bool:
        """Go on from where some paths meet, if there are any."""
        if predecessors:
            self.restore(self.tracer.join(predecessors))
        return bool(predecessors)

    def place_of(self, node: ast.expr | ast.stmt) -> SourceLine:
        return SourceLine(self.code.co_filename, node.lineno)

    def execute(self, node: ast.expr | ast.stmt) -> Any:
        """Let Python run a simple statement, or evaluate an expression."""
        self.tracer.place = self.place_of(node)
        try:
            return eval(hooked(node, self.code, self.tracer.watches_objects), self.scope)
        except NameError as error:
            if error.name not in self.names:
                raise
            raise Misuse(
                f"{error.name} has no one value here. It must be set on every path to this line, "
                "before any loop too, and always to the same kind of thing."
            ) from None

    def block(self, statements: Iterable[ast.stmt]) -> bool:
        """Trace statements in order, and stop after one that no path gets past."""
        return all(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> bool:
        self.tracer.place = place = self.place_of(node)
        self.tracer.mark("line", place)
        match node:
            case ast.If():
                return self.if_statement(self.execute(node.test), node)
            case ast.For(orelse=[]):
                return self.for_loop(node, self.execute(node.iter))
            case ast.While(orelse=[]):
                return self.loop(node, {}, lambda _: self.execute(node.test), lambda _: {})
            case ast.Break() | ast.Continue():
                self.jumps[type(node)].append(self.here())
                return False
            case ast.Return():
                result = node.value and self.execute(node.value)
                self.returns.append(self.tracer.predecessor({ITEM: result}))
                return False
            case ast.Nonlocal():
                self.tracer.cells.check_shared(node.names)
            case ast.Assert():
                holds = self.execute(node.test)
                self.stop_unless(holds, "AssertionError", node.msg and self.execute(node.msg))
            case ast.Raise(exc=ast.expr() as raised):
                error = self.execute(raised)
                self.stop_unless(False, type(error).__name__, error)
                emit().unreachable()
                return False
            case _ if isinstance(node, SIMPLE):
                if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                    self.tracer.using(self.scope.get(node.target.id))
                self.execute(node)
            case _:
                is_loop = isinstance(node, ast.For | ast.While)
                word = "a loop's else" if is_loop else "this statement"
                raise Misuse(f"{word} is not part of the tile language.")
        return True

    def stop_unless(self, holds: object, kind: str, detail: object) -> None:
        """Stop the kernel unless a condition holds, with the text of a Python exception."""
        self.tracer.require(holds, f"{kind}: {'' if detail is None else detail}")

    def if_statement(self, condition: object, node: ast.If) -> bool:
        if not isinstance(condition, self.tracer.scalar):
            return self.block(node.body if condition else node.orelse)
        predecessors = []
        for is_true in self.sides(condition, self.place_of(node)):
            if self.block(node.body if is_true else node.orelse):
                predecessors.append(self.here())
        return self.meet(predecessors)

    def set_target(self, node: ast.For, item: object) -> None:
        """Assign an item to a `for` loop's target, which may unpack it."""
        self.scope[ITEM] = item
        self.execute(_target_assignment(node))

    def iteration(self, body: Iterable[ast.stmt], breaks: list[Predecessor]) -> bool:
        """Trace one pass through a loop's body. Returns whether another can follow."""
        outer, self.jumps = self.jumps, {ast.Break: breaks, ast.Continue: []}
        if self.block(body):
            self.jumps[ast.Continue].append(self.here())
        predecessors, self.jumps = self.jumps[ast.Continue], outer
        return self.meet(predecessors)

    def unrolled(self, node: ast.For, iterator: Iterator[object]) -> bool:
        """Trace a `for` loop's body once for each item."""
        exits: list[Predecessor] = []
        self.iterators.append(iterator)
        for item in iterator:
            self.set_target(node, item)
            if not self.iteration(node.body, exits):
                break
            self.tracer.using(iterator)
        else:
            exits.append(self.here())
        self.iterators.pop()
        return self.meet(exits)

    def for_loop(self, node: ast.For, items: Any) -> bool:
        """Trace a `for`: as a run-time loop if it is over a long range, and otherwise unrolled."""
        if isinstance(items, range) and len(items) > self.tracer.most_unrolled:
            items = LoopRange(items.start, items.stop, items.step)
        if not isinstance(items, LoopRange):
            return self.unrolled(node, iter(items))

        def begin(hidden: dict[str, Any]) -> Variables:
            self.set_target(node, items.item(hidden[ITEM]))
            return {ITEM: hidden[ITEM] + items.step}

        return self.loop(
            node, {ITEM: items.start}, lambda hidden: items.continues(hidden[ITEM]), begin
        )

    def loop(
        self,
        node: ast.For | ast.While,
        hidden: Variables,
        continues: Callable[[dict[str, Any]], object],
        begin: Callable[[Variables], Variables],
    ) -> bool:
        """Trace a loop that runs at run time.

        `hidden` holds the loop's own state, such as its position. `continues` tests that state.
        `begin` starts an iteration, and returns the state for the next one.
        """
        tracer, watcher, exits = self.tracer, self.tracer.watcher, list[Predecessor]()
        # Each head so far, with the objects' state there and the ids of those that were unsettled.
        heads: list[tuple[LoopHead, Snapshot, set[int]]] = []
        changed = {*assigned_in(node), *hidden, *tracer.cells.values()}
        watched = [each.item for each in tracer.objects()]
        tracer.mark("loop", self.place_of(node))
        # While iterations change Python objects, each is traced anew, until a state repeats.
        while True:
            unsettled = {id(item) for item in watched} & watcher.unsettled.keys()
            for head, objects, unsettled_then in heads:
                if unsettled == unsettled_then and not watcher.changed_since(objects):
                    head.go_back(self.variables() | hidden)
                    return self.meet(exits)
            if len(heads) == MAX_STATES:
                raise watcher.refusal(watcher.changed_since(heads[-1][1]), tracer.place)
            tracer.loops += 1
            types = tracer.carried[tracer.loops]
            head = LoopHead(self.variables() | hidden, changed, types, tracer.wrap)
            heads.append((head, watcher.snapshot(watched), unsettled))
            hidden = {name: head.variables.pop(name) for name in hidden}
            self.restore(head.variables)
            condition = continues(hidden)
            if isinstance(condition, tracer.scalar) or not condition:
                here, (inside, outside) = self.here(), branch(condition)
                exits.append(here._replace(block=outside))
                emit().position_at_end(inside)
            tracer.mark("turn", self.place_of(node))
            hidden = begin(hidden)
            if not self.iteration(node.body, exits):
                return self.meet(exits)


@functools.lru_cache(1024)
def _target_assignment(loop: ast.For) -> ast.stmt:
    """The statement that assigns the hidden item to a loop's target."""
    return ast.copy_location(ast.Assign([loop.target], ast.Name(ITEM, ast.Load())), loop)
