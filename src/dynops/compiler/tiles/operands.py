"""What a kernel computes with: numbers, vectors, and expressions over whole tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NoReturn, TypeAlias

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f
from dynops.compiler.tiles.functions import Function, widened
from dynops.compiler.tiles.machine import machine
from dynops.compiler.values import CONSTANTS, INT64, Composite, Value, Wrapper, weak
from dynops.core.dtypes import DType
from dynops.core.forking import cached_property

MAX_MULTIPLIED_POWER = 8

Sides = tuple[Any, ...]  # a shape, with None for an axis that stretches to any length
Method = Callable[[Any, Any], Any]


def _binary(function: Function) -> tuple[Method, Method]:
    return lambda a, b: apply(function, a, b), lambda b, a: apply(function, a, b)


class Arithmetic:
    """Python's operators, with NumPy's rules for dtypes."""

    __array_priority__ = 1000  # so that a NumPy scalar on the left leaves the work to us

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise Misuse("NumPy cannot compute in a kernel. Use tl.exp, tl.sum and the like.")

    __add__, __radd__ = _binary(f.ADD)
    __sub__, __rsub__ = _binary(f.SUBTRACT)
    __mul__, __rmul__ = _binary(f.MULTIPLY)
    __truediv__, __rtruediv__ = _binary(f.DIVIDE)
    __and__, __rand__ = _binary(f.AND)
    __or__, __ror__ = _binary(f.OR)
    __xor__, __rxor__ = _binary(f.XOR)
    __lshift__, __rlshift__ = _binary(f.SHIFT_LEFT)
    __rshift__, __rrshift__ = _binary(f.SHIFT_RIGHT)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (_binary(c)[0] for c in f.COMPARISONS)
    __rpow__ = _binary(f.POWER)[1]
    __floordiv__, __rfloordiv__ = _binary(f.FLOOR_DIVIDE)
    __mod__, __rmod__ = _binary(f.MODULO)

    def __divmod__(self, other: Elements) -> tuple[Any, Any]:
        return apply(f.FLOOR_DIVIDE, self, other), apply(f.MODULO, self, other)

    def __rdivmod__(self, other: Elements) -> tuple[Any, Any]:
        return apply(f.FLOOR_DIVIDE, other, self), apply(f.MODULO, other, self)

    def __pow__(self, power: Elements) -> Any:
        if type(power) is int and 1 <= power <= MAX_MULTIPLIED_POWER:
            return self if power == 1 else self ** (power - 1) * self
        return apply(f.POWER, self, power)

    def __neg__(self) -> Any:
        return apply(f.NEGATE, self)

    def __abs__(self) -> Any:
        return apply(f.ABSOLUTE, self)

    def __invert__(self) -> Any:
        return apply(f.INVERT, self)

    def __bool__(self) -> bool:
        raise Misuse("a tile or vector is many values, so it is not true or false. Use tl.where.")


@dataclass(frozen=True, eq=False)
class Number(Arithmetic, Wrapper):
    """A Python bool, int or float that the compiler does not know. The simulator has real ones."""

    value: Value

    def _refuse(self) -> NoReturn:
        raise Misuse(
            "this needs a constant, but the number is known only at run time. Such a number can go "
            "into arithmetic, tl's functions, indices of tiles, range, if and while."
        )

    __bool__ = __index__ = __float__ = _refuse

    def __invert__(self) -> Any:
        if self.value.dtype.kind == "b" and not compares_floats(self):
            raise Misuse("in Python, ~ makes -1 or -2 of a condition. Use `not`.")
        return super().__invert__()

    def __format__(self, _: str) -> str:
        return "..."

    __repr__ = __str__ = lambda self: "..."


def compares_floats(condition: Number) -> bool:
    """Whether it is a comparison of floats, or made from one. The simulator has a `Truth` there."""
    pending = [condition.value.ir]
    for value in pending:
        if getattr(value, "opname", "") == "fcmp":
            return True
        sources = [
            *getattr(value, "operands", ()),
            *(v for v, _ in getattr(value, "incomings", ())),
        ]
        pending += [v for v in sources if v.type == value.type and all(v is not p for p in pending)]
    return False


class Truth(int):
    """The simulator's comparison of floats. It counts as a bool does, and `~` negates it."""

    def __repr__(self) -> str:
        return repr(bool(self))

    def __invert__(self) -> Truth:
        return Truth(not self)

    def _logical(operation: Callable[[int, int], int]) -> Method:  # type: ignore[misc]
        def method(self: Truth, other: object) -> object:
            if isinstance(other, Truth | bool):
                return Truth(operation(self, other))
            return operation(self, other)  # type: ignore[arg-type]

        return method

    __and__ = __rand__ = _logical(int.__and__)
    __or__ = __ror__ = _logical(int.__or__)
    __xor__ = __rxor__ = _logical(int.__xor__)


