"""What a kernel computes with: numbers, vectors, and expressions over whole tiles.

A tile's `sides` are its shape, with None for an axis that stretches: one that was added by indexing
with None, and broadcasts to any length.
"""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self, TypeAlias, cast

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f
from dynops.compiler.tiles.complexes import Parts, rule_for
from dynops.compiler.tiles.functions import Function, widened
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.selections import (
    Selection,
    Sides,
    as_tuple,
    indexed,
    joint_sides,
    shape_of,
    transposed,
)
from dynops.compiler.tiles.text import UNKNOWN, RunTimeText
from dynops.compiler.values import CONSTANTS, INT64, Composite, Value, Wrapper, weak
from dynops.core.dtypes import DType, complex_dtype, name_of
from dynops.core.forking import cached_property

MAX_MULTIPLIED_POWER = 8  # up to this, a constant power is computed by multiplying

Method = Callable[[Any, Any], Any]


def _binary(function: Function) -> tuple[Method, Method]:
    """An operator's method and its reflection."""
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

    @property
    def real(self) -> Elements:
        return parts_of(self).real

    @property
    def imag(self) -> Elements:
        imag = parts_of(self).imag
        return apply(f.WHERE, True, 0, self) if imag is None else imag  # zeros of the same shape

    def conjugate(self) -> Self | Elements:
        real, imag = parts_of(self)
        return self if imag is None else complex_of(real, -imag)

    conj = conjugate


@dataclass(frozen=True, eq=False)
class Number(Arithmetic, Wrapper):
    """A bool, int or float that is known only at run time. The simulator uses Python's own."""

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
        return RunTimeText(UNKNOWN)

    __repr__ = __str__ = lambda self: RunTimeText(UNKNOWN)


def compares_floats(condition: Number) -> bool:
    """Whether a condition is a comparison of floats, or is made from one.

    The simulator has a `Truth` for such a condition.
    """
    pending = [condition.value.ir]
    for value in pending:  # the list grows as the loop runs
        if getattr(value, "opname", "") == "fcmp":
            return True
        incoming = (source for source, _ in getattr(value, "incomings", ()))
        sources = [*getattr(value, "operands", ()), *incoming]
        pending += [v for v in sources if v.type == value.type and all(v is not p for p in pending)]
    return False


def _keeping_truth(operation: Callable[[int, int], int]) -> Method:
    """A bitwise operator for `Truth`, which gives a `Truth` again if both sides are conditions."""

    def method(self: Truth, other: int) -> int:
        result = operation(self, other)
        return Truth(result) if isinstance(other, Truth | bool) else result

    return method


class Truth(int):
    """The simulator's comparison of floats. It counts as a bool does, and `~` negates it."""

    def __repr__(self) -> str:
        return repr(bool(self))

    def __invert__(self) -> Truth:
        return Truth(not self)

    __and__ = __rand__ = _keeping_truth(int.__and__)
    __or__ = __ror__ = _keeping_truth(int.__or__)
    __xor__ = __rxor__ = _keeping_truth(int.__xor__)


@dataclass(frozen=True, eq=False)
class Vector(Arithmetic, Wrapper):
    """A few numbers that live in registers."""

    value: Any  # a Value, or in the simulator an array

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype


@dataclass(frozen=True, eq=False)
class Complex(Arithmetic, Composite):
    """A complex number, on either machine."""

    parts: Parts

    def __bool__(self) -> bool:
        raise Misuse("a complex number is not true or false. Compare it with 0.")


class Tile(Arithmetic, Composite):
    """An array in a kernel: a view of memory, or an expression."""

    dtype: DType
    sides: Sides
    name: str

    @cached_property
    def shape(self) -> tuple[Any, ...]:
        return shape_of(self.sides)

    @property
    def ndim(self) -> int:
        return len(self.sides)

    @property
    def size(self) -> int:
        return cast(int, math.prod(self.shape))

    @property
    def T(self) -> Self:
        return self.transpose(*reversed(range(self.ndim)))

    def transpose(self, *axes: int) -> Self:
        return self.selected(transposed(self.name, self.sides, axes), {})

    def part(self, key: object) -> Self:
        """Index with integers and slices. Even one element comes back as a tile."""
        return self.selected(indexed(self.name, self.sides, key), {})

    def __iter__(self) -> NoReturn:
        raise Misuse(f"to loop over {self.name}, use range and its shape.")

    def __getitem__(self, key: object) -> Any:
        if any(isinstance(item, Tile) for item in as_tuple(key)):
            return self.gathered(key)
        part = self.part(key)
        if part.ndim or any(item is ... for item in as_tuple(key)):
            return part
        if self.dtype.kind == "c":
            return complex_of(*map(machine().read, part.parts))
        if name_of(self.dtype) == "uint64":
            message = "a number has 63 bits and a sign, so this element does not fit one."
            machine().require(machine().read(part) >> 63 == 0, message)
        return machine().read(part)

    @abstractmethod
    def selected(self, selection: Selection, done: dict[int, Tile]) -> Self:
        """The tile that a selection picks from this one.

        `done` has the results for the tiles met so far, so that a subexpression which is used twice
        is still computed once.
        """

    @abstractmethod
    def gathered(self, key: object) -> Tile:
        """Index with a key that has tiles of indices in it."""

    @property
    @abstractmethod
    def parts(self) -> Parts:
        """The real and imaginary parts of a complex tile."""


