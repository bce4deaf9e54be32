"""Walking batch axes that have any strides, in up to three arrays at once."""

from collections.abc import Sequence
from typing import NamedTuple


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
