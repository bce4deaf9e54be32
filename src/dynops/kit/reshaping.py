"""An operand in another shape for its kernel: in place if the strides allow, else by a copy."""

from collections.abc import Sequence
from typing import Any

from dynops.compiler.tiles.kernel import kernel
from dynops.compiler.tiles.spans import block
from dynops.core.spec import Spec

COPY_TILE_BYTES = 64 << 10


def strides_as(spec: Spec, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides that reach the same elements in the same order, if there are any."""
    if not spec.size:
        return Spec(shape, spec.dtype).strides
    axes = [axis for axis in zip(spec.shape, spec.strides, strict=True) if axis[0] > 1]
    strides, left, stride = list[int](), 1, spec.dtype.itemsize  # of an evenly spaced run
    for length in reversed(shape):
        while left % length:
            outer_length, outer_stride = axes.pop()
            if left > 1 and outer_stride != left * stride:
                return None
            left, stride = left * outer_length, stride if left > 1 else outer_stride
        strides.insert(0, stride)
        left, stride = left // length, stride * length
    return tuple(strides)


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
