"""The limit on n, and the launches of kernels that keep whole matrices in registers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis
from dynops.core.dtypes import Array, DType
from dynops.core.errors import DeviceLimitError
from dynops.core.prototype import Call
from dynops.core.spec import c_strides, ceil_div
from dynops.ops.linalg.batch.failure import Failure
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.runtime.cuda.launch import (
    Address,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    JitFunction,
    Report,
    Scratch,
    power_of_two,
)
from dynops.runtime.cuda.sizes import opaque, within_rank

LARGEST_N, LEAST_SIDE = 64, 4
ENTRIES_PER_THREAD, LEAST_THREADS, MOST_THREADS = 8, 128, 256
BATCH_AXES = 2  # that a kernel walks by itself
REGISTERS = 255  # for each thread


def check_order(call: Call, largest: int) -> None:
    """Refuse matrices that are too large for a GPU's kernels."""
    name, a = call.operator, call.inputs["a"]
    if a.shape[-1] > largest:
        raise DeviceLimitError(
            f"{name}: a has shape {a.shape}, but a GPU takes n up to {largest}. The CPU takes any."
        )


class MatrixOperand(NamedTuple):
    """An array of matrices, as a kernel walks it."""

    name: str  # of the operand, and of the kernel's argument
    dtype: DType
    position: int  # of its stride, among those of each batch axis
    strides: tuple[int, ...]  # of a row and a column
    offset: int = 0  # in bytes


def _raise_first(failure: Failure, failed: Array) -> None:
    if failed.any():
        raise failure.error(int(failed.argmax()))


def padded_side(n: int) -> int:
    """The side of the tensor that holds an n x n matrix."""
    return max(LEAST_SIDE, power_of_two(n))


def tile_resident(
    kernel: JitFunction,
    a: SquareBatch,
    arrays: Sequence[MatrixOperand],
    given: dict[str, Argument],
    gpu: GpuProperties,
    repeats: Sequence[BatchAxis] = (),
    columns: tuple[int, ...] = (),
) -> GpuTiling:
    """Launch a kernel over the batch, as often as it takes to walk all its axes.

    A kernel that solves systems also has `columns`: how many there are, and how many one program
    takes. Each matrix has a flag in the workspace, which the kernel sets if it fails.
    """
    side = padded_side(a.n)
    threads = min(max(LEAST_THREADS, side**2 // ENTRIES_PER_THREAD), MOST_THREADS)
    matrices = max(1, threads * ENTRIES_PER_THREAD // side**2)  # in a program
    flags = Scratch("failures", np.dtype(np.int8), a.batch)
    flag_strides = c_strides([axis.length for axis in a.axes], 1)
    axes = [BatchAxis(n, (*own, flag)) for (n, own), flag in zip(a.axes, flag_strides, strict=True)]
    axes += [BatchAxis(n, (0, *strides, 0)) for n, strides in repeats]
    steps: list[GridLaunch | Report] = []
    for walked, offsets in within_rank(axes, BATCH_AXES, 4):  # a, b, the result and the flags
        lengths = [axis.length for axis in walked]
        arguments = given | {"n": a.n, "SIDE": side, "MATRICES": matrices}
        arguments["shape"] = opaque([*lengths, *columns])
        arguments["failed"] = replace(flags, offset=offsets[-1])
        arguments["failed_strides"] = opaque([*(axis.strides[-1] for axis in walked), 0, 0])
        for name, dtype, position, strides, offset in arrays:
            stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
            every = *(axis.strides[position] for axis in walked), *strides
            arguments[name] = Address(name, stored, offset + offsets[position])
            arguments[f"{name}_strides"] = opaque(stride // dtype.itemsize for stride in every)
        programs = ceil_div(math.prod(lengths), matrices) * (ceil_div(*columns) if columns else 1)
        warps = threads // gpu.warp_size
        steps.append(GridLaunch(kernel, programs, arguments, warps, registers=REGISTERS))
    if a.failure:
        steps.append(Report(flags, partial(_raise_first, a.failure)))
    return GpuTiling("resident", "a matrix fits in a program's registers", steps)
