"""A batch of matrices as a GPU's kernels see it: its arguments, its chunks and its flags."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dynops.core.batches import merge_axes
from dynops.core.dtypes import Array
from dynops.core.errors import DeviceLimitError
from dynops.core.prototype import Call
from dynops.ops.linalg.batch.cuda.matrix import LARGEST_N
from dynops.ops.linalg.batch.failure import Failure
from dynops.ops.linalg.batch.settings import IN_A, SquareBatch
from dynops.runtime.cuda.launch import Address, Argument, NeedsDense, Report, Scratch

Arguments = dict[str, Argument]
WORKSPACE_BYTES = 256 << 20  # for the matrices that are in work at once, if there are several
ALL_REGISTERS = 255  # of a thread. With no cap given, the assembler may spill to stay below it


def input_address(call: Call, name: str) -> Address:
    """A pointer to an input. Booleans are read as bytes."""
    dtype = call.inputs[name].dtype
    return Address(name, np.dtype(np.uint8) if dtype.kind == "b" else dtype)


def matrix_stride(a: SquareBatch, name: str = "a", position: int = IN_A) -> int:
    """The bytes from one matrix of an operand to the next, whose strides are at `position`.

    The kernels walk one batch axis, so this raises `NeedsDense` if the axes do not merge.
    """
    axes = merge_axes([x.length for x in a.axes], [x.strides[position] for x in a.axes])
    if len(axes) > 1:
        raise NeedsDense(name)
    return axes[0].strides[0] if axes else 0


def flags_of(a: SquareBatch) -> Scratch:
    """A byte for each matrix: whether it needs the fallback, and in the end whether it failed."""
    return Scratch("flags", np.dtype(np.int8), a.batch)


def batch_arguments(call: Call, a: SquareBatch) -> Arguments:
    """The arguments through which kernels read the input `a`, if it is not too large for them."""
    if a.n > LARGEST_N.value:
        raise DeviceLimitError(
            f"{a.operator}: a has shape {call.inputs['a'].shape}, "
            f"but a GPU takes n up to {LARGEST_N.value}. The CPU takes any."
        )
    return {
        "a": input_address(call, "a"),
        "flags": flags_of(a),
        "matrix_stride": matrix_stride(a) // a.stored.nbytes,
        "row_stride": a.row_stride // a.stored.nbytes,
        "column_stride": a.column_stride // a.stored.nbytes,
        "count": a.batch,
        "first": 0,
        "n": a.n,
        "A_PARTS": a.stored.parts,
        "PARTS": a.parts,
    }


def room_for(count: int, nbytes: int) -> int:
    """How many of `count` buffers of a size the workspace takes at once. It takes at least one."""
    return max(1, min(count, WORKSPACE_BYTES // max(1, nbytes)))


def chunks(call: Call, a: SquareBatch, length: int) -> Iterator[tuple[int, Arguments]]:
    """Cut a batch into chunks. Yield each one's length, and the arguments that are its own."""
    for first in range(0, a.batch, length):
        count = min(length, a.batch - first)
        start = replace(input_address(call, "a"), offset=first * matrix_stride(a))
        flags = replace(flags_of(a), offset=first)
        yield count, {"a": start, "flags": flags, "count": count, "first": first}


def _raise_first(failure: Failure, failed: Array) -> None:
    if failed.any():
        raise failure.error(int(failed.argmax()))


def failure_report(a: SquareBatch) -> list[Report]:
    """The step that raises for the first matrix that failed, if the call is checked."""
    return [Report(flags_of(a), partial(_raise_first, a.failure))] if a.failure else []
