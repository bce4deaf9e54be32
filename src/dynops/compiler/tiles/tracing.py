"""The tracer for the tile language, whose numbers act as Python's own do."""

import functools
import inspect
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

from dynops.compiler.fingerprint import is_authors
from dynops.compiler.places import Misuse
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
from dynops.compiler.tracer import Tracer
from dynops.compiler.values import Steps, Value


class TileTracer(Tracer):
    scalar, most_unrolled, is_watched = Number, 8, True

    def wrap(self, value: Value | complex) -> Number | Vector | Complex:
        if isinstance(value, complex):
            return Complex(parts_of(value))
        return Vector(value) if value.lanes else Number(value)

    def require(self, holds: object, message: str) -> None:
        machine().require(holds, message.replace("{", "{{").replace("}", "}}"))

    def call(self, function: Any, /, *arguments: Any, **keywords: object) -> object:
        """An author's helper needs no decorator."""
        if inspect.ismethod(function):
            function, arguments = function.__func__, (function.__self__, *arguments)
        is_def = isinstance(function, FunctionType) and function.__code__.co_name[0] != "<"
        if is_def and is_authors(function.__module__) and not inspect.isgeneratorfunction(function):
            return self.trace(function, *arguments, **keywords)
        return _stand_in(function, arguments)(*arguments, **keywords)

    def same(self, a: object, b: object) -> object:
        if {type(a), type(b)} != {Number, bool}:
            return a is b
        if any(compares_floats(side) for side in (a, b) if isinstance(side, Number)):
            raise Misuse("a comparison of floats cannot be tested with `is`. Use it as it is.")
        return type(dtype_or_sample(a)) is type(dtype_or_sample(b)) and a == b


def _range(*bounds: int) -> Steps:
    steps = Steps.of(*(integer(bound, "range") for bound in bounds))
    machine().require(steps.step != 0, "range: the step must not be zero.")
    return steps


def _of_several(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *items: functools.reduce(pick, items if len(items) > 1 else items[0])


def _whole(rounding: Callable[[Number], Number]) -> Callable[[Number], Number]:
    """An integer must not pass through a float, which would lose its last digits."""
    return lambda x: arithmetic.cast(rounding(x) if x.value.dtype.kind == "f" else x, "int64")


def _of_a_float(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
    return lambda x: function(arithmetic.cast(x, "float64"))


_FOR_RUN_TIME: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: lambda steps, start=0: steps.enumerated(start),
    min: _of_several(lesser),
    max: _of_several(greater),
    bool: lambda x: x != 0,
    int: lambda x: arithmetic.cast(x, "int64"),
    float: lambda x: arithmetic.cast(x, "float64"),
    complex: lambda real, imag=0.0: complex_of(real, imag),
    round: _whole(arithmetic.round),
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


def _stand_in(function: Any, arguments: tuple[Any, ...]) -> Any:
    """What to call in place of one of Python's functions, given these arguments."""
    if function is print or function is breakpoint:  # they are for the simulator
        return lambda *_, **__: None
    if (function is min or function is max) and isinstance(arguments[0], tuple | list):
        arguments = tuple(arguments[0])
    if function is len and isinstance(arguments[0], Tile):
        raise Misuse("a tile has no len. Use its shape.")
    if any(isinstance(argument, Number | Steps) for argument in arguments):
        return next((ours for own, ours in _FOR_RUN_TIME.items() if own is function), function)
    return function
