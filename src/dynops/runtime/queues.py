"""Work that is done later, and a GPU's queue for it, as streams and back ends both see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

Check = Callable[[], None]  # a job calls it now and then; it raises if the job is cancelled
Work = Callable[[Check | None], object]


class Marker(Protocol):
    """A point in a GPU queue."""

    def query(self) -> bool: ...

    def synchronize(self) -> None: ...

    def milliseconds_since(self, earlier: Marker | float) -> float:
        """Once both are reached. A number is a time from `perf_counter`."""


class GpuQueue(Protocol):
    """A GPU's own queue."""

    device: str

    def enqueuing(self, job: Work) -> Work:
        """A job that puts its kernels here, behind what the caller has given the GPU so far."""

    def mark(self) -> Marker: ...

    def wait(self, marker: Marker) -> None: ...
