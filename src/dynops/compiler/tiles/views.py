"""`View`: part of an operand or a local buffer. Every index is checked."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import (
    Elements,
    Number,
    Sides,
    Tile,
    Vector,
    dtype_or_sample,
    is_number,
    joint_sides,
)
from dynops.core.dtypes import DType, name_of


@dataclass(frozen=True)
class Memory:
    """Two are equal if the same code can reach either, so a kernel may swap buffers."""

    name: str = field(compare=False)
    dtype: DType
    role: Literal["input", "output", "local"]
    is_double: bool = field(default=False, compare=False, kw_only=True)


def _in_place(combine: Callable[[Any, Any], Any]) -> Callable[[View, Any], View]:
    def update(view: View, other: Elements) -> View:
        view.assign(combine(view, other))
        return view

    return update


@dataclass(frozen=True, eq=False, repr=False)
class View(Tile):
    memory: Memory
    start: Any  # an address, or in the simulator an offset
    sides: Sides
    strides: tuple[Any, ...]  # in bytes
    taken_as: tuple[View, object] | None = field(default=None, compare=False)

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ipow__, __ixor__ = _in_place(operator.pow), _in_place(operator.xor)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.memory.dtype

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> View:
        return self.transpose(*reversed(range(self.ndim)))

    def transpose(self, *axes: int) -> View:
        if sorted(axes) != [*range(self.ndim)]:
            raise Misuse(f"{axes} is not an order of the {self.ndim} axes of {self.memory.name}.")
        sides, strides = (tuple(each[axis] for axis in axes) for each in (self.sides, self.strides))
        return replace(self, sides=sides, strides=strides, taken_as=None)

    def __repr__(self) -> str:
        contents = getattr(self.memory, "show", None)  # the simulator's memory has numbers in it
        return f"{self.memory.name} {self.shape}" + (f"\n{contents(self)}" if contents else "")

    def __iter__(self) -> NoReturn:
        raise Misuse(f"to loop over {self.memory.name}, use range and its shape.")

    def __getitem__(self, key: object) -> Any:
        part = self.part(key)
        is_element = not part.ndim and not any(item is ... for item in _as_tuple(key))
        if is_element and name_of(self.dtype) == "uint64":
            message = "a number has 63 bits and a sign, so this element does not fit one."
            machine().require(machine().read(part) >> 63 == 0, message)
        return machine().read(part) if is_element else part

    def __setitem__(self, key: object, source: object) -> None:
        # `x[key] += y` has done its work by the time that Python stores it back.
        parent, own_key = getattr(source, "taken_as", None) or (None, None)
        if parent is not self or own_key is not key:
            self.part(key).assign(source)

    def assign(self, source: object) -> None:
        check_target(self, source)
        machine().assign((self, source))

    def part(self, key: object) -> View:
        start, sides, strides, axis = self.start, list[Any](), list[Any](), 0
        for item in self._spelled_out(_as_tuple(key)):
            if item is None:
                sides.append(None)
                strides.append(0)
                continue
            length, stride = self.shape[axis], self.strides[axis]
            where = f"is outside {self.memory.name}, whose axis {axis} has length {{}} here."
            if not isinstance(item, slice):
                index = integer(item, "an index")
                is_inside = (index >= 0) & (index < length)
                machine().require(is_inside, f"out of bounds: index {{}} {where}", index, length)
                start += index * stride
            elif item.start is item.stop is item.step is None:
                sides.append(self.sides[axis])
                strides.append(stride)
            else:
                first, stop, step = _bounds(item, length)
                machine().require(step > 0, "a slice's step must be positive, but is {}.", step)
                is_inside = (first >= 0) & (first <= stop) & (stop <= length)
                message = f"out of bounds: the slice {{}}:{{}}:{{}} {where}"
                machine().require(is_inside, message, first, stop, step, length)
                start += first * stride
                sides.append(stop - first if item.step is None else -((first - stop) // step))
                strides.append(stride * step)
            axis += 1
        return View(self.memory, start, tuple(sides), tuple(strides), (self, key))

    def _spelled_out(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        used = sum(item is not None and item is not ... for item in key)
        ellipses = [place for place, item in enumerate(key) if item is ...] or [len(key)]
        if used > self.ndim or len(ellipses) > 1:
            raise Misuse(f"too many indices: {self.memory.name} has {self.ndim} axes here.")
        place = ellipses[0]
        return (*key[:place], *[slice(None)] * (self.ndim - used), *key[place + 1 :])


def _as_tuple(key: object) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _bounds(span: slice, length: int) -> list[Any]:
    pairs = zip((span.start, span.stop, span.step), (0, length, 1), strict=True)
    return [default if given is None else integer(given, "a slice") for given, default in pairs]


def integer(item: Any, purpose: str) -> Any:
    kind = type(dtype_or_sample(item) if is_number(item) else item)
    if kind not in (int, bool):
        raise Misuse(f"{purpose} takes integers, but got a {kind.__name__}.")
    return item if isinstance(item, Number) else int(item)


def as_view(item: object, purpose: str) -> View:
    if not isinstance(item, View):
        got = "an expression" if isinstance(item, Tile) else f"a {type(item).__name__}"
        raise Misuse(f"{purpose} must be a buffer, an operand or a slice of one, but is {got}.")
    return item


def check_target(target: View, source: object = 0) -> None:
    name = target.memory.name
    if target.memory.role == "input":
        raise Misuse(f"{name} is an input, and cannot be written. Copy it to a local buffer.")
    if isinstance(source, Vector):
        raise Misuse("a vector is written with simd.store.")
    dtype_or_sample(source)
    if isinstance(source, Tile):
        if source.ndim > target.ndim:
            raise Misuse(f"the source has {source.ndim} axes, but {name} has {target.ndim} here.")
        joint_sides(replace(target, sides=target.shape), source)
