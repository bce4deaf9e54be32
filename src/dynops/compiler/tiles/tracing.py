"""The tracer for the tile language, whose numbers act as Python's own do."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NoReturn

from dynops.compiler.places import Misuse
from dynops.compiler.reach import is_authors
from dynops.compiler.tiles import arithmetic
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import (
    Complex,
    Number,
    Tile,
    Vector,
    compares_floats,
    complex_of,
    dtype_or_sample,
    greater,
    lesser,
    parts_of,
)
from dynops.compiler.tiles.selections import integer
from dynops.compiler.tiles.text import guarded
from dynops.compiler.tracer import Tracer
from dynops.compiler.values import Composite, LoopRange, Value


class TileTracer(Tracer):
    """Traces a user's kernel. Its checks happen at run time, and its Python objects are watched."""

    scalar, most_unrolled, watches_objects = Number, 8, True

    def wrap(self, value: Value | complex) -> Number | Vector | Complex:
        if isinstance(value, complex):
            return Complex(parts_of(value))
        return Vector(value) if value.lanes else Number(value)

    def require(self, holds: object, message: str) -> None:
        machine().require(holds, message.replace("{", "{{").replace("}", "}}"))

    def call(self, function: Any, /, *arguments: Any, **keywords: object) -> object:
        """Trace a call. An author's helper is traced in line, and needs no decorator."""
        if inspect.ismethod(function):
            function, arguments = function.__func__, (function.__self__, *arguments)
        is_def = isinstance(function, FunctionType) and function.__code__.co_name[0] != "<"
        if is_def and is_authors(function.__module__) and not inspect.isgeneratorfunction(function):
            return self.trace(function, *arguments, **keywords)
        if (function is map or function is filter) and callable(arguments[0]):
            arguments = functools.partial(self.call, arguments[0]), *arguments[1:]
        is_extreme = function is min or function is max
        if is_extreme and len(arguments) == 1 and isinstance(arguments[0], Iterator):
            arguments = ([*arguments[0]],)  # to see whether it gives run-time numbers
        if callable(key := keywords.get("key")):
            keywords["key"] = functools.partial(self.call, key)
        return guarded(_stand_in(function, arguments, keywords)(*arguments, **keywords))

    def text(self, item: object) -> object:
        return guarded(item)

    def same(self, a: object, b: object) -> object:
        """Trace `a is b`, and refuse it where the simulator's answer could differ."""
        if a is b or not (_is_run_time(a) or _is_run_time(b)):
            return a is b
        if type(_sample(a)) is not type(_sample(b)):
            return False
        if {_type_of(a), _type_of(b)} != {bool}:
            raise Misuse("`is` cannot compare values that are known only at run time. Use ==.")
        return a == b


def _sample(item: object) -> object:
    """A Python number of the same kind as a run-time one. Anything else is itself."""
    return dtype_or_sample(item) if isinstance(item, Number) else item


def _is_run_time(item: object) -> bool:
    if isinstance(item, tuple):
        return any(map(_is_run_time, item))
    return isinstance(item, Number | Vector | Composite)


def _type_of(item: object) -> type:
    """The class that an item has in the simulator."""
    # There, floats and their comparisons are of subclasses.
    if isinstance(item, Number) and (type(_sample(item)) is float or compares_floats(item)):
        raise Misuse(
            "a float, or a comparison of floats, cannot be tested with `is` or type. Use it as it "
            "is, or use isinstance."
        )
    return type(_sample(item))


def _refused(function: Callable[..., object]) -> Callable[..., NoReturn]:
    """A stand-in for a built-in function that must not see a run-time number."""

    def refuse(*_: object) -> NoReturn:
        raise Misuse(f"{function.__name__} cannot look at a number that is known only at run time.")

    return refuse


def _range(*bounds: int) -> LoopRange:
    steps = LoopRange.of(*(integer(bound, "range") for bound in bounds))
    machine().require(steps.step != 0, "range: the step must not be zero.")
    return steps


def _of_several(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Extend a function of two numbers to several, or to one sequence, as `min` takes them."""
    return lambda *items: functools.reduce(pick, items if len(items) > 1 else items[0])


def _whole(rounding: Callable[[Number], Number]) -> Callable[[Number], Number]:
    """Make a rounding function return an integer, as Python's do.

    An integer must not pass through a float, which would lose its last digits.
    """
    return lambda x: arithmetic.cast(rounding(x) if x.value.dtype.kind == "f" else x, "int64")


def _of_a_float(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
    """Make a function convert its argument to float64 first, as those in `math` do."""
    return lambda x: function(arithmetic.cast(x, "float64"))


_FOR_RUN_TIME: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: LoopRange.enumerated,
    min: _of_several(lesser),
    max: _of_several(greater),
    bool: lambda x: x != 0,
    int: lambda x: arithmetic.cast(x, "int64"),
    float: lambda x: arithmetic.cast(x, "float64"),
    complex: lambda real, imag=0.0: complex_of(real, imag),
    round: _whole(arithmetic.round),
    type: _type_of,
    **{each: _refused(each) for each in (id, hash, dir, hasattr, operator.is_, operator.is_not)},
    isinstance: lambda x, kinds: isinstance(dtype_or_sample(x), kinds),
    math.floor: _whole(arithmetic.floor),
    math.ceil: _whole(lambda x: -arithmetic.floor(-x)),
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
    **{
        getattr(math, name): _of_a_float(getattr(arithmetic, name))
        for name in ("sqrt", "exp", "log", "tanh", "erf", "sin", "cos")
    },
}


def _stand_in(function: Any, arguments: tuple[Any, ...], keywords: dict[str, object]) -> Any:
    """What to call in place of one of Python's functions, given these arguments."""
    if function is print or function is breakpoint:  # these act only in the simulator
        return lambda *_, **__: None
    if function is len and isinstance(arguments[0], Tile):
        raise Misuse("a tile has no len. Use its shape.")
    deciding = arguments[:1] if function is enumerate else arguments
    if (function is min or function is max) and isinstance(arguments[0], tuple | list):
        deciding = tuple(arguments[0])
    ours = next((ours for own, ours in _FOR_RUN_TIME.items() if own is function), None)
    if ours is None or not any(isinstance(item, Number | LoopRange) for item in deciding):
        return function
    try:
        inspect.signature(ours).bind(*arguments, **keywords)
    except TypeError:
        raise Misuse(
            f"{function.__name__} takes no optional argument beside a number that is known only at "
            "run time. Write that part out, with arithmetic or an if."
        ) from None
    return ours
