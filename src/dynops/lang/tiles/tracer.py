"""Compiling an author's function by running it once, with placeholders for run-time numbers.

Simple statements are executed by Python itself, and what they do to tiles emits code. An `if`,
`while` or `for` that depends on a run-time number becomes a branch or a loop; any other is
decided or unrolled on the spot.
"""

from __future__ import annotations

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from dynops.lang.fingerprint import names_in
from dynops.lang.tiles import hooks
from dynops.lang.tiles.flow import branch
from dynops.lang.tiles.joins import Arrival, Lessons, LoopHead, Variables, join
from dynops.lang.tiles.machine import machine
from dynops.lang.tiles.operands import Number, where
from dynops.lang.tiles.places import Misuse, Place, is_authors
from dynops.lang.tiles.source import HOOKS, assigned_in, assigned_out_of_sight, definition
from dynops.lang.tiles.spans import Steps
from dynops.lang.tiles.state import Snapshot, Watcher, named
from dynops.lang.values import emit

MAX_UNROLLED = 8  # turns of a constant range
MAX_STATES = 16  # that Python objects may pass through in a run-time loop
ITEM = "<item>"
SIMPLE = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass),
    *(ast.FunctionDef, ast.Import, ast.ImportFrom),
)
Later = Callable[[], Any]


