"""`Steps`: a `range` whose bounds may be run-time numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Steps:
    """A loop over it sees `item` of each position."""

    start: int
    stop: int
    step: int
    item: Callable[[int], object] = lambda position: position

    @classmethod
    def of(cls, *bounds: int) -> Steps:
        """From the arguments of `range`."""
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        return cls(start, stop, step)

    def __iter__(self) -> Iterator[object]:
        return map(self.item, range(self.start, self.stop, self.step))

    def goes_on(self, position: int) -> bool:
        if type(self.step) is int:
            return position < self.stop if self.step > 0 else position > self.stop
        flip = self.step >> 63  # flipping all bits reverses the order of integers
        return position ^ flip < self.stop ^ flip

    def enumerated(self, first: int = 0) -> Steps:
        def item(position: int) -> tuple[int, object]:
            return first + (position - self.start) // self.step, self.item(position)

        return Steps(self.start, self.stop, self.step, item)
