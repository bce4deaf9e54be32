"""Planning for a new length without running the planner: record it once, and replay the recording.

A function of some integers is run with a `Symbol` for each one that has been seen to vary. Their
arithmetic is written down as straight-line Python. Wherever the function looks at a value, by a
comparison or by `int()`, a guard is written down too. A replay that fails a guard goes on to
another recording, so the recordings of a function form a tree.

Symbols cannot be hashed, so none gets into a cache. Whatever else they do not support raises, and
the function is then simply called. The same happens if a recording's result differs from a plain
run's. The two are compared for the numbers that it was made with, and for the first others that it
takes.
"""

from __future__ import annotations

import functools
import logging
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from typing import Any, Generic, ParamSpec, TypeVar, cast

from dynops.core.likeness import are_alike

log = logging.getLogger("dynops.plan")

P = ParamSpec("P")
R = TypeVar("R")
Numbers = Sequence[int]
Compute = Callable[[Any, Any], object]

VISITS_BEFORE_RECORDING = 2  # a recording costs as much as several calls
MAX_BRANCHES = 256
NEVER = -math.inf  # a count of visits that never leads to a recording

_TAPE: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def is_recording() -> bool:
    """Whether a planner is being recorded, so that its lengths may be symbols."""
    return _TAPE.get() is not None


class _Exit(tuple[Hashable, ...]):
    """Which guard of which recording failed, and with what value."""


class _Tape:
    """A recording in progress: lines of Python, and the constants that they name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, object] = {"Exit": _Exit, "record": object()}
        self._symbols: dict[str, Symbol] = {}  # by expression, so that each is computed once
        self._guarded: set[str] = set()

    def symbol(self, expression: str, value: object) -> Symbol:
        """Record a computation, and return the symbol for its result."""
        if expression not in self._symbols:
            self._symbols[expression] = Symbol(self, f"v{len(self.lines)}", value)
            self.lines.append(f"v{len(self.lines)} = {expression}")
        return self._symbols[expression]

    def guard(self, expression: str, value: R) -> R:
        """Record that a replay must exit unless an expression has this value, and return it."""
        if expression not in self._guarded:
            self._guarded.add(expression)
            leave = f"return Exit((record, {len(self.lines)}, {expression}))"
            if type(value) is bool:
                differs = f"not ({expression})" if value else expression
            else:
                differs = f"{expression} != {self.source(value)}"
            self.lines.append(f"if {differs}: {leave}")
        return value

    def source(self, item: object) -> str:
        """A Python expression that rebuilds an item, with variables in place of its symbols."""
        if isinstance(item, Symbol):
            return item.name
        if type(item) is int:
            return f"({item})"
        if not _holds_symbols(item):
            self.constants[f"c{id(item)}"] = item
            return f"c{id(item)}"
        parts = "".join(f"{self.source(part)}, " for part in _parts(item))
        if type(item) in (tuple, list):
            return f"({parts})" if type(item) is tuple else f"[{parts}]"
        if isinstance(item, tuple | functools.partial):
            return f"{self.source(type(item))}({parts})"
        return f"{self.source(functools.partial(_filled, type(item), [*vars(item)]))}({parts})"


def _filled(kind: type[R], names: Sequence[str], *values: object) -> R:
    """Make a dataclass instance from its attributes, without running its `__init__`."""
    vars(item := object.__new__(kind)).update(zip(names, values))  # noqa: B905
    return item


def _parts(item: object) -> Sequence[object]:
    """The members of a container that may hold symbols."""
    if isinstance(item, tuple | list):
        return item
    if isinstance(item, functools.partial) and not item.keywords:
        return item.func, *item.args
    # What is compared by identity is made once and shared. A walk of a graph would never end.
    is_value = is_dataclass(type(item)) and type(item).__eq__ is not object.__eq__
    return [*vars(item).values()] if is_value else ()


def _holds_symbols(item: object) -> bool:
    return isinstance(item, Symbol) or any(map(_holds_symbols, _parts(item)))


def _binary(sign: str, compute: Compute, is_reflected: bool = False) -> Any:
    """A `Symbol`'s method for an operator. A comparison records a guard, and gives a plain bool."""

    def method(self: Symbol, other: object) -> object:
        if not isinstance(other, Symbol | int | float):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        expression = f"{self.tape.source(left)} {sign} {self.tape.source(right)}"
        value = compute(_value_of(left), _value_of(right))
        return (self.tape.guard if type(value) is bool else self.tape.symbol)(expression, value)

    return method


def _unary(function: Callable[[Any], object]) -> Callable[[Symbol], Symbol]:
    return lambda x: x.tape.symbol(f"{x.tape.source(function)}({x.name})", function(x.value))


def _arithmetic(sign: str, compute: Compute) -> tuple[Any, Any]:
    return _binary(sign, compute), _binary(sign, compute, is_reflected=True)


def _value_of(item: object) -> object:
    return item.value if isinstance(item, Symbol) else item


