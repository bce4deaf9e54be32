"""The axes of a tile: how they broadcast, and what indexing or transposing picks from them.

Every index is checked.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, cast

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.machine import machine
from dynops.compiler.values import CONSTANTS, Value, Wrapper, unwrapped, weak

Sides = tuple[int | None, ...]  # a shape, with None for an axis that stretches to any length


def shape_of(sides: Sides) -> tuple[int, ...]:
    return tuple(1 if side is None else side for side in sides)


def shape_template(shape: Sequence[object]) -> str:
    """A shape with braces for its lengths, such as "({}, {})", for `Machine.require`."""
    return f"({', '.join(['{}'] * len(shape))}{',' * (len(shape) == 1)})"


def joint_sides(first: Sides, second: Sides) -> Sides:
    """The sides of two tiles broadcast together. It checks that they agree.

    A length of 1 never stretches by itself, because a kernel must mean the same for every shape.
    """
    pairs, agree = [*zip_longest(first[::-1], second[::-1])][::-1], True
    for a, b in pairs:
        if a is not None and b is not None and a is not b:
            agree &= a == b
    message = f"tiles of shape {shape_template(first)} and {shape_template(second)} do not match."
    machine().require(agree, message, *shape_of(first), *shape_of(second))
    return tuple(b if a is None else a for a, b in pairs)


class Axis(NamedTuple):
    """One axis of a selection's result."""

    source: int | None  # the tile's axis that it runs along, unless it is new
    side: int | None  # its length, or None if it stretches
    step: int = 1  # in elements of the source axis


class Selection(NamedTuple):
    """Where a part of a tile starts, and how each of its axes runs through the tile."""

    starts: Sequence[int]  # along each of the tile's axes
    axes: Sequence[Axis]

    @property
    def sides(self) -> Sides:
        return tuple(axis.side for axis in self.axes)

    def for_operand(self, sides: Sides) -> "Selection":
        """Adapt the selection to one operand of an expression, which may have fewer axes.

        An axis that stretches in the operand still does.
        """
        missing = len(self.starts) - len(sides)
        axes = [
            Axis(None, None)
            if axis.source is None or axis.source < missing or sides[axis.source - missing] is None
            else axis._replace(source=axis.source - missing)
            for axis in self.axes
        ]
        return Selection(self.starts[missing:], axes)


def as_tuple(key: object) -> tuple[object, ...]:
    return key if isinstance(key, tuple) else (key,)


def integer(item: object, purpose: str) -> int:
    """Check that an item is an integer, constant or not. `purpose` names its use in the error."""
    value = unwrapped(item)
    is_number = isinstance(value, CONSTANTS) or (isinstance(value, Value) and not value.lanes)
    if (kind := type(weak(item) if is_number else item)) not in (int, bool):
        raise Misuse(f"{purpose} takes integers, but got a {kind.__name__}.")
    return cast(int, item) if isinstance(item, Wrapper) else int(cast(int, item))


def spelled_out(name: str, rank: int, key: object) -> tuple[object, ...]:
    """Expand a key's `...` and missing axes, so that it has an item for each axis."""
    items = as_tuple(key)
    used = sum(item is not None and item is not ... for item in items)
    ellipses = [place for place, item in enumerate(items) if item is ...] or [len(items)]
    if used > rank or len(ellipses) > 1:
        raise Misuse(f"too many indices: {name} has {rank} axes here.")
    return (*items[: ellipses[0]], *[slice(None)] * (rank - used), *items[ellipses[0] + 1 :])


def check_index(name: str, axis: int, index: int, holds: object, length: int) -> None:
    """Stop the kernel unless `holds` says that an index is within its axis."""
    machine().require(holds, f"out of bounds: index {{}} {_outside(name, axis)}", index, length)


def _outside(name: str, axis: int) -> str:
    return f"is outside {name}, whose axis {axis} has length {{}} here."


def _sliced(name: str, axis: int, length: int, span: slice) -> tuple[int, Axis]:
    """Check a slice of one axis, and return its start and the axis that it leaves."""
    pairs = zip((span.start, span.stop, span.step), (0, length, 1), strict=True)
    first, stop, step = (default if x is None else integer(x, "a slice") for x, default in pairs)
    machine().require(step > 0, "a slice's step must be positive, but is {}.", step)
    is_inside = (first >= 0) & (first <= stop) & (stop <= length)
    message = f"out of bounds: the slice {{}}:{{}}:{{}} {_outside(name, axis)}"
    machine().require(is_inside, message, first, stop, step, length)
    return first, Axis(axis, stop - first if span.step is None else -((first - stop) // step), step)


def indexed(name: str, sides: Sides, key: object) -> Selection:
    """The selection that a key of integers, slices, `...` and None makes."""
    starts, axes = list[int](), list[Axis]()
    for item in spelled_out(name, len(sides), key):
        if item is None:
            axes.append(Axis(None, None))
            continue
        axis, start = len(starts), 0
        length = 1 if (side := sides[axis]) is None else side
        if not isinstance(item, slice):
            start = integer(item, "an index")
            check_index(name, axis, start, (start >= 0) & (start < length), length)
        elif item.start is item.stop is item.step is None:
            axes.append(Axis(axis, side))
        else:
            start, kept = _sliced(name, axis, length, item)
            axes.append(kept)
        starts.append(start)
    return Selection(starts, axes)


def transposed(name: str, sides: Sides, order: Sequence[int]) -> Selection:
    """The selection that puts the axes in another order."""
    if sorted(order) != [*range(len(sides))]:
        raise Misuse(f"{order} is not an order of the {len(sides)} axes of {name}.")
    return Selection([0] * len(sides), [Axis(axis, sides[axis]) for axis in order])
