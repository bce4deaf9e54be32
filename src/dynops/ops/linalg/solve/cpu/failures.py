"""Finding the first matrix that fails, whichever thread meets it, and raising for it."""

import ctypes
from functools import partial

from dynops.compiler import Bytes, Pointer, inline
from dynops.compiler.pointers import address_of, record_at
from dynops.compiler.system import atomic_load, compare_and_swap
from dynops.core.workspace import Region
from dynops.ops.linalg.logdet.cpu.determinant import Batch
from dynops.ops.linalg.solve.failure import Failure
from dynops.runtime.backend import ADDRESSABLE
from dynops.runtime.cpu.dispatch import COUNTER_BYTES, Counter
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling

FIRST_FAILURE = Region("first failure", COUNTER_BYTES)
NONE = ADDRESSABLE
UNCHECKED = -1  # in place of the region's offset


@inline
def note_failure(g: Batch, operands: Pointer[Bytes], offset: int, item: int) -> None:
    first = record_at(Counter, address_of(operands[g.workspace] + offset))
    while offset != UNCHECKED:
        known = atomic_load(first, "value")
        if known <= item or compare_and_swap(first, "value", known, item):
            return


class _Monitor:
    def __init__(self, failure: Failure, offset: int, _: bytes, workspace: int) -> None:
        self._failure, self._first = failure, ctypes.c_int64.from_address(workspace + offset)

    def __enter__(self) -> None:
        self._first.value = NONE

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None and self._first.value != NONE:
            raise self._failure.error(self._first.value)


def failure_offset(tiling: CpuTiling, failure: Failure | None) -> int:
    return tiling.offset(FIRST_FAILURE.name) if failure else UNCHECKED


def monitored(launches: list[Launch], tiling: CpuTiling, failure: Failure | None) -> list[Launch]:
    if failure:
        monitor = partial(_Monitor, failure, failure_offset(tiling, failure))
        launches[-1] = launches[-1]._replace(monitor=monitor)
    return launches