def opaque(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that a replay calls, in place of repeating what it did."""

    @functools.wraps(function)
    def recorded(*arguments: P.args, **keywords: P.kwargs) -> R:
        if not ((tape := _TAPE.get()) and _holds_symbols(arguments)):
            return function(*arguments, **keywords)
        call = f"{tape.source(functools.partial(function, **keywords) if keywords else function)}"
        call += f"({', '.join(map(tape.source, arguments))})"
        value = eval(call, tape.constants, {s.name: s.value for s in tape._symbols.values()})
        result = tape.symbol(call, value)
        if type(value) is not tuple:
            return cast(R, result)
        return cast(R, tuple(tape.symbol(f"{result.name}[{n}]", v) for n, v in enumerate(value)))

    return recorded


class Symbol:
    """A number in a recording, or the result of an opaque function."""

    def __init__(self, tape: _Tape, name: str, value: Any) -> None:
        self._tape, self.name, self.value = tape, name, value

    @property
    def tape(self) -> _Tape:
        if self._tape is not _TAPE.get():
            raise TypeError("a symbol has outlived its record")
        return self._tape

    __add__, __radd__ = _arithmetic("+", operator.add)
    __sub__, __rsub__ = _arithmetic("-", operator.sub)
    __mul__, __rmul__ = _arithmetic("*", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __pow__, __rpow__ = _arithmetic("**", operator.pow)
    __or__, __ror__ = _arithmetic("|", operator.or_)
    __lt__, __le__ = _binary("<", operator.lt), _binary("<=", operator.le)
    __gt__, __ge__ = _binary(">", operator.gt), _binary(">=", operator.ge)
    __eq__, __ne__ = _binary("==", operator.eq), _binary("!=", operator.ne)
    __hash__ = None  # type: ignore[assignment]
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)
    __abs__, bit_length = _unary(abs), _unary(int.bit_length)

    def __neg__(self) -> Symbol:
        return self.tape.symbol(f"-{self.name}", -self.value)

    def __divmod__(self, other: int) -> tuple[Symbol, Symbol]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.tape.guard(self.name, self.value))

    def __format__(self, style: str) -> str:
        """Format the present value, with no guard: a replay may therefore repeat older text."""
        return format(self.value, style)

    def __repr__(self) -> str:
        return repr(self.value)


class Replayer(Generic[R]):
    """Wraps a function of integers, and replays a recording of it where one applies."""

    def __init__(self, function: Callable[[Numbers], R]) -> None:
        self._function, self._first, self._varying = function, list[int](), set[int]()
        # For each exit: the recording to try next, or else how many calls have ended there.
        self._branches: dict[_Exit, Callable[[Numbers], R | _Exit] | float] = {}
        self._unconfirmed: dict[_Exit, list[int]] = {}  # tried only with their own numbers

    def __call__(self, numbers: Numbers) -> R:
        place = _Exit()
        while callable(branch := self._branches.get(place, 0)):
            if not isinstance(found := branch(numbers), _Exit):
                return self._checked(place, numbers, found) if place in self._unconfirmed else found
            place = found
        self._first = self._first or [*numbers]
        self._varying |= {n for n, number in enumerate(numbers) if number != self._first[n]}
        if branch >= VISITS_BEFORE_RECORDING:
            try:
                record = self._record(numbers)
            except Exception:
                result = self._function(numbers)  # this raises again if the call is at fault
                self._branches[place] = NEVER
                return result
            self._unconfirmed[place], self._branches[place] = [*numbers], record
            return self._checked(place, numbers, record(numbers))
        if branch or len(self._branches) < MAX_BRANCHES:
            self._branches[place] = branch + 1
        return self._function(numbers)

    def _checked(self, place: _Exit, numbers: Numbers, replayed: object) -> R:
        """Run the function itself, and drop the recording unless it has given the same result."""
        branch, self._branches[place] = self._branches[place], NEVER  # in case the run raises
        if are_alike(result := self._function(numbers), replayed):
            self._branches[place] = branch
            if self._unconfirmed.get(place) != [*numbers]:
                self._unconfirmed.pop(place, None)
        else:
            log.warning("a replay for %s differed from its planner, and is dropped", [*numbers])
        return result

    def _record(self, numbers: Numbers) -> Callable[[Numbers], R | _Exit]:
        """Run the function on symbols, and compile what it did into a Python function."""
        tape, varying = _Tape(), {*self._varying}
        fixed = [f"numbers[{n}] != {value}" for n, value in enumerate(numbers) if n not in varying]
        tape.lines.append(f"if {' or '.join(fixed) or False}: return Exit((record,))")
        token = _TAPE.set(tape)
        try:
            symbols = [
                tape.symbol(f"numbers[{n}]", value) if n in varying else value
                for n, value in enumerate(numbers)
            ]
            result = tape.source(self._function(cast(Numbers, symbols)))
        finally:
            _TAPE.reset(token)
        exec("\n ".join(["def replay(numbers):", *tape.lines, f"return {result}"]), tape.constants)
        return cast(Callable[[Numbers], R | _Exit], tape.constants["replay"])
