"""Broadcasting batch axes, and walking them with any strides in several arrays at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dynops.core.errors import InvalidValueError


class BatchAxis(NamedTuple):
    """One axis of a batch that several arrays share."""

    length: int
    strides: tuple[int, ...]  # one for each array


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[BatchAxis, ...]:
    """Describe a batch with as few axes as possible, outermost first.

    Axes of length 1 are dropped. Neighbours are merged where that suits every array's strides.
    """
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
    """Broadcast two batch shapes. Unlike NumPy's function, it takes symbolic lengths.

    `context` describes the operands for the error.
    """
    rank = max(len(a), len(b))
    pairs = list(zip(*((1,) * (rank - len(shape)) + shape for shape in (a, b)), strict=True))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise InvalidValueError(
            f"{operator}: the batch axes {a} and {b} do not broadcast ({context()}). "
            "Each pair of lengths must be equal, or one of them 1."
        )
    return tuple(right if left == 1 else left for left, right in pairs)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> list[int]:
    """An array's strides once it is broadcast to `rank` axes: 0 for a missing or unit axis."""
    own = [0 if size == 1 else step for size, step in zip(shape, strides, strict=True)]
    return [0] * (rank - len(own)) + own