class Tracer:
    def __init__(self, kernel: Callable[..., None]) -> None:
        self.kernel = kernel
        self.place: Place | None = None  # of the statement being traced
        self.lessons: dict[int, Lessons] = defaultdict(dict)  # by loop, in the order met
        self.restart()

    def __getattr__(self, name: str) -> Any:
        """The other hooks need no state."""
        return getattr(hooks, name)

    def restart(self) -> None:
        self.loops = 0
        self.frames: list[_Frame] = []
        self.watcher = Watcher(self.kernel)

    def using(self, item: Any) -> Any:
        return self.watcher.use(item, self.place)

    def objects(self) -> Snapshot:
        return self.watcher.snapshot(item for frame in self.frames for item in frame.reachable())

    def arrival(self, variables: Variables) -> Arrival:
        return Arrival(emit().block, variables, self.objects())

    def join(self, arrivals: Sequence[Arrival]) -> Variables:
        for arrival in arrivals:
            self.watcher.go_on_from(arrival.objects)
        return join(arrivals)

    def choose(self, condition: Any, if_true: Later, if_false: Later) -> Any:
        """Only the chosen side runs: the other might be out of bounds."""
        if not isinstance(condition, Number):
            return if_true() if condition else if_false()
        before, arrivals = self.objects(), []
        for block, side in zip(branch(condition), (if_true, if_false), strict=True):
            emit().position_at_end(block)
            self.watcher.go_on_from(before)
            arrivals.append(self.arrival({ITEM: side()}))
        if not (joined := self.join(arrivals)):
            raise Misuse("the two sides of a run-time choice must be the same kind of thing.")
        return joined[ITEM]

    def all_of(self, first: Later, *rest: Later) -> Any:
        result = first()
        return self.choose(result, lambda: self.all_of(*rest), lambda: result) if rest else result

    def any_of(self, first: Later, *rest: Later) -> Any:
        result = first()
        return self.choose(result, lambda: result, lambda: self.any_of(*rest)) if rest else result

    def chain(self, left: Any, *links: tuple[Callable[[Any, Any], Any], Later]) -> Any:
        """`a < b < c`, with `b` computed once."""
        (compare, later), *rest = links
        result = compare(left, right := later())
        return (
            self.choose(result, lambda: self.chain(right, *rest), lambda: result)
            if rest
            else result
        )

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if inspect.ismethod(function):
            function, arguments = function.__func__, (function.__self__, *arguments)
        if _is_traced(function):
            return self.trace(function, *arguments, **keywords)
        return hooks.stand_in(function, arguments)(*arguments, **keywords)

    def trace(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        self.frames.append(_Frame(self, function))
        place, result = self.place, self.frames[-1].run(bound.arguments)
        self.frames.pop()
        self.place = place
        return result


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
        self.mentioned = [*names_in(function.__code__), *closure]
        self.iterators: list[object] = []  # of the loops that are being unrolled
        self.returns: list[Arrival] = []
        self.jumps: dict[type, list[Arrival]] = {}  # of the innermost loop

    def run(self, arguments: Variables) -> Any:
        self.names |= {*arguments}
        self.restore(arguments)
        if self.block(self.node.body):
            self.returns.append(self.tracer.arrival({ITEM: None}))
        if not self.returns:
            emit().position_at_end(emit().append_basic_block())
            return None
        joined = self.tracer.join(self.returns)
        if ITEM not in joined:
            raise Misuse(f"{self.node.name} must return the same kind of thing on every path.")
        return joined[ITEM]

    def variables(self) -> Variables:
        return {name: self.scope[name] for name in sorted(self.names & {*self.scope})}

    def reachable(self) -> Iterator[object]:
        own = (self.scope[name] for name in (*self.names, *self.mentioned) if name in self.scope)
        return named(self.mentioned, [*own, *self.iterators])

    def here(self) -> Arrival:
        return self.tracer.arrival(self.variables())

    def restore(self, variables: Variables) -> None:
        for name in self.names:
            self.scope.pop(name, None)
        self.scope.update(variables)

    def resume(self, arrival: Arrival) -> None:
        emit().position_at_end(arrival.block)
        self.restore(arrival.variables)
        self.tracer.watcher.go_on_from(arrival.objects)

    def meet(self, arrivals: Sequence[Arrival]) -> bool:
        if arrivals:
            self.restore(self.tracer.join(arrivals))
        return bool(arrivals)

    def execute(self, tree: ast.Expression | ast.Module) -> Any:
        mode = "eval" if isinstance(tree, ast.Expression) else "exec"
        for name in assigned_out_of_sight(tree):
            self.scope.pop(name, None)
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
                self.returns.append(self.tracer.arrival({ITEM: result}))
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
                    self.tracer.using(self.scope.get(node.target.id))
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
        before, arrivals = self.here(), []
        for block, body in zip(branch(condition), (node.body, node.orelse), strict=True):
            self.resume(before._replace(block=block))
            if self.block(body):
                arrivals.append(self.here())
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

    def unrolled(self, node: ast.For, iterator: Iterator[object]) -> bool:
        exits: list[Arrival] = []
        self.iterators.append(iterator)
        for item in iterator:
            self.set_target(node, item)
            if not self.turn(node.body, exits):
                break
            self.tracer.using(iterator)
        else:
            exits.append(self.here())
        self.iterators.pop()
        return self.meet(exits)

    def for_loop(self, node: ast.For, items: Any) -> bool:
        if isinstance(items, range) and len(items) > MAX_UNROLLED:
            items = Steps(items.start, items.stop, items.step)
        if not isinstance(items, Steps):
            return self.unrolled(node, iter(items))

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
        tracer, watcher, exits = self.tracer, self.tracer.watcher, list[Arrival]()
        heads: list[tuple[LoopHead, Snapshot, set[int]]] = []
        changed, watched = assigned_in(node) | {*own}, [s.item for s in tracer.objects()]
        # While turns change Python objects, each is traced anew, until their state comes round.
        while True:
            unsettled = {id(item) for item in watched} & watcher.unsettled.keys()
            for head, objects, unsettled_then in heads:
                if unsettled == unsettled_then and not watcher.changed_since(objects):
                    head.go_back(self.variables() | own)
                    return self.meet(exits)
            if len(heads) == MAX_STATES:
                raise watcher.refusal(watcher.changed_since(heads[-1][1]), tracer.place)
            tracer.loops += 1
            head = LoopHead(self.variables() | own, changed, tracer.lessons[tracer.loops])
            heads.append((head, watcher.snapshot(watched), unsettled))
            own = {name: head.variables.pop(name) for name in own}
            self.restore(head.variables)
            condition = goes_on(own)
            if isinstance(condition, Number) or not condition:
                here, (inside, outside) = self.here(), branch(condition)
                exits.append(here._replace(block=outside))
                emit().position_at_end(inside)
            own = begin(own)
            if not self.turn(node.body, exits):
                return self.meet(exits)
