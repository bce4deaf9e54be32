"""Broadcasting batch axes, and walking them with any strides in several arrays at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dynops.core.errors import InvalidValueError


class BatchAxis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # one for each array


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[BatchAxis, ...]:
    """The same walk with as few axes as can be, outermost first."""
    axes: list[BatchAxis] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if axes and axes[-1].strides == tuple(length * step for step in steps):
            length *= axes.pop().length
        if length != 1:
            axes.append(BatchAxis(length, tuple(steps)))
    return tuple(axes)


def broadcast_shape(
    operator: str, a: tuple[int, ...], b: tuple[int, ...], context: Callable[[], str]
) -> tuple[int, ...]:
    """NumPy's own would not let symbolic lengths through."""
    rank = max(len(a), len(b))
    pairs = list(zip(*((1,) * (rank - len(shape)) + shape for shape in (a, b)), strict=True))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise InvalidValueError(
            f"{operator}: the batch axes {a} and {b} do not broadcast ({context()}). "
            "Each pair of lengths must be equal, or one of them 1."
        )
    return tuple(right if left == 1 else left for left, right in pairs)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> list[int]:
    own = [0 if size == 1 else step for size, step in zip(shape, strides, strict=True)]
    return [0] * (rank - len(own)) + own
