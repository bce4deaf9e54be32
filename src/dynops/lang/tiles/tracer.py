"""Compiling an author's function by running it once, with placeholders for run-time numbers.

Simple statements are executed by Python itself, and what they do to tiles emits code. An `if`,
`while` or `for` that depends on a run-time number becomes a branch or a loop; any other is
decided or unrolled on the spot.
"""

from __future__ import annotations

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from dynops.lang.tiles import hooks
from dynops.lang.tiles.flow import branch
from dynops.lang.tiles.joins import Arrival, Lessons, LoopHead, Variables, join
from dynops.lang.tiles.machine import machine
from dynops.lang.tiles.operands import Number, where
from dynops.lang.tiles.places import Misuse, Place, is_authors
from dynops.lang.tiles.source import HOOKS, assigned_in, definition
from dynops.lang.tiles.spans import Steps
from dynops.lang.values import emit

MAX_UNROLLED = 8  # turns of a constant range
ITEM = "<item>"
SIMPLE = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass),
    *(ast.FunctionDef, ast.Import, ast.ImportFrom),
)
CONTAINERS = (list, dict, set)
CHANGING_METHODS = {"append", "extend", "insert", "pop", "remove", "clear", "update", "add", "sort"}


class Tracer:
    def __init__(self) -> None:
        self.place: Place | None = None  # of the statement being traced
        self.lessons: dict[int, Lessons] = defaultdict(dict)  # by loop, in the order met
        self.restart()

    def __getattr__(self, name: str) -> Any:
        """The other hooks need no state."""
        return getattr(hooks, name)

    def restart(self) -> None:
        self.loops = 0
        self.depth = 0  # of run-time branches and loops

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if getattr(function, "__name__", "") in CHANGING_METHODS:
            self.changing(getattr(function, "__self__", None))
        if inspect.ismethod(function):
            function, arguments = function.__func__, (function.__self__, *arguments)
        if _is_traced(function):
            return self.trace(function, *arguments, **keywords)
        return hooks.stand_in(function, arguments)(*arguments, **keywords)

    def trace(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        place, result = self.place, _Frame(self, function).run(bound.arguments)
        self.place = place
        return result

    def changing(self, owner: Any) -> Any:
        """A Python object would change once, however often the compiled code runs."""
        if self.depth and (isinstance(owner, CONTAINERS) or is_authors(type(owner).__module__)):
            raise Misuse(
                f"a {type(owner).__name__} cannot change inside a run-time loop or branch. "
                "Use a variable, a tuple or a local buffer."
            )
        return owner


def _is_traced(function: Any) -> bool:
    if not isinstance(function, FunctionType) or inspect.isgeneratorfunction(function):
        return False
    return is_authors(function.__module__) and not function.__code__.co_name.startswith("<")


class _Frame:
    """One call. Methods that trace statements return whether the code after them can be reached."""

    def __init__(self, tracer: Tracer, function: FunctionType) -> None:
        self.tracer, self.file = tracer, function.__code__.co_filename
        self.node = definition(function.__code__, self.file)
        self.names = assigned_in(ast.Module(self.node.body, []))
        # One namespace, so that lambdas and comprehensions see the variables too.
        closure = inspect.getclosurevars(function).nonlocals
        self.scope = {**function.__globals__, **closure, HOOKS: tracer}
        self.returns: list[Arrival] = []
        self.jumps: dict[type, list[Arrival]] = {}  # of the innermost loop

    def run(self, arguments: Variables) -> Any:
        self.names |= {*arguments}
        self.restore(arguments)
        if self.block(self.node.body):
            self.returns.append(Arrival(emit().block, {ITEM: None}))
        if not self.returns:
            emit().position_at_end(emit().append_basic_block())
            return None
        joined = join(self.returns)
        if ITEM not in joined:
            raise Misuse(f"{self.node.name} must return the same kind of thing on every path.")
        return joined[ITEM]

    def here(self) -> Arrival:
        return Arrival(emit().block, {n: self.scope[n] for n in sorted(self.names & {*self.scope})})

    def restore(self, variables: Variables) -> None:
        for name in self.names:
            self.scope.pop(name, None)
        self.scope.update(variables)

    def resume(self, block: Any, variables: Variables) -> None:
        emit().position_at_end(block)
        self.restore(variables)

    def meet(self, arrivals: Sequence[Arrival]) -> bool:
        if arrivals:
            self.restore(join(arrivals))
        return bool(arrivals)

    def execute(self, tree: ast.Expression | ast.Module) -> Any:
        mode = "eval" if isinstance(tree, ast.Expression) else "exec"
        try:
            return eval(compile(tree, self.file, mode), self.scope)
        except NameError as error:
            if error.name not in self.names:
                raise
            raise Misuse(
                f"{error.name} has no one value here. It must be set on every path to this line, "
                "before any loop too, and always to the same kind of thing."
            ) from None

    def evaluate(self, node: ast.expr) -> Any:
        self.tracer.place = Place(self.file, node.lineno)
        return self.execute(ast.Expression(node))

    def block(self, statements: Iterable[ast.stmt]) -> bool:
        return all(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> bool:
        self.tracer.place = Place(self.file, node.lineno)
        match node:
            case ast.If():
                return self.decide(self.evaluate(node.test), node)
            case ast.For(orelse=[]):
                return self.for_loop(node, self.evaluate(node.iter))
            case ast.While(orelse=[]):
                return self.loop(node, {}, lambda _: self.evaluate(node.test), lambda _: {})
            case ast.Break() | ast.Continue():
                self.jumps[type(node)].append(self.here())
                return False
            case ast.Return():
                result = node.value and self.evaluate(node.value)
                self.returns.append(Arrival(emit().block, {ITEM: result}))
                return False
            case ast.Assert():
                holds = self.evaluate(node.test)
                self.stop_unless(holds, "AssertionError", node.msg and self.evaluate(node.msg))
            case ast.Raise(exc=ast.expr() as raised):
                error = self.evaluate(raised)
                self.stop_unless(False, type(error).__name__, error)
                emit().unreachable()
                return False
            case _ if isinstance(node, SIMPLE):
                if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                    self.tracer.changing(self.scope.get(node.target.id))
                self.execute(ast.Module([node], []))
            case _:
                word = (
                    "a loop's else" if isinstance(node, ast.For | ast.While) else "this statement"
                )
                raise Misuse(f"{word} is not part of the tile language.")
        return True

    def stop_unless(self, holds: Any, kind: str, detail: Any) -> None:
        text = f"{kind}: {'' if detail is None else detail}"
        machine().require(holds, text.replace("{", "{{").replace("}", "}}"))

    def decide(self, condition: Any, node: ast.If) -> bool:
        if not isinstance(condition, Number):
            return self.block(node.body if condition else node.orelse)
        before, arrivals = self.here().variables, []
        self.tracer.depth += 1
        for block, body in zip(branch(condition), (node.body, node.orelse), strict=True):
            self.resume(block, before)
            if self.block(body):
                arrivals.append(self.here())
        self.tracer.depth -= 1
        return self.meet(arrivals)

    def set_target(self, node: ast.For, item: Any) -> None:
        self.tracer.place, self.scope[ITEM] = Place(self.file, node.lineno), item
        assignment = ast.copy_location(ast.Assign([node.target], ast.Name(ITEM, ast.Load())), node)
        self.execute(ast.fix_missing_locations(ast.Module([assignment], [])))

    def turn(self, body: Iterable[ast.stmt], breaks: list[Arrival]) -> bool:
        """One pass through a loop's body. Returns whether another can follow."""
        outer, self.jumps = self.jumps, {ast.Break: breaks, ast.Continue: []}
        if self.block(body):
            self.jumps[ast.Continue].append(self.here())
        arrivals, self.jumps = self.jumps[ast.Continue], outer
        return self.meet(arrivals)

    def for_loop(self, node: ast.For, items: Any) -> bool:
        if isinstance(items, range) and len(items) > MAX_UNROLLED:
            items = Steps(items.start, items.stop, items.step)
        if not isinstance(items, Steps):
            breaks: list[Arrival] = []
            for item in items:
                self.set_target(node, item)
                if not self.turn(node.body, breaks):
                    return self.meet(breaks)
            return self.meet([*breaks, self.here()])

        def goes_on(own: Variables) -> Any:
            return where(items.step > 0, own[ITEM] < items.stop, own[ITEM] > items.stop)

        def begin(own: Variables) -> Variables:
            self.set_target(node, items.item(own[ITEM]))
            return {ITEM: own[ITEM] + items.step}

        return self.loop(node, {ITEM: items.start}, goes_on, begin)

    def loop(
        self,
        node: ast.For | ast.While,
        own: Variables,
        goes_on: Callable[[Variables], Any],
        begin: Callable[[Variables], Variables],
    ) -> bool:
        """`own` is the loop's hidden state. `begin` starts a turn, and gives the next one's."""
        tracer = self.tracer
        tracer.loops += 1
        changed = assigned_in(node) | {*own}
        head = LoopHead(self.here().variables | own, changed, tracer.lessons[tracer.loops])
        own = {name: head.variables.pop(name) for name in own}
        self.restore(head.variables)
        tracer.depth += 1
        condition, exits = goes_on(own), list[Arrival]()
        if isinstance(condition, Number) or not condition:
            variables, (inside, outside) = self.here().variables, branch(condition)
            exits.append(Arrival(outside, variables))
            emit().position_at_end(inside)
        following = begin(own)
        if self.turn(node.body, exits):
            head.go_back(self.here().variables | following)
        tracer.depth -= 1
        return self.meet(exits)
