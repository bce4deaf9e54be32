"""The launches of `logdet`, `slogdet` and `det`. Only n and the dtype choose."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import DType, parts
from dynops.core.errors import show_count
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.batch.cuda.tiling import check_order
from dynops.ops.linalg.batch.settings import real_dtype
from dynops.ops.linalg.det.cuda.blocked import STATE_SIZE, factor_panel, schur_complement
from dynops.ops.linalg.det.cuda.fallback import logdet_fallback
from dynops.ops.linalg.det.cuda.resident import logdet_resident
from dynops.runtime.cuda.launch import (
    LEAST_DOT_SIDE,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    NeedsDense,
    Scratch,
    address,
    batch_stride,
    element_strides,
    power_of_two,
)

LARGEST_N = 8192
# For each size of an entry in bytes: the sides that n is padded to, and the threads that share one.
RESIDENT = {
    4: {2: 1, 3: 1, 4: 1, 6: 2, 8: 2, 12: 4, 16: 8, 24: 8, 32: 8, 48: 16, 64: 32},
    8: {2: 1, 3: 1, 4: 2, 6: 2, 8: 4, 12: 4, 16: 8, 24: 8, 32: 32},
    16: {2: 1, 3: 1, 4: 2, 8: 8, 16: 16, 32: 32},
}
CHOICES = {"warps": (1, 2, 4)}  # of a program whose matrices are resident
PHASES = 4  # in which the rows narrow; each is compiled apart
PANEL_BYTES, PANEL_ROW_BYTES, LEAST_PANEL_ROWS, PANEL_THREADS = 128 << 10, 128, 64, 256
UPDATE_TILES = {4: 64, 8: 32, 16: 32}
WORKSPACE_BYTES = 256 << 20  # for the matrices that are in work at once, if there are several
FALLBACK_TILE, FALLBACK_SCAN, FALLBACK_REGISTERS = 16, 256, 128
RESULTS = {  # the kernels' arguments, and the outputs that they get
    "logdet": [("logs", "out")],
    "slogdet": [("signs", "sign"), ("logs", "logabsdet")],
    "det": [("signs", "out")],
}
INT32, DOUBLE = np.dtype(np.int32), np.dtype(np.float64)


def _resident(
    a: Spec, side: int, group: int, given: dict[str, Argument], gpu: GpuProperties, warps: int
) -> GridLaunch:
    matrices = warps * gpu.warp_size // group
    reach = matrices * batch_stride("a", a, 2) + power_of_two(side) * sum(element_strides(a)[-2:])
    arguments = given | {"SIDE": side, "GROUP": group, "MATRICES": matrices}
    arguments |= {"STEP": max(1, side // PHASES), "IS_VAST": reach * parts(a.dtype) >= 2**31}
    programs = ceil_div(math.prod(a.shape[:-2]), matrices)
    return GridLaunch(logdet_resident, programs, arguments, warps)


class Blocking(NamedTuple):
    """How large matrices go through the workspace, a chunk of the batch at a time."""

    a: Spec
    real: DType

    @property
    def entry_bytes(self) -> int:
        return parts(self.a.dtype) * self.real.itemsize

    @property
    def pitch(self) -> int:
        return ceil_div(self.a.shape[-1], 16) * 16

    @property
    def chunk(self) -> int:
        room = WORKSPACE_BYTES // (2 * self.a.shape[-1] * self.pitch * self.entry_bytes)
        return max(1, min(math.prod(self.a.shape[:-2]), room))

    @property
    def widest(self) -> int:
        return PANEL_ROW_BYTES // self.entry_bytes

    @property
    def tile(self) -> int:
        return UPDATE_TILES[self.entry_bytes]

    def region(self, name: str, entries: int) -> Scratch:
        """With so many entries for each matrix of a chunk."""
        return Scratch(name, self.real, self.chunk * entries * parts(self.a.dtype))

    def buffers(self) -> list[Scratch]:
        return [self.region(name, self.a.shape[-1] * self.pitch) for name in ("even", "odd")]

    def panel(
        self, size: int, gpu: GpuProperties, nbytes: int = PANEL_BYTES
    ) -> tuple[int, int, int]:
        """Its rows, padded; its columns; and its warps."""
        rows = max(power_of_two(size), LEAST_PANEL_ROWS)
        width = max(1, min(self.widest, nbytes // (rows * self.entry_bytes)))
        return rows, width, min(rows, PANEL_THREADS) // gpu.warp_size

    def chunks(
        self, given: dict[str, Argument], gpu: GpuProperties
    ) -> Iterator[tuple[int, dict[str, Argument]]]:
        """How many matrices each has, and the arguments that read them from the input."""
        a, count = self.a, math.prod(self.a.shape[:-2])
        given = given | {
            "pitch": self.pitch,
            "TILE": self.tile,
            "PRECISION": gpu.dot_precision(self.real),
        }
        given["DEPTH"] = max(self.widest, LEAST_DOT_SIDE)
        for first in range(0, count, self.chunk):
            offset = first * batch_stride("a", a, 2) * a.dtype.itemsize
            own: dict[str, Argument] = {"source": address("a", a, offset), "first": first}
            yield min(self.chunk, count - first), given | own

    def reading(self, buffer: Scratch) -> dict[str, Argument]:
        strides = {"matrix_stride": self.a.shape[-1] * self.pitch, "row_stride": self.pitch}
        return {"source": buffer, **strides, "column_stride": 1}


def _blocked(b: Blocking, given: dict[str, Argument], gpu: GpuProperties) -> list[GridLaunch]:
    n, buffers, steps = b.a.shape[-1], b.buffers(), list[GridLaunch]()
    given = given | {
        "weights": b.region("weights", b.widest * n),
        "order": Scratch("order", INT32, b.chunk * n),
        "states": Scratch("states", DOUBLE, b.chunk * STATE_SIZE.value),
    }
    for matrices, own in b.chunks(given, gpu):
        size = n
        while size > 0:
            rows, width, warps = b.panel(size, gpu)
            own = own | {"size": size, "target": buffers[0]}
            own |= {"ROWS": rows, "WIDTH": width, "width": width}
            size = max(0, size - width)
            steps += [
                GridLaunch(factor_panel, matrices, own, warps),
                GridLaunch(schur_complement, matrices * ceil_div(size, b.tile) ** 2, own),
            ]
            own = own | b.reading(buffers[0])
            buffers.reverse()
    return steps


def _fallback(a: Spec, given: dict[str, Argument], gpu: GpuProperties) -> GridLaunch:
    n, count = a.shape[-1], math.prod(a.shape[:-2])
    size = (n + 2) * n * parts(a.dtype)
    room = max(1, WORKSPACE_BYTES // max(1, size * DOUBLE.itemsize))
    programs = min(count, room, 4 * gpu.multiprocessors)
    arguments: dict[str, Argument] = given | {
        "buffers": Scratch("fallback", DOUBLE, programs * size),
        "exponents": Scratch("exponents", INT32, programs * 2 * n),
        "SCAN": FALLBACK_SCAN,
        "TILE": FALLBACK_TILE,
    }
    return GridLaunch(logdet_fallback, programs, arguments, registers=FALLBACK_REGISTERS)


def matrices_of(call: Call) -> tuple[Spec, DType, dict[str, Argument]]:
    """The input, the dtype that it is computed in, and how to read it."""
    check_order(call, LARGEST_N)
    a = call.inputs["a"]
    a = Spec(a.shape, np.uint8, a.strides) if a.dtype.kind == "b" else a
    given: dict[str, Argument] = {
        "matrix_stride": batch_stride("a", a, 2),
        "row_stride": element_strides(a)[-2],
        "column_stride": element_strides(a)[-1],
        "count": math.prod(a.shape[:-2]),
        "n": a.shape[-1],
        "PARTS": parts(a.dtype),
    }
    return a, real_dtype(a.dtype), given


def dense(name: str, spec: Spec) -> Argument:
    if spec != Spec(spec.shape, spec.dtype):
        raise NeedsDense(name)
    return address(name, spec)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, warps: int) -> GpuTiling:
    a, real, given = matrices_of(call)
    results = RESULTS[call.operator]
    given |= {
        "a": address("a", a),
        "signs": None,
        "logs": None,
        **{key: dense(own, out) for (key, own), out in zip(results, outputs, strict=True)},
        "at_risk": Scratch("at risk", np.dtype(np.int8), math.prod(a.shape[:-2])),
    }
    groups, fallback = RESIDENT[parts(a.dtype) * real.itemsize], _fallback(a, given, gpu)
    if side := next((side for side in groups if side >= a.shape[-1]), None):
        why = f"a matrix fits in the registers of {show_count(groups[side], 'thread')}"
        return GpuTiling(
            "resident", why, [_resident(a, side, groups[side], given, gpu, warps), fallback]
        )
    steps = [*_blocked(Blocking(a, real), given, gpu), fallback]
    return GpuTiling("blocked", f"n is above {max(groups)}", steps)
