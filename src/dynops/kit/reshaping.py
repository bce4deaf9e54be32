"""An operand in another shape for its kernel: in place if the strides allow, else by a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dynops.core.spec import Spec
from dynops.lang.tiles.kernel import kernel
from dynops.lang.tiles.spans import block

COPY_TILE_BYTES = 64 << 10


def strides_as(spec: Spec, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides that reach the same elements in the same order, if there are any."""
    never_read = as_strided(np.empty(1, f"u{spec.dtype.itemsize}"), spec.shape, spec.strides)
    try:
        return never_read.reshape(shape, copy=False).strides
    except ValueError:
        return None


def copy_sides(spec: Spec) -> tuple[int, ...]:
    room, sides = COPY_TILE_BYTES // spec.dtype.itemsize, list[int]()
    for length in reversed(spec.shape):
        sides.insert(0, max(1, min(length, room)))
        room //= sides[0]
    return tuple(sides)


@kernel
def copy_tile(tile: Any, t: Any, source: Any, target: Any, local: Any) -> None:
    part = block(tile, target.shape, t.sides)
    target[part] = source[part]
