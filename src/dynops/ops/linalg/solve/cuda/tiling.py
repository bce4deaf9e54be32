"""The launches of linear systems. Only n and the dtype choose the kernel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynops.core.batches import BatchAxis
from dynops.core.dtypes import Array, DType, parts
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides, ceil_div
from dynops.ops.linalg.logdet.cuda.tiling import check_order
from dynops.ops.linalg.logdet.settings import SquareBatch
from dynops.ops.linalg.solve.cuda.resident import solve_resident
from dynops.ops.linalg.solve.failure import Failure
from dynops.ops.linalg.solve.settings import resolve
from dynops.runtime.cuda.launch import (
    Address,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Report,
    Scratch,
    power_of_two,
)
from dynops.runtime.cuda.sizes import opaque, within_rank

LARGEST_N, LEAST_SIDE = 64, 4
ENTRIES_PER_THREAD, LEAST_THREADS, MOST_THREADS = 8, 128, 256
WIDEST, PANELS_PER_PROGRAM = 16, 16  # columns at once; then enough to outweigh the factoring
BATCH_AXES = 2
REGISTERS = 255


class Walked(NamedTuple):
    """An array of matrices. Its strides along the batch have this place in each axis."""

    argument: str
    operand: str
    dtype: DType
    place: int
    strides: tuple[int, int]  # of a row and a column
    offset: int = 0


class Residence(NamedTuple):
    side: int
    matrices: int  # in a program
    warps: int

    @classmethod
    def of(cls, n: int, gpu: GpuProperties) -> "Residence":
        side = max(LEAST_SIDE, power_of_two(n))
        threads = min(max(LEAST_THREADS, side**2 // ENTRIES_PER_THREAD), MOST_THREADS)
        return cls(side, max(1, threads * ENTRIES_PER_THREAD // side**2), threads // gpu.warp_size)


def flags(p: SquareBatch) -> Scratch:
    return Scratch("failures", np.dtype(np.int8), p.batch)


def walks(
    p: SquareBatch, arrays: Sequence[Walked], repeats: Sequence[BatchAxis] = ()
) -> Iterator[tuple[list[int], dict[str, Argument]]]:
    """For each launch, the lengths of its batch axes, and how it finds its arrays and flags."""
    steps = c_strides([axis.length for axis in p.axes], 1)
    axes = [
        BatchAxis(n, (*strides, step)) for (n, strides), step in zip(p.axes, steps, strict=True)
    ]
    axes += [BatchAxis(n, (0, *strides, 0)) for n, strides in repeats]
    for own, offsets in within_rank(axes, BATCH_AXES, 4):
        arguments: dict[str, Argument] = {
            "failed": replace(flags(p), offset=offsets[-1]),
            "failed_strides": opaque([*(axis.strides[-1] for axis in own), 0, 0]),
        }
        for name, operand, dtype, place, strides, offset in arrays:
            stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
            every = *(axis.strides[place] for axis in own), *strides
            arguments[name] = Address(operand, stored, offset + offsets[place])
            arguments[f"{name}_strides"] = opaque(stride // dtype.itemsize for stride in every)
        yield [axis.length for axis in own], arguments


def _raise_first(failure: Failure, failed: Array) -> None:
    if failed.any():
        raise failure.error(int(failed.argmax()))


def reported(p: SquareBatch, launches: list[GridLaunch], failure: Failure | None) -> GpuTiling:
    reports = [Report(flags(p), partial(_raise_first, failure))] if failure else []
    return GpuTiling("resident", "a matrix fits in a program's registers", [*launches, *reports])


def _reversed(array: Walked, n: int, sides: int) -> Walked:
    """Its rows, or its columns too. That makes a lower triangle an upper one."""
    row, column = array.strides
    strides = -row, -column if sides == 2 else column
    return array._replace(strides=strides, offset=(n - 1) * sum(array.strides[:sides]))


def tile(name: str, call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    check_order(name, a := call.inputs["a"], LARGEST_N)
    s, b, (out,) = resolve(name, call, outputs[0]), call.inputs.get("b"), outputs
    p, r = s.a, Residence.of(s.a.n, gpu)
    in_b, in_x = zip(s.rows.strides, s.columns.strides, strict=True)
    arrays = [Walked("a", "a", a.dtype, 0, (p.row_stride, p.column_stride))]
    arrays += [Walked("x", "out", out.dtype, 2, in_x)]
    arrays += [Walked("b", "b", b.dtype, 1, in_b)] if b else []
    if s.is_triangular and not s.is_upper:
        arrays = [_reversed(array, p.n, 2 if array.operand == "a" else 1) for array in arrays]
    width, launches = min(r.side, WIDEST), []
    given: dict[str, Argument] = {
        "b": None,
        "b_strides": None,
        "n": p.n,
        "is_unit": int(s.is_unit),
        "SIDE": r.side,
        "WIDTH": width,
        "MATRICES": r.matrices,
        "A_PARTS": parts(a.dtype),
        "B_PARTS": parts((b or a).dtype),
        "IS_UPPER": s.is_triangular,
    }
    for lengths, own in walks(p, arrays, s.repeats):
        columns = s.columns.length, width * PANELS_PER_PROGRAM
        programs = ceil_div(math.prod(lengths), r.matrices) * ceil_div(*columns)
        arguments = given | own | {"shape": opaque([*lengths, *columns])}
        launches.append(
            GridLaunch(solve_resident, programs, arguments, r.warps, registers=REGISTERS)
        )
    return reported(p, launches, s.failure)
