"""How traced arrays meet in one operation: NumPy's type promotion, and broadcasting."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.recording import refuse
from dynops.compiler.items.traced import WEAK_TYPES, Dynamic, Traced
from dynops.core.dtypes import DType


def result_type(*arrays: Traced) -> DType:
    """The dtype in which arrays meet. Python's numbers are weak, as in NumPy 2."""
    dtype = np.result_type(bool, *(x.dtype for x in arrays if not x.is_weak))
    kinds = [bool, int, float, complex]
    weak = max(
        (WEAK_TYPES[x.dtype.kind] for x in arrays if x.is_weak), key=kinds.index, default=bool
    )
    if kinds.index(weak) > kinds.index(WEAK_TYPES[dtype.kind]):
        return np.dtype(np.complex64 if dtype == np.float32 else weak)
    return dtype


def aligned(arrays: Sequence[Traced]) -> tuple[list[Traced], Dynamic | None]:
    """Give arrays one rank, as broadcasting does, and find the result's dynamic axis."""
    rank, lifted = max(array.ndim for array in arrays), []
    for array in arrays:
        extra, dynamic = rank - array.ndim, array.dynamic
        dynamic = dynamic and dynamic._replace(position=dynamic.position + extra)
        lifted.append(Traced(array.ids[(None,) * extra], array.dtype, dynamic) if extra else array)
    if not (found := {array.dynamic for array in lifted if array.dynamic}):
        return lifted, None
    dynamic = found.pop()
    if found or any(array.ids.shape[dynamic.position] != 1 for array in lifted):
        shapes = " and ".join(map(repr, arrays))
        refuse(
            f"{shapes} do not broadcast. A dynamic axis must meet itself or a length of 1, and an "
            "array can have only one. Leave an axis out of dynamic=."
        )
    return lifted, dynamic
