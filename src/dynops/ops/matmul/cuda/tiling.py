"""The launch of a matrix product, with its tile chosen from the shape."""

from typing import NamedTuple

from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.core.tiling import ceil_div
from dynops.ops.matmul.cuda.blocked import matmul_blocked
from dynops.ops.matmul.settings import Settings, resolve
from dynops.runtime.cuda.launch import Address, Argument, Gpu, Launch


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def choose_tile(s: Settings, gpu: Gpu) -> Tile:
    return Tile(64, 64, 32, 4, 3)


def launch_with(s: Settings, chosen: Tile, gpu: Gpu) -> Launch:
    axes = s.axes[::-1]
    arguments: dict[str, Argument] = {
        "m": s.m,
        "n": s.n,
        "k": s.k,
        "inner_lengths": tuple(axis.length for axis in axes[:-1]),
        "ROWS": chosen.rows,
        "COLUMNS": chosen.columns,
        "DEPTH": chosen.depth,
        "PRECISION": gpu.dot_precision(s.real),
    }
    for name, matrix in {"a": s.a, "b": s.b, "out": s.c}.items():
        strides = matrix.row_stride, matrix.column_stride
        strides += tuple(axis.strides[matrix.operand] for axis in axes)
        arguments[name] = Address(name, matrix.dtype)
        arguments[f"{name}_strides"] = tuple(step // matrix.dtype.itemsize for step in strides)
    programs = s.batch * ceil_div(s.m, chosen.rows) * ceil_div(s.n, chosen.columns)
    return Launch(matmul_blocked, programs, arguments, chosen.warps, chosen.stages)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[Launch]:
    s = resolve(call, outputs[0])
    return [launch_with(s, choose_tile(s, gpu), gpu)]
