"""Raising for the first item of a batch that fails. Kernels lower a counter to its number."""

import ctypes
from collections.abc import Callable

from dynops.core.workspace import Region
from dynops.runtime.backend import ADDRESSABLE
from dynops.runtime.cpu.dispatch import COUNTER_BYTES

FIRST_FAILURE = Region("first failure", COUNTER_BYTES)
NO_FAILURE = ADDRESSABLE  # larger than the number of any item


class FailureMonitor:
    """Resets the first failure's counter before a run, and raises afterwards if it was set."""

    def __init__(
        self, error: Callable[[int], Exception], offset: int, _: bytes, workspace: int
    ) -> None:
        self._error, self._first = error, ctypes.c_int64.from_address(workspace + offset)

    def __enter__(self) -> None:
        self._first.value = NO_FAILURE

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None and self._first.value != NO_FAILURE:
            raise self._error(self._first.value)
