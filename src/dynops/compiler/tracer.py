"""The front end: a function is compiled by running it once, with placeholders for run-time values.

This file has the state of a whole trace, and the expressions that Python cannot overload, such as
`and` and `in`. `frames.py` traces the statements.
"""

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
from dynops.compiler.frames import ITEM, Frame
from dynops.compiler.joins import CarriedTypes, Predecessor, Retrace, Variables, join
from dynops.compiler.places import Misuse, SourceLine, describe, located
from dynops.compiler.source import definition
from dynops.compiler.state import Changing, Snapshot, Watcher
from dynops.compiler.traced import Traced
from dynops.compiler.values import INT64, WORD_TYPE, LoopRange, Value, emit, emitting_to, lift
from dynops.core.errors import CompileError
from dynops.core.target import Target

Thunk = Callable[[], object]
# A statement; a side of a run-time branch; the point before a run-time loop, and each of its turns.
Event = Literal["line", "true", "false", "loop", "turn"]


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
            self.loops, self.frames, self.watcher = 0, list[Frame](), Watcher(self.kernel)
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
        self.frames.append(Frame(self, function))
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
        assert self.place
        for is_true in frame.sides(condition, self.place):
            item = if_true() if is_true else if_false()
            predecessors.append(self.predecessor(frame.variables() | {ITEM: item}))
        if ITEM not in (joined := self.join(predecessors)):
            raise Misuse("the two sides of a run-time choice must be the same kind of thing.")
        item = joined.pop(ITEM)
        frame.restore(joined)
        return item

    def assign(self, frame: Frame, name: str, item: object) -> object:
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
