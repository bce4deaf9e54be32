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
    parts_of,
)
from dynops.compiler.tiles.selections import (
    Selection,
    Sides,
    as_tuple,
    check_index,
    joint_sides,
    spelled_out,
)
from dynops.compiler.values import INT64
from dynops.core.dtypes import DType, part_dtype

# "sums" is a sum across tiles, with a part for each tile to write. A "range" comes from `arange`
# and is no memory: each element's value is its own address.
Role: TypeAlias = Literal["input", "output", "local", "workspace", "sums", "table", "range"]
CONSTANT_ROLES = {"input": "an input", "table": "a table", "range": "no memory"}


@dataclass(frozen=True)
class Memory:
    """The array that a view looks into.

    Two are equal if the same code can reach either, so that a kernel may swap buffers.
    """

    name: str = field(compare=False)
    dtype: DType
    role: Role
    # Whether it is a double buffer, whose next contents `prefetching.Prefetcher` fetches early.
    is_double: bool = field(default=False, compare=False, kw_only=True)
    # For a view of one part of complex elements: 0 for the real part, 1 for the imaginary.
    part: int | None = field(default=None, kw_only=True)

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
    """A tile that lies in memory, with a start and strides. Assigning to it writes there."""

    memory: Memory
    start: Any  # an address, or in the simulator an offset
    sides: Sides
    strides: tuple[Any, ...]  # in bytes
    # The view and the key that this one was taken with. See `_has_given`.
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

        def view(part: int, name: str) -> View:
            memory = replace(self.memory, dtype=real, part=part)
            start = self.start + part * real.itemsize
            return View(memory, start, self.sides, self.strides, (self, name))

        return Parts._make((view(0, "real"), view(1, "imag")))

    def _has_given(self, source: object, key: object) -> bool:
        """Whether `source` is the very view that `self[key]` gave, so that storing is needless.

        `x[key] += y` has done its work by the time that Python stores the result back.
        """
        parent, own_key = getattr(source, "taken_as", None) or (None, None)
        return parent is self and own_key is key

    def __repr__(self) -> str:
        contents = getattr(self.memory, "show", None)  # the simulator's memory has numbers in it
        return f"{self.name} {self.shape}" + (f"\n{contents(self)}" if contents else "")

    def selected(self, selection: Selection, done: dict[int, Tile]) -> View:
        start = self.start
        for first, stride in zip(selection.starts, self.strides, strict=True):
            start = start if type(first) is int and not first else start + first * stride
        strides = []
        for axis, _, step in selection.axes:
            stride = 0 if axis is None else self.strides[axis]
            strides.append(stride if type(step) is int and step == 1 else stride * step)
        return View(self.memory, start, selection.sides, tuple(strides))

    def part(self, key: object) -> View:
        found = super().part(key)
        return View(found.memory, found.start, found.sides, found.strides, (self, key))

    def gathered(self, key: object) -> Tile:
        """Index with tiles of indices, as NumPy does. No slice may stand between the indices."""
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
    """Carry out `view.real = source` or `view.imag = source`."""
    if name not in ("real", "imag"):
        raise Misuse(f"{view.name}.{name} cannot be assigned to.")
    if not view._has_given(source, sys.intern(name)):
        as_view(getattr(view, name), f"{view.name}.{name}").assign(source)


View.__setattr__ = _assign_part  # type: ignore[assignment, method-assign]


def _offsets(view: View, axis: int, indices: Tile) -> Tile:
    """Check a tile of indices against an axis, and convert it to offsets in bytes."""
    if indices.dtype.kind not in "iu":
        raise Misuse(f"a tile of indices must hold integers, but this one is {indices.dtype}.")
    indices, length = apply(f.rounding_to(INT64), indices), view.shape[axis]
    least, most = (machine().reduce(Reduction(end, INT64), indices) for end in ("min", "max"))
    check_index(view.name, axis, least, least >= 0, length)
    check_index(view.name, axis, most, most < length, length)
    # The indices are clamped too, since they are read again later and may be overwritten by then.
    offsets: Tile = apply(f.MINIMUM, apply(f.MAXIMUM, indices, 0), length - 1) * view.strides[axis]
    return offsets


def _gather(base: View, offsets: Tile) -> Tile:
    """The expression that reads each element at its offset from `base`."""
    if base.memory.role == "range":
        return cast(Tile, apply(f.rounding_to(base.dtype), base + offsets))
    if base.dtype.kind == "c":
        parts = (_gather(as_view(part, "a part"), offsets) for part in base.parts)
        return cast(Tile, complex_of(*parts))
    sides = joint_sides(base.sides, offsets.sides)
    return Expression(f.GATHER, (base, offsets), f.widened(base.dtype), sides)


def as_view(item: object, purpose: str) -> View:
    """Check that an item is a view. `purpose` names it in the error."""
    if not isinstance(item, View):
        got = "an expression" if isinstance(item, Tile) else f"a {type(item).__name__}"
        raise Misuse(f"{purpose} must be a buffer, an operand or a slice of one, but is {got}.")
    return item


def check_target(target: View, source: object = 0) -> None:
    """Check that a view may be written, and that the source's type and shape fit it."""
    name, (real, imag) = target.name, parts_of(source)
    if kind := CONSTANT_ROLES.get(target.memory.role):
        raise Misuse(f"{name} is {kind}, and cannot be written. Copy it to a local buffer.")
    if isinstance(real, Vector):
        raise Misuse("a vector is written with simd.store.")
    if imag is not None and target.dtype.kind != "c":
        raise Misuse(f"{name} is real, but the source is complex. Take its .real, .imag or abs.")
    dtype_or_sample(real)  # it raises if the source is not numeric
    if isinstance(source, Tile):
        if source.ndim > target.ndim:
            raise Misuse(f"the source has {source.ndim} axes, but {name} has {target.ndim} here.")
        joint_sides(target.shape, source.sides)


def assign_together(*pairs: tuple[View, object]) -> None:
    """Check and carry out several assignments at once, as `Machine.assign` describes."""
    for pair in pairs:
        check_target(*pair)
    machine().assign(*[(target, _source_for(target, source)) for target, source in pairs])


def _source_for(target: View, source: object) -> object:
    """A source as the machine takes it: for a complex target, as its two `Parts`."""
    if target.dtype.kind != "c":
        return source
    parts = parts_of(source)
    return Parts(parts.real, parts.imag_or_zero)
