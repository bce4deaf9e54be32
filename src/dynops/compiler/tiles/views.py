"""`View`: part of an operand, a buffer or a table."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, cast

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.machine import Reduction, machine
from dynops.compiler.tiles.operands import (
    Elements,
    Expression,
    Tile,
    Vector,
    apply,
    complex_of,
    dtype_or_sample,
    joint_sides,
    parts_of,
)
from dynops.compiler.tiles.selections import Selection, Sides, as_tuple, check_index, spelled_out
from dynops.compiler.values import INT64
from dynops.core.dtypes import DType, part_dtype

# "sums" has a part for each tile. A "range" is no memory: each element is its own address.
Role: TypeAlias = Literal["input", "output", "local", "workspace", "sums", "table", "range"]
CONSTANT_ROLES = {"input": "an input", "table": "a table", "range": "no memory"}


@dataclass(frozen=True)
class Memory:
    """Two are equal if the same code can reach either, so a kernel may swap buffers."""

    name: str = field(compare=False)
    dtype: DType
    role: Role
    is_double: bool = field(default=False, compare=False, kw_only=True)
    part: int | None = field(default=None, kw_only=True)  # of complex elements: 0 real, 1 imaginary

    @property
    def pitch(self) -> int:
        """The stride of elements that lie side by side."""
        return self.dtype.itemsize * (1 if self.part is None else 2)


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
    def name(self) -> str:  # type: ignore[override]
        return self.memory.name

    @property
    def parts(self) -> Parts:
        real = part_dtype(self.dtype)
        return Parts._make(
            View(
                replace(self.memory, dtype=real, part=part),
                self.start + part * real.itemsize,
                self.sides,
                self.strides,
                (self, name),
            )
            for part, name in enumerate(Parts._fields)
        )

    def _has_given(self, source: object, key: object) -> bool:
        """`x[key] += y` has done its work by the time that Python stores it back."""
        parent, own_key = getattr(source, "taken_as", None) or (None, None)
        return parent is self and own_key is key

    def __repr__(self) -> str:
        contents = getattr(self.memory, "show", None)  # the simulator's memory has numbers in it
        return f"{self.name} {self.shape}" + (f"\n{contents(self)}" if contents else "")

    def selected(self, selection: Selection, done: dict[int, Tile]) -> View:
        start = self.start
        for first, stride in zip(selection.starts, self.strides, strict=True):
            start = start if type(first) is int and not first else start + first * stride
        strides = [
            0 if axis is None else _times(self.strides[axis], step)
            for axis, _, step in selection.axes
        ]
        return View(self.memory, start, selection.sides, tuple(strides))

    def part(self, key: object) -> View:
        found = super().part(key)
        return View(found.memory, found.start, found.sides, found.strides, (self, key))

    def gathered(self, key: object) -> Tile:
        """As NumPy does, where the indices that are not slices stand together."""
        items = spelled_out(self.name, self.ndim, key)
        places = [n for n, item in enumerate(items) if not isinstance(item, slice | None)]
        if places[-1] - places[0] >= len(places):
            raise Misuse("a slice cannot stand between indices when one is a tile. Index twice.")
        tiles = [item for item in items if isinstance(item, Tile)]
        whole = self.part(tuple(slice(None) if isinstance(item, Tile) else item for item in items))
        first, stop = places[0], places[0] + len(tiles)
        terms = (_offsets(whole, axis, tile) for axis, tile in enumerate(tiles, first))
        offsets = sum(terms, next(terms))
        base = replace(
            whole,
            sides=(*whole.sides[:first], *[None] * offsets.ndim, *whole.sides[stop:]),
            strides=(*whole.strides[:first], *[0] * offsets.ndim, *whole.strides[stop:]),
        )
        return _gather(base, offsets[(*[None] * first, ..., *[None] * (whole.ndim - stop))])

    def __setitem__(self, key: object, source: object) -> None:
        if any(isinstance(item, Tile) for item in as_tuple(key)):
            raise Misuse("a tile of indices can only read. To write, loop over the indices.")
        if not self._has_given(source, key):
            self.part(key).assign(source)

    def assign(self, source: object) -> None:
        assign_together((self, source))


def _assign_part(view: View, name: str, source: object) -> None:
    if name not in ("real", "imag"):
        raise Misuse(f"{view.name}.{name} cannot be assigned to.")
    if not view._has_given(source, sys.intern(name)):
        as_view(getattr(view, name), f"{view.name}.{name}").assign(source)


View.__setattr__ = _assign_part  # type: ignore[assignment, method-assign]


def _times(stride: int, step: int) -> int:
    return stride if type(step) is int and step == 1 else stride * step


def _offsets(view: View, axis: int, indices: Tile) -> Tile:
    if indices.dtype.kind not in "iu":
        raise Misuse(f"a tile of indices must hold integers, but this one is {indices.dtype}.")
    indices, length = apply(f.rounding_to(INT64), indices), view.shape[axis]
    least, most = (machine().reduce(Reduction(end, INT64), indices) for end in ("min", "max"))
    check_index(view.name, axis, least, least >= 0, length)
    check_index(view.name, axis, most, most < length, length)
    # They are read again later, and may have been overwritten by then.
    offsets: Tile = apply(f.MINIMUM, apply(f.MAXIMUM, indices, 0), length - 1) * view.strides[axis]
    return offsets


def _gather(base: View, offsets: Tile) -> Tile:
    if base.memory.role == "range":
        return cast(Tile, apply(f.rounding_to(base.dtype), base + offsets))
    if base.dtype.kind == "c":
        parts = (_gather(as_view(part, "a part"), offsets) for part in base.parts)
        return cast(Tile, complex_of(*parts))
    return Expression(f.GATHER, (base, offsets), f.widened(base.dtype), joint_sides(base, offsets))


def as_view(item: object, purpose: str) -> View:
    if not isinstance(item, View):
        got = "an expression" if isinstance(item, Tile) else f"a {type(item).__name__}"
        raise Misuse(f"{purpose} must be a buffer, an operand or a slice of one, but is {got}.")
    return item


def check_target(target: View, source: object = 0) -> None:
    name, (real, imag) = target.name, parts_of(source)
    if kind := CONSTANT_ROLES.get(target.memory.role):
        raise Misuse(f"{name} is {kind}, and cannot be written. Copy it to a local buffer.")
    if isinstance(real, Vector):
        raise Misuse("a vector is written with simd.store.")
    if imag is not None and target.dtype.kind != "c":
        raise Misuse(f"{name} is real, but the source is complex. Take its .real, .imag or abs.")
    dtype_or_sample(real)
    if isinstance(source, Tile):
        if source.ndim > target.ndim:
            raise Misuse(f"the source has {source.ndim} axes, but {name} has {target.ndim} here.")
        joint_sides(replace(target, sides=target.shape), source)


def assign_together(*pairs: tuple[View, object]) -> None:
    """See `Machine.assign`. A complex target's source arrives there as its `Parts`."""
    for pair in pairs:
        check_target(*pair)
    machine().assign(
        *(
            (
                to,
                Parts(parts_of(of).real, parts_of(of).imag_or_zero) if to.dtype.kind == "c" else of,
            )
            for to, of in pairs
        )
    )
