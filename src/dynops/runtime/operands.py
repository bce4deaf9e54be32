"""The checks that `run` makes on real arrays, before anything is written. They must stay cheap."""

from collections.abc import Sequence

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import STRIDED, Formatted, Spec, address, data_of, extent, spec_of

OVERLAP_EFFORT = 100_000  # for NumPy's exact test, which is exponential at worst

# An array's name, the array, and the half-open range of addresses that it spans.
Placed = tuple[str, Array, int, int]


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

    def place(self, array: Array | Formatted) -> Placed:
        if self.spec.format == STRIDED and not isinstance(array, Formatted):
            if self.fits(array):
                start = address(array)
                return self.name, array, start + self._low, start + self._high
        elif isinstance(array, Formatted) and spec_of(array) == self.spec:
            data = data_of(array)
            return self.name, data, address(data), address(data) + data.nbytes
        error = InvalidValueError if array.dtype == self.spec.dtype else InvalidTypeError
        raise error(
            f"{self._operator}: {self.name} is {spec_of(array)}, but the plan was made for "
            f"{self.spec}. Make a plan for this shape, dtype and strides."
        )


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
    return "the workspace", array, address(array), address(array) + needed


def check_writable(operator: str, written: Placed, others: Sequence[Placed]) -> None:
    name, array, low, high = written
    if not array.flags.writeable:
        raise InvalidValueError(f"{operator}: {name} is read-only. Pass a writable array.")
    for other_name, other, other_low, other_high in others:
        if low < other_high and other_low < high and _share_memory(array, other):
            raise InvalidValueError(
                f"{operator}: {name} overlaps {other_name} in memory. Give each its own array."
            )


def _share_memory(a: Array, b: Array) -> bool:
    """Views that interleave, such as two columns of one array, span the same range but are safe."""
    try:
        return bool(np.shares_memory(a, b, max_work=OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