@dataclass(frozen=True, eq=False)
class Expression(Tile):
    """A function of tiles that has not been computed yet.

    It is computed in one pass, with no temporary, where it is assigned or reduced.
    """

    function: Function
    arguments: tuple[Any, ...]
    dtype: DType
    sides: Sides
    # When it was made, by the simulator's clock.
    born: int = field(default_factory=lambda: machine().clock, compare=False)

    name = "the expression"

    def selected(self, selection: Selection, done: dict[int, Tile]) -> Expression:
        for item in self.arguments:
            if isinstance(item, Tile) and id(item) not in done:
                done[id(item)] = item.selected(selection.for_operand(item.sides), done)
        arguments = tuple(done.get(id(item), item) for item in self.arguments)
        return Expression(self.function, arguments, self.dtype, selection.sides, self.born)

    def gathered(self, key: object) -> NoReturn:
        raise Misuse(
            "a tile of indices needs memory to look in. Assign the expression to a buffer."
        )

    @property
    def parts(self) -> Parts:
        return Parts(*self.arguments)

    def __setitem__(self, key: object, source: object) -> NoReturn:
        raise Misuse("an expression is no memory, so it cannot be assigned to. Use a buffer.")


# An integer is annotated `int` even where it may be a `Number`, as a kernel's author sees it.
Real: TypeAlias = float | Number | Vector | Tile
Elements: TypeAlias = Real | complex | Complex


def _is_number(item: object) -> bool:
    return isinstance(item, (Number, *CONSTANTS))


def parts_of(item: object) -> Parts:
    """The real and imaginary parts of anything. A real item's imaginary part is None."""
    if isinstance(item, Complex) or (isinstance(item, Tile) and item.dtype.kind == "c"):
        return item.parts
    if isinstance(item, complex | np.complexfloating):
        return Parts(float(item.real), float(item.imag))
    return Parts(cast(float, item))


def complex_of(real: Elements, imag: Elements) -> Elements:
    """A complex number or tile, from its two parts."""
    if any(parts_of(part).imag is not None for part in (real, imag)):
        raise Misuse("complex: both parts must be real.")
    a, b = (x if _is_float(x) else apply(f.MULTIPLY, x, 1.0) for x in (real, imag))
    if _form_of(a) != _form_of(b):  # each takes on the other's axes and dtype
        a, b = apply(f.WHERE, True, a, b), apply(f.WHERE, True, b, a)
    if isinstance(a, Tile) and isinstance(b, Tile):
        sides = joint_sides(a.sides, b.sides)
        return Expression(f.COMPLEX, (a, b), complex_dtype(widened(a.dtype)), sides)
    return Complex(Parts(cast(float, a), cast(float, b)))


def _is_float(item: object) -> bool:
    return np.result_type(dtype_or_sample(item)).kind == "f"


def _form_of(item: object) -> object:
    """What two tiles must share to be a complex tile's parts: the dtype, and which axes stretch."""
    return isinstance(item, Tile) and (item.dtype, *(side is None for side in item.sides))


def dtype_or_sample(item: object) -> Any:
    """What stands for an item in `numpy.result_type`: a dtype, or for a number a Python zero.

    A number therefore takes the precision of the tile beside it.
    """
    if isinstance(item, Tile | Vector):
        return widened(item.dtype)
    if not _is_number(item):
        raise Misuse(f"a {type(item).__name__} is not a number, a tile or a vector.")
    return False if isinstance(item, Truth) else weak(item)


def argument_dtypes(function: Function, arguments: Sequence[object]) -> list[DType]:
    """The dtype that a function converts each of its arguments to."""
    return function.argument_dtypes(*map(dtype_or_sample, arguments))


def _check_numbers(function: Function, arguments: Sequence[Any], dtypes: Sequence[DType]) -> None:
    """Stop the kernel where Python or NumPy would raise, as on a division by zero."""
    last, is_integer = arguments[-1], dtypes[-1].kind in "iu"
    if function in (f.FLOOR_DIVIDE, f.MODULO) and is_integer and all(map(_is_number, arguments)):
        machine().require(last != 0, "division by zero.")
    if function is f.POWER and is_integer and _is_number(last):
        machine().require(last >= 0, "an integer has no power of {}. Make it a float.", last)
    for item, dtype in zip(arguments, dtypes, strict=True):
        if dtype.kind in "iu" and dtype != INT64 and _is_number(item):
            limits = np.iinfo(dtype)
            fits = (item >= limits.min) & (item <= min(limits.max, np.iinfo(np.int64).max))
            machine().require(fits, f"{{}} does not fit {dtype}. Use tl.cast on the tile.", item)


def apply(function: Function, *arguments: Any) -> Any:
    """Apply a function: at once to numbers and vectors, and as an `Expression` to tiles."""
    if any(part.imag is not None for part in map(parts_of, arguments)):
        real, imag = rule_for(function)(apply, *map(parts_of, arguments))
        return real if imag is None else complex_of(real, imag)
    _check_numbers(function, arguments, dtypes := argument_dtypes(function, arguments))
    dtype = dtypes[-1] if function.result is None else function.result
    tiles = [argument for argument in arguments if isinstance(argument, Tile)]
    if not tiles:
        return machine().compute(function, arguments)
    if any(isinstance(argument, Vector) for argument in arguments):
        raise Misuse("a tile and a vector cannot be combined. Read the tile with simd.load.")
    sides = functools.reduce(joint_sides, (tile.sides for tile in tiles))
    return Expression(function, arguments, dtype, sides)


def where(condition: object, if_true: Elements, if_false: Elements) -> Any:
    """Choose element by element. Both sides are computed."""
    if isinstance(condition, CONSTANTS) and _is_number(if_true) and _is_number(if_false):
        return if_true if condition else if_false
    return apply(f.WHERE, condition, if_true, if_false)


def lesser(a: Real, b: Real) -> Any:
    """The lesser of two numbers, as Python's `min` picks it."""
    return where(b < a, b, a)


def greater(a: Real, b: Real) -> Any:
    """The greater of two numbers, as Python's `max` picks it."""
    return where(b > a, b, a)
