"""Finding the first matrix that fails, whichever thread meets it, and raising for it."""

import ctypes

from dynops.compiler import Bytes, Pointer, inline
from dynops.compiler.pointers import address_of, record_at
from dynops.compiler.system import atomic_load, compare_and_swap
from dynops.core.workspace import Region
from dynops.ops.linalg.batch.cpu.items import Batch
from dynops.ops.linalg.batch.failure import Failure
from dynops.runtime.backend import ADDRESSABLE
from dynops.runtime.cpu.dispatch import COUNTER_BYTES, Counter

FIRST_FAILURE = Region("first failure", COUNTER_BYTES)
NO_FAILURE = ADDRESSABLE  # larger than the number of any item
UNCHECKED = -1  # in place of the region's offset


@inline
def note_failure(g: Batch, operands: Pointer[Bytes], item: int) -> None:
    """Record that an item failed, unless an earlier one already has."""
    first = record_at(Counter, address_of(operands[g.workspace] + g.failure))
    # The condition never changes: it skips an unchecked call, and otherwise retries the swap.
    while g.failure != UNCHECKED:
        known = atomic_load(first, "value")
        if known <= item or compare_and_swap(first, "value", known, item):
            return


class FailureMonitor:
    """Resets the first failure's counter before a run, and raises afterwards if it was set."""

    def __init__(self, failure: Failure, offset: int, _: bytes, workspace: int) -> None:
        self._failure, self._first = failure, ctypes.c_int64.from_address(workspace + offset)

    def __enter__(self) -> None:
        self._first.value = NO_FAILURE

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None and self._first.value != NO_FAILURE:
            raise self._failure.error(self._first.value)
