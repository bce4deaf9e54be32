"""Work that is done later, and a GPU's queue for it, as streams and back ends both see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

Check = Callable[[], None]  # a job calls it now and then; it raises if the job is cancelled
Work = Callable[[Check | None], object]


class Marker(Protocol):
    """A point in a GPU queue."""

    def query(self) -> bool:
        """Whether the GPU has reached it."""

    def synchronize(self) -> None:
        """Wait until the GPU has reached it."""

    def milliseconds_since(self, earlier: Marker | float) -> float:
        """The time from an earlier marker, or from a reading of `perf_counter`, to this one.

        Both must have been reached.
        """


class GpuQueue(Protocol):
    """A queue of work on a GPU, which runs in order."""

    device: str

    def enqueuing(self, job: Work) -> Work:
        """Wrap a job to put its kernels here, behind what the caller has given the GPU so far."""

    def mark(self) -> Marker:
        """A marker after all the work so far."""

    def wait(self, marker: Marker) -> None:
        """Make later work wait for a marker, without waiting on the host."""