@dataclass(frozen=True, eq=False)
class Vector(Arithmetic, Wrapper):
    """A few numbers that live in registers."""

    value: Any  # a Value, or in the simulator an array

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype


class Tile(Arithmetic, Composite):
    """An array in a kernel: a view of memory, or an expression."""

    dtype: DType
    sides: Sides

    @cached_property
    def shape(self) -> tuple[Any, ...]:
        return tuple(1 if side is None else side for side in self.sides)

    @property
    def ndim(self) -> int:
        return len(self.sides)


@dataclass(frozen=True, eq=False)
class Expression(Tile):
    """A recipe. It is computed in one pass, with no temporary, where it is assigned or reduced."""

    function: Function
    arguments: tuple[Any, ...]
    dtype: DType
    sides: Sides

    def __getitem__(self, _: object) -> NoReturn:
        raise Misuse("an expression cannot be indexed. Index the buffers in it instead.")


# An integer is annotated `int` even where it may be a `Number`, as a kernel's author sees it.
Elements: TypeAlias = float | Number | Vector | Tile


def is_number(item: object) -> bool:
    return isinstance(item, (Number, *CONSTANTS))


def dtype_or_sample(item: object) -> Any:
    """What `numpy.result_type` needs. A number takes the precision of the tile beside it."""
    if isinstance(item, Tile | Vector):
        return widened(item.dtype)
    if not is_number(item):
        raise Misuse(f"a {type(item).__name__} is not a number, a tile or a vector.")
    return False if isinstance(item, Truth) else weak(item)


def argument_dtypes(function: Function, arguments: Sequence[object]) -> list[DType]:
    return function.argument_dtypes(*map(dtype_or_sample, arguments))


def show(shape: Sequence[int]) -> str:
    """A shape in a message for `Machine.require`."""
    return f"({', '.join(['{}'] * len(shape))}{',' * (len(shape) == 1)})"


def joint_sides(first: Tile, second: Tile) -> Sides:
    """A length of 1 never stretches by itself: a kernel must mean the same for every shape."""
    pairs = [*zip_longest(first.sides[::-1], second.sides[::-1])][::-1]
    agree: Any = True
    for a, b in pairs:
        if a is not None and b is not None and a is not b:
            agree &= a == b
    message = f"tiles of shape {show(first.shape)} and {show(second.shape)} do not match."
    machine().require(agree, message, *first.shape, *second.shape)
    return tuple(b if a is None else a for a, b in pairs)


def _check_numbers(function: Function, arguments: Sequence[Any], dtypes: Sequence[DType]) -> None:
    """Where Python or NumPy would raise, so does a kernel."""
    last, is_integer = arguments[-1], dtypes[-1].kind in "iu"
    if function in (f.FLOOR_DIVIDE, f.MODULO) and is_integer and all(map(is_number, arguments)):
        machine().require(last != 0, "division by zero.")
    if function is f.POWER and is_integer and is_number(last):
        machine().require(last >= 0, "an integer has no power of {}. Make it a float.", last)
    for item, dtype in zip(arguments, dtypes, strict=True):
        if dtype.kind in "iu" and dtype != INT64 and is_number(item):
            limits = np.iinfo(dtype)
            fits = (item >= limits.min) & (item <= min(limits.max, np.iinfo(np.int64).max))
            machine().require(fits, f"{{}} does not fit {dtype}. Use tl.cast on the tile.", item)


def apply(function: Function, *arguments: Any) -> Any:
    _check_numbers(function, arguments, dtypes := argument_dtypes(function, arguments))
    dtype = dtypes[-1] if function.result is None else function.result
    tiles = [argument for argument in arguments if isinstance(argument, Tile)]
    if not tiles:
        return machine().compute(function, arguments)
    if any(isinstance(argument, Vector) for argument in arguments):
        raise Misuse("a tile and a vector cannot be combined. Read the tile with simd.load.")
    result = Expression(function, arguments, dtype, tiles[0].sides)
    for tile in tiles[1:]:
        result = Expression(function, arguments, dtype, joint_sides(result, tile))
    return result


def where(condition: object, if_true: Elements, if_false: Elements) -> Any:
    """Choose element by element. Both sides are computed."""
    if isinstance(condition, CONSTANTS) and is_number(if_true) and is_number(if_false):
        return if_true if condition else if_false
    return apply(f.WHERE, condition, if_true, if_false)


def lesser(a: Elements, b: Elements) -> Any:
    """Python's `min`, for numbers."""
    return where(b < a, b, a)


def greater(a: Elements, b: Elements) -> Any:
    return where(b > a, b, a)
