"""Cutting operands into tiles, and copying those to and from local buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import Tile, lesser
from dynops.compiler.tiles.selections import Axis, Selection, integer, shape_template
from dynops.compiler.tiles.views import View, as_view, assign_together
from dynops.compiler.values import LoopRange

T = TypeVar("T", bound=Tile)


def spans(length: int, size: int) -> LoopRange:
    """Slices that cover `length` in order. Each has `size` elements, except perhaps the last."""
    length, size = integer(length, "spans"), integer(size, "spans")
    machine().require(size > 0, "spans: the size must be positive, but is {}.", size)
    return LoopRange(0, length, size, lambda start: slice(start, lesser(start + size, length)))


def _counts(shape: Sequence[int], sides: Sequence[int]) -> list[Any]:
    """How many tiles cover each axis."""
    if not (isinstance(shape, Sequence) and isinstance(sides, Sequence)):
        raise Misuse("the shape and the tile's sides must be tuples, such as (n,).")
    if len(shape) != len(sides):
        raise Misuse(f"the shape has {len(shape)} axes, but the tile has {len(sides)} sides.")
    return [(length + side - 1) // side for length, side in zip(shape, sides, strict=True)]


def count(shape: Sequence[int], sides: Sequence[int]) -> int:
    """How many tiles with these sides cover the shape."""
    return int(math.prod(_counts(shape, sides)))


def block(tile: int, shape: Sequence[int], sides: Sequence[int]) -> tuple[slice, ...]:
    """The slices of one of the tiles that cover a shape, cut short at the edges.

    Tiles are numbered in C order.
    """
    counts, slices = _counts(shape, sides), list[slice]()
    message = "out of bounds: tile {} is not among the {} that cover the shape."
    machine().require((tile >= 0) & (tile < math.prod(counts)), message, tile, math.prod(counts))
    for axis in reversed(range(len(counts))):
        tile, position = divmod(tile, counts[axis]) if axis else (0, tile)
        start = position * sides[axis]
        slices.insert(0, slice(start, lesser(start + sides[axis], shape[axis])))
    return tuple(slices)


# The order of axes that puts the channels last; for NC1HWC0, as (C1, N, H, W, C0).
CHANNELS_LAST = {"NCHW": (0, 2, 3, 1), "NHWC": (0, 1, 2, 3), "NC1HWC0": (1, 0, 2, 3, 4)}


def fill(target: View, number: object) -> None:
    """Set every element."""
    as_view(target, "fill: the target").assign(number)


def swap(a: View, b: View) -> None:
    """Exchange the contents of two parts of one shape, such as rows. They may be the same part."""
    assign_together((as_view(a, "swap: a"), b), (as_view(b, "swap: b"), a))


def copy_in(
    target: View, source: object, *, pad: float | None = 0, layout: str | None = None
) -> View:
    """Copy a tile to the start of a local buffer, and return the part that it filled.

    The rest of the buffer is set to `pad`, unless that is None. The dtype is converted.
    `layout` converts that too, as in "NCHW->NC1HWC0"; the whole buffer is then returned.
    """
    target = as_view(target, "copy_in: the target")
    if layout is not None:
        _convert(target, as_view(source, "copy_in: the source"), layout, pad, inward=True)
        return target
    filled = _corner(target, _shape_for(source, target, "copy_in"))
    filled.assign(source)
    for axis in range(target.ndim if pad is not None else 0):  # no padding if `pad` is None
        inside = [slice(length) for length in filled.shape[:axis]]
        target.part((*inside, slice(filled.shape[axis], None))).assign(pad)
    return filled


def copy_out(target: View, source: object, *, layout: str | None = None) -> None:
    """Fill a part of an output from the start of a local buffer, or of an expression."""
    target = as_view(target, "copy_out: the target")
    if layout is not None:
        _convert(target, as_view(source, "copy_out: the source"), layout, None, inward=False)
    else:
        _shape_for(source, target, "copy_out")
        target.assign(_corner(cast(Tile, source), target.shape))


def _shape_for(source: object, target: View, primitive: str) -> tuple[Any, ...]:
    """The shape of a copy's source, which must be a tile of the target's rank."""
    if not isinstance(source, Tile):
        raise Misuse(f"{primitive} copies tiles, but got a single value. Assign it, or use fill.")
    if source.ndim != target.ndim:
        raise Misuse(
            f"{primitive}: the source has {source.ndim} axes, but {target.memory.name} has "
            f"{target.ndim} here."
        )
    return source.shape


def _corner(tile: T, shape: Sequence[int]) -> T:
    """The part of a tile that starts at its first element and has this shape, which must fit."""
    fits: Any = True
    for wanted, side in zip(shape, tile.sides, strict=True):
        fits &= side is None or wanted <= side
    braces = shape_template(shape)
    message = f"out of bounds: a tile of shape {braces} does not fit {tile.name}, "
    machine().require(fits, f"{message}which has shape {braces}.", *shape, *tile.shape)
    axes = [Axis(n, None if side is None else shape[n]) for n, side in enumerate(tile.sides)]
    return tile.selected(Selection([0] * tile.ndim, axes), {})


def _convert(target: View, source: View, layout: str, pad: float | None, *, inward: bool) -> None:
    """Copy between two layouts. `inward` is true for `copy_in`, and false for `copy_out`."""
    names = str(layout).replace(" ", "").split("->")
    if len(names) != 2 or not {*names} <= {*CHANNELS_LAST}:
        raise Misuse(f"layout={layout!r} must join two of {', '.join(CHANNELS_LAST)} with '->'.")
    for name, view in zip(names, (source, target), strict=True):
        if view.ndim != len(CHANNELS_LAST[name]):
            raise Misuse(f"{view.memory.name} has {view.ndim} axes here, so it is not {name}.")
    source = source.transpose(*CHANNELS_LAST[names[0]])
    target = target.transpose(*CHANNELS_LAST[names[1]])

    def move(to: View, origin: View) -> None:
        copy_in(to, origin, pad=pad) if inward else copy_out(to, origin)

    if source.ndim == target.ndim:
        move(target, source)
        return
    blocked, plain = (source, target) if source.ndim > target.ndim else (target, source)
    blocks, c0, channels = blocked.shape[0], blocked.shape[-1], plain.shape[-1]
    if (blocked is target) == inward:  # the blocked side is the local buffer
        message = "out of bounds: {} blocks of {} do not hold {} channels."
        machine().require(channels <= blocks * c0, message, blocks, c0, channels)
    elif not inward:
        message = "out of bounds: {} channels do not fill {} blocks of {}."
        machine().require(blocks * c0 <= channels, message, channels, blocks, c0)
    if inward and blocked is source:
        # Copying nothing pads the whole buffer, since the blocks need not reach every channel.
        copy_in(plain, plain[..., :0], pad=pad)
    for number in machine().repeat(blocks):
        group = plain[..., lesser(number * c0, channels) : lesser((number + 1) * c0, channels)]
        if blocked is target:
            move(blocked[number], group)
        else:
            move(group, blocked[number, ..., : group.shape[-1]] if inward else blocked[number])
