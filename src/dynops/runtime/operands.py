"""The checks that `run` makes on real arrays, before anything is written. They must stay cheap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import Spec, extent, spec_of

OVERLAP_EFFORT = 100_000  # for NumPy's exact test, which is exponential at worst


class Placed(NamedTuple):
    """An array, its address, and the half-open range of addresses that it spans."""

    name: str
    array: Array
    address: int
    low: int
    high: int


class Slot:
    """The place that a plan has for one array."""

    def __init__(self, operator: str, name: str, spec: Spec) -> None:
        self._operator, self.name, self.spec = operator, name, spec
        self._low, self._high = extent(spec)

    def fits(self, array: Array) -> bool:
        spec = self.spec
        if array.shape != spec.shape or array.dtype != spec.dtype:
            return False
        if array.strides == spec.strides or array.size == 0:
            return True
        axes = zip(spec.shape, array.strides, spec.strides, strict=True)
        return all(length == 1 or given == planned for length, given, planned in axes)

    def place(self, array: Array) -> Placed:
        if not self.fits(array):
            error = InvalidValueError if array.dtype == self.spec.dtype else InvalidTypeError
            raise error(
                f"{self._operator}: {self.name} is {spec_of(array)}, but the plan was made for "
                f"{self.spec}. Make a plan for this shape, dtype and strides."
            )
        address = array.ctypes.data
        return Placed(self.name, array, address, address + self._low, address + self._high)


def place_workspace(operator: str, array: Array, needed: int) -> Placed:
    if array.nbytes < needed:
        raise InvalidValueError(
            f"{operator}: the workspace has {array.nbytes} bytes, but plan.workspace_size "
            f"is {needed}."
        )
    if not array.flags.c_contiguous or array.dtype.hasobject:
        raise InvalidValueError(
            f"{operator}: the workspace must be one contiguous block of plain data. "
            "Use numpy.empty(plan.workspace_size, 'uint8')."
        )
    address = array.ctypes.data
    return Placed("the workspace", array, address, address, address + needed)


def check_writable(operator: str, written: Placed, others: Sequence[Placed]) -> None:
    if not written.array.flags.writeable:
        raise InvalidValueError(f"{operator}: {written.name} is read-only. Pass a writable array.")
    for other in others:
        if max(written.low, other.low) < min(written.high, other.high) and _share(written, other):
            raise InvalidValueError(
                f"{operator}: {written.name} overlaps {other.name} in memory. "
                "Give each its own array."
            )


def _share(a: Placed, b: Placed) -> bool:
    """Views that interleave, such as two columns of one array, span the same range but are safe."""
    try:
        return bool(np.shares_memory(a.array, b.array, max_work=OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
