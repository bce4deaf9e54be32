"""Cutting a shape into tiles, and a length into spans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dynops.compiler.places import Misuse
from dynops.compiler.steps import Steps
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import lesser
from dynops.compiler.tiles.views import integer


def spans(length: Any, size: Any) -> Steps:
    """Slices that cover `length` in order. Each has `size` elements, except perhaps the last."""
    length, size = integer(length, "spans"), integer(size, "spans")
    machine().require(size > 0, "spans: the size must be positive, but is {}.", size)
    return Steps(0, length, size, lambda start: slice(start, lesser(start + size, length)))


def _counts(shape: Sequence[Any], sides: Sequence[Any]) -> list[Any]:
    if not (isinstance(shape, Sequence) and isinstance(sides, Sequence)):
        raise Misuse("the shape and the tile's sides must be tuples, such as (n,).")
    if len(shape) != len(sides):
        raise Misuse(f"the shape has {len(shape)} axes, but the tile has {len(sides)} sides.")
    return [(length + side - 1) // side for length, side in zip(shape, sides, strict=True)]


def count(shape: Sequence[int], sides: Sequence[int]) -> int:
    """How many tiles with these sides cover the shape."""
    return int(math.prod(_counts(shape, sides)))


def block(tile: Any, shape: Sequence[Any], sides: Sequence[Any]) -> tuple[slice, ...]:
    """The slices of one of those tiles, cut short at the edges. The last axis runs first."""
    counts, slices = _counts(shape, sides), list[slice]()
    message = "out of bounds: tile {} is not among the {} that cover the shape."
    machine().require((tile >= 0) & (tile < math.prod(counts)), message, tile, math.prod(counts))
    for axis in reversed(range(len(counts))):
        tile, position = divmod(tile, counts[axis]) if axis else (0, tile)
        start = position * sides[axis]
        slices.insert(0, slice(start, lesser(start + sides[axis], shape[axis])))
    return tuple(slices)
