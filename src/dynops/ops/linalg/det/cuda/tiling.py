"""The launches of `logdet`, `slogdet` and `det`. Only n and the dtype choose the strategy."""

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
PHASES = 4  # how often a resident matrix's rows narrow; each width is compiled apart
PANEL_BYTES, PANEL_ROW_BYTES, LEAST_PANEL_ROWS, PANEL_THREADS = 128 << 10, 128, 64, 256
UPDATE_TILES = {4: 64, 8: 32, 16: 32}  # their sides, by the size of an entry in bytes
WORKSPACE_BYTES = 256 << 20  # for the matrices that are in work at once, if there are several
FALLBACK_TILE, FALLBACK_SCAN, FALLBACK_REGISTERS = 16, 256, 128
RESULTS = {  # the kernels' arguments, and the outputs that they get
    "logdet": [("logs", "out")],
    "slogdet": [("signs", "sign"), ("logs", "logabsdet")],
    "det": [("signs", "out")],
}
INT32, DOUBLE = np.dtype(np.int32), np.dtype(np.float64)


class GpuBatch(NamedTuple):
    """A call's matrices, and how large ones go through the workspace, a chunk at a time."""

    a: Spec
    real: DType  # that it is computed in
    n: int
    batch: int  # the number of matrices

    @property
    def entry_bytes(self) -> int:
        return parts(self.a.dtype) * self.real.itemsize

    @property
    def pitch(self) -> int:
        """The entries from one row of a buffer to the next."""
        return ceil_div(self.n, 16) * 16

    @property
    def chunk(self) -> int:
        """How many matrices are in the workspace at once."""
        room = WORKSPACE_BYTES // (2 * self.n * self.pitch * self.entry_bytes)
        return max(1, min(self.batch, room))

    @property
    def widest(self) -> int:
        """The most columns that a panel can have."""
        return PANEL_ROW_BYTES // self.entry_bytes

    @property
    def tile(self) -> int:
        """The side of the tiles in which the rest of a matrix is updated."""
        return UPDATE_TILES[self.entry_bytes]

    def region(self, name: str, entries: int) -> Scratch:
        """A region with so many entries for each matrix of a chunk."""
        return Scratch(name, self.real, self.chunk * entries * parts(self.a.dtype))

    def buffers(self) -> list[Scratch]:
        """Two buffers. Each panel's update reads one of them and writes the other."""
        return [self.region(name, self.n * self.pitch) for name in ("even", "odd")]

    def panel(
        self, size: int, gpu: GpuProperties, nbytes: int = PANEL_BYTES
    ) -> tuple[int, int, int]:
        """Return the padded rows, the columns and the warps of a panel with `size` rows."""
        rows = max(power_of_two(size), LEAST_PANEL_ROWS)
        width = max(1, min(self.widest, nbytes // (rows * self.entry_bytes)))
        return rows, width, min(rows, PANEL_THREADS) // gpu.warp_size

    def chunks(
        self, given: dict[str, Argument], gpu: GpuProperties
    ) -> Iterator[tuple[int, dict[str, Argument]]]:
        """Yield each chunk's number of matrices, and the arguments that read it from the input."""
        a, count = self.a, self.batch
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
        """The arguments that make a buffer the source of the next launches."""
        strides = {"matrix_stride": self.n * self.pitch, "row_stride": self.pitch}
        return {"source": buffer, **strides, "column_stride": 1}


def _resident(
    b: GpuBatch, side: int, group: int, given: dict[str, Argument], gpu: GpuProperties, warps: int
) -> GridLaunch:
    """The launch for matrices that are padded to `side`, with `group` threads to each."""
    a, matrices = b.a, warps * gpu.warp_size // group
    reach = matrices * batch_stride("a", a, 2) + power_of_two(side) * sum(element_strides(a)[-2:])
    arguments = given | {"SIDE": side, "GROUP": group, "MATRICES": matrices}
    arguments |= {"STEP": max(1, side // PHASES), "IS_VAST": reach * parts(a.dtype) >= 2**31}
    return GridLaunch(logdet_resident, ceil_div(b.batch, matrices), arguments, warps)


def _blocked(b: GpuBatch, given: dict[str, Argument], gpu: GpuProperties) -> list[GridLaunch]:
    """Two launches for each panel: one factors it, and one computes the Schur complement."""
    n, buffers, steps = b.n, b.buffers(), list[GridLaunch]()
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


def _fallback(b: GpuBatch, given: dict[str, Argument], gpu: GpuProperties) -> GridLaunch:
    """The launch that scans the flags and factors again the matrices that need it."""
    size = (b.n + 2) * b.n * parts(b.a.dtype)
    room = max(1, WORKSPACE_BYTES // max(1, size * DOUBLE.itemsize))
    programs = min(b.batch, room, 4 * gpu.multiprocessors)
    arguments: dict[str, Argument] = given | {
        "buffers": Scratch("fallback", DOUBLE, programs * size),
        "exponents": Scratch("exponents", INT32, programs * 2 * b.n),
        "SCAN": FALLBACK_SCAN,
        "TILE": FALLBACK_TILE,
    }
    return GridLaunch(logdet_fallback, programs, arguments, registers=FALLBACK_REGISTERS)


def matrices_of(call: Call) -> tuple[GpuBatch, dict[str, Argument]]:
    """Describe the input, and return the kernels' arguments that read it."""
    check_order(call, LARGEST_N)
    a = call.inputs["a"]
    a = Spec(a.shape, np.uint8, a.strides) if a.dtype.kind == "b" else a
    b = GpuBatch(a, real_dtype(a.dtype), a.shape[-1], math.prod(a.shape[:-2]))
    given: dict[str, Argument] = {
        "matrix_stride": batch_stride("a", a, 2),
        "row_stride": element_strides(a)[-2],
        "column_stride": element_strides(a)[-1],
        "count": b.batch,
        "n": b.n,
        "PARTS": parts(a.dtype),
    }
    return b, given


def dense(name: str, spec: Spec) -> Argument:
    """The address of an output that the kernels can only write in C order."""
    if spec != Spec(spec.shape, spec.dtype):
        raise NeedsDense(name)
    return address(name, spec)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, warps: int) -> GpuTiling:
    b, given = matrices_of(call)
    results = RESULTS[call.operator]
    given |= {
        "a": address("a", b.a),
        "signs": None,
        "logs": None,
        **{key: dense(own, out) for (key, own), out in zip(results, outputs, strict=True)},
        "fallback_flags": Scratch("fallback flags", np.dtype(np.int8), b.batch),
    }
    groups, fallback = RESIDENT[b.entry_bytes], _fallback(b, given, gpu)
    if side := next((side for side in groups if side >= b.n), None):
        why = f"a matrix fits in the registers of {show_count(groups[side], 'thread')}"
        launch = _resident(b, side, groups[side], given, gpu, warps)
        return GpuTiling("resident", why, [launch, fallback])
    return GpuTiling("blocked", f"n is above {max(groups)}", [*_blocked(b, given, gpu), fallback])
