"""The front end: a function is compiled by running it once, with placeholders for run-time values.

Simple statements are executed by Python itself, and what they do to values emits code. An `if` or
`while` that depends on a run-time value becomes a branch or a loop, and so does a `for` over a
range. Any other is decided or unrolled on the spot.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, Literal, NoReturn

from llvmlite import ir

from dynops.compiler import backend, simd
from dynops.compiler.cells import Cells
from dynops.compiler.joins import CarriedTypes, LoopHead, Predecessor, Retrace, Variables, join
from dynops.compiler.places import Misuse, SourceLine, describe, located
from dynops.compiler.reach import HOOKS, names_in
from dynops.compiler.source import FRAME, assigned_in, definition, hooked
from dynops.compiler.state import Changing, Snapshot, Watcher, named
from dynops.compiler.traced import Traced
from dynops.compiler.values import (
    INT64,
    WORD_TYPE,
    LoopRange,
    Value,
    branch,
    emit,
    emitting_to,
    lift,
)
from dynops.core.errors import CompileError
from dynops.core.target import Target

MAX_STATES = 16  # how many states Python objects may pass through in a run-time loop
ITEM = "<item>"  # a hidden variable: a result, or the position in a loop
SIMPLE = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass),
    *(ast.FunctionDef, ast.Import, ast.ImportFrom),
)
Thunk = Callable[[], object]
# A statement; a side of a run-time branch; the point before a run-time loop, and each of its turns.
Event = Literal["line", "true", "false", "loop", "turn"]
SIDES: tuple[Event, Event] = "true", "false"


class Tracer:
    """Traces a built-in kernel into LLVM IR. `TileTracer` extends it for users' kernels.

    The methods from `using` on are the hooks that `source.py` inserts into the kernel's statements.
    """

    scalar: type = Value  # the class of a run-time number
    most_unrolled = 1  # a constant range with more iterations than this stays a loop
    watches_objects = False  # whether to look out for Python objects that change; see `state.py`

    def __init__(self, kernel: Callable[..., object], target: Target) -> None:
        self.kernel, self.target, self.watcher = kernel, target, Watcher(kernel)
        self.place: SourceLine | None = None  # the line that is being traced
        # What each loop's variables need; see `joins.py`. Loops are numbered in the order met.
        self.carried: dict[int, CarriedTypes] = defaultdict(dict)

    def module(
        self, parameters: list[ir.Type], body: Callable[[list[ir.Value]], object], has_result: bool
    ) -> str:
        """Trace `body` as an entry point, and return the IR. A result is a 64-bit integer.

        It starts again each time that a loop turns out to need other types for its variables.
        """
        while True:
            self.loops, self.frames, self.watcher = 0, list[_Frame](), Watcher(self.kernel)
            self.cells = Cells()
            entry = backend.new_entry(parameters, WORD_TYPE if has_result else ir.VoidType())
            with self.blaming(), contextlib.suppress(Retrace), emitting_to(entry, self.target):
                result = body([*entry.args])
                emit().ret(lift(result, INT64).ir) if has_result else emit().ret_void()
                return str(entry.module)

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        """Turn any exception into a `CompileError` that shows the kernel's line."""
        try:
            yield
        except Exception as error:
            message = f"the kernel {self.kernel.__name__} does not compile: {describe(error)}"
            place = error.place if isinstance(error, Changing) else self.place
            raise CompileError(located(message, place)) from error

    def trace(self, function: Any, /, *arguments: object, **keywords: object) -> object:
        """Trace a call of a function in line, and return its result."""
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        self.frames.append(_Frame(self, function))
        place, result = self.place, self.frames[-1].run(bound.arguments)
        self.frames.pop()
        self.place = place
        return result

    def syntax_of(self, function: FunctionType) -> ast.FunctionDef:
        """The syntax tree that is traced for a function."""
        return definition(function)

    def mark(self, event: Event, place: SourceLine) -> None:
        """Let a tracer that measures a kernel emit its own code here."""

    def wrap(self, value: Value | complex) -> object:
        """Give a value the class that it has in the kernel's language."""
        return value

    def require(self, holds: object, message: str) -> None:
        """Check an `assert`, or carry out a `raise`."""
        if isinstance(holds, Value) or not holds:
            raise Misuse(f"{message} (a built-in kernel can only check constants)")

    def objects(self) -> Snapshot:
        """A snapshot of the Python objects that the running functions can reach."""
        frames = self.frames if self.watches_objects else ()
        return self.watcher.snapshot(item for frame in frames for item in frame.reachable())

    def predecessor(self, variables: Variables) -> Predecessor:
        """The state of the current path, to be merged with others later."""
        return Predecessor(emit().block, self.cells.values() | variables, self.objects())

    def join(self, predecessors: Sequence[Predecessor]) -> Variables:
        """Merge paths, go on from where they meet, and return the merged variables."""
        for predecessor in predecessors:
            self.watcher.rewind_to(predecessor.objects)
        self.cells.restore(joined := join(predecessors, self.wrap))
        return joined

    def using(self, item: object) -> object:
        """Trace the reading of a name or an attribute, whose value is `item`."""
        return self.watcher.use(item, self.place)

    def call(self, function: Any, /, *arguments: Any, **keywords: object) -> object:
        """Trace a call. `range`, `min` and `max` are replaced, to take run-time values."""
        if isinstance(function, Traced):
            return self.trace(function.function, *arguments, **keywords)
        if function is range and any(isinstance(bound, Value) for bound in arguments):
            return LoopRange.of(*arguments)
        if function is min or function is max:
            return functools.reduce(simd.minimum if function is min else simd.maximum, arguments)
        return function(*arguments, **keywords)

    def choose(self, condition: object, if_true: Thunk, if_false: Thunk) -> object:
        """Trace `a if condition else b`. Only the chosen side runs: the other may be unsafe."""
        if not isinstance(condition, self.scalar):
            return if_true() if condition else if_false()
        frame, predecessors = self.frames[-1], []
        before, place = frame.here(), self.place
        assert place
        for block, side, event in zip(branch(condition), (if_true, if_false), SIDES, strict=True):
            frame.resume(before._replace(block=block))
            self.mark(event, place)
            item = side()
            predecessors.append(self.predecessor(frame.variables() | {ITEM: item}))
        if ITEM not in (joined := self.join(predecessors)):
            raise Misuse("the two sides of a run-time choice must be the same kind of thing.")
        item = joined.pop(ITEM)
        frame.restore(joined)
        return item

    def assign(self, frame: _Frame, name: str, item: object) -> object:
        """Trace `name := item`, in the function that the frame runs."""
        if frame is not self.frames[-1]:
            self.refuse_assignment()
        frame.scope[name] = item
        return item

    def refuse_assignment(self) -> NoReturn:
        raise Misuse("this := cannot be traced in a lambda or a generator. Use a def, and call it.")

    def class_of(self, item: object) -> object:
        """Trace `item.__class__`."""
        return self.call(type, item)

    def text(self, item: object) -> object:
        """Inspect the result of an f-string or of the operator %."""
        return item

    def all_of(self, first: Thunk, *rest: Thunk) -> object:
        """Trace `a and b`, with any number of operands."""
        result = first()
        return self.choose(result, lambda: self.all_of(*rest), lambda: result) if rest else result

    def any_of(self, first: Thunk, *rest: Thunk) -> object:
        """Trace `a or b`, with any number of operands."""
        result = first()
        return self.choose(result, lambda: result, lambda: self.any_of(*rest)) if rest else result

    def chain(
        self, left: object, *links: tuple[Callable[[object, object], object], Thunk]
    ) -> object:
        """Trace `a < b < c`, with `b` computed once."""
        (compare, get_right), *rest = links
        holds = compare(left, right := get_right())
        if not rest:
            return holds
        return self.choose(holds, lambda: self.chain(right, *rest), lambda: holds)

    def negate(self, condition: object) -> object:
        """Trace `not condition`."""
        return condition == 0 if isinstance(condition, self.scalar) else not condition

    def equal(self, a: object, b: object) -> object:
        """Trace `a == b`. Tuples may hold run-time values."""
        if not (isinstance(a, tuple) and isinstance(b, tuple)):
            return a == b
        return len(a) == len(b) and functools.reduce(operator.and_, map(self.equal, a, b), True)

    def differ(self, a: object, b: object) -> object:
        """Trace `a != b`."""
        return self.negate(self.equal(a, b)) if isinstance(a, tuple) else a != b

    def among(self, item: object, items: Iterable[object]) -> object:
        """Trace `item in items`."""
        if not isinstance(items, tuple | list | set):
            return item in items
        return functools.reduce(operator.or_, (self.equal(item, each) for each in items), False)

    def same(self, a: object, b: object) -> object:
        """Trace `a is b`."""
        return a is b


class _Frame:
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

    def resume(self, predecessor: Predecessor) -> None:
        """Go back to a saved point, to trace another path from there."""
        emit().position_at_end(predecessor.block)
        self.restore(predecessor.variables)
        self.tracer.watcher.rewind_to(predecessor.objects)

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
        self.tracer.require(holds, f"{kind}: {'' if detail is None else detail}")

    def if_statement(self, condition: object, node: ast.If) -> bool:
        if not isinstance(condition, self.tracer.scalar):
            return self.block(node.body if condition else node.orelse)
        before, predecessors = self.here(), []
        for block, body, event in zip(
            branch(condition), (node.body, node.orelse), SIDES, strict=True
        ):
            self.resume(before._replace(block=block))
            self.tracer.mark(event, self.place_of(node))
            if self.block(body):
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
        changed, watched = {*assigned_in(node), *hidden}, [each.item for each in tracer.objects()]
        changed |= {*tracer.cells.values()}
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
    return ast.copy_location(ast.Assign([loop.target], ast.Name(ITEM, ast.Load())), loop)
