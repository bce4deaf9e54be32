"""Python's own operators and functions, extended to numbers that are known only at run time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from dynops.lang.tiles import arithmetic
from dynops.lang.tiles.machine import machine
from dynops.lang.tiles.operands import (
    Number,
    Tile,
    compares_floats,
    dtype_or_sample,
    greater,
    lesser,
)
from dynops.lang.tiles.places import Misuse
from dynops.lang.tiles.spans import Steps
from dynops.lang.tiles.views import integer


def negate(condition: Any) -> Any:
    return condition == 0 if isinstance(condition, Number) else not condition


def equal(a: Any, b: Any) -> Any:
    if not (isinstance(a, tuple) and isinstance(b, tuple)):
        return a == b
    return len(a) == len(b) and functools.reduce(operator.and_, map(equal, a, b), True)


def differ(a: Any, b: Any) -> Any:
    return negate(equal(a, b)) if isinstance(a, tuple) else a != b


def among(item: Any, items: Any) -> Any:
    if not isinstance(items, tuple | list | set):
        return item in items
    return functools.reduce(operator.or_, (equal(item, each) for each in items), False)


def same(a: Any, b: Any) -> Any:
    if {type(a), type(b)} == {Number, bool}:
        if compares_floats(a if isinstance(a, Number) else b):
            raise Misuse("a comparison of floats cannot be tested with `is`. Use it as it is.")
        is_bool = type(dtype_or_sample(a)) is type(dtype_or_sample(b))
        return is_bool and a == b
    return a is b


def _range(*bounds: Any) -> Steps:
    bounds = tuple(integer(bound, "range") for bound in bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    machine().require(step != 0, "range: the step must not be zero.")
    return Steps(start, stop, step)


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


def stand_in(function: Any, arguments: tuple[Any, ...]) -> Any:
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
