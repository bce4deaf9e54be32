"""The launches of `logdet` and `slogdet`. Only n and the dtype choose the strategy."""

import math

import numpy as np

from dynops.core.dtypes import DType, compute_dtype, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.logdet.cuda.blocked import STATE_SIZE, factor_panel, schur_complement
from dynops.ops.logdet.cuda.fallback import logdet_fallback
from dynops.ops.logdet.cuda.resident import logdet_resident
from dynops.runtime.cuda.launch import (
    LEAST_DOT_SIDE,
    Argument,
    Gpu,
    GridLaunch,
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
RESIDENT_WARPS = 1
PHASES = 4  # in which the rows narrow; each is compiled apart
PANEL_BYTES, PANEL_ROW_BYTES, LEAST_PANEL_ROWS, PANEL_THREADS = 128 << 10, 128, 64, 512
UPDATE_TILES = {4: 64, 8: 32, 16: 32}
WORKSPACE_BYTES = 256 << 20  # for the matrices that are in work at once, if there are several
FALLBACK_TILE, FALLBACK_SCAN = 16, 256
INT32, DOUBLE = np.dtype(np.int32), np.dtype(np.float64)


def _resident(a: Spec, side: int, group: int, given: dict[str, Argument], gpu: Gpu) -> GridLaunch:
    matrices = RESIDENT_WARPS * gpu.warp_size // group
    reach = matrices * batch_stride(a, 2) + power_of_two(side) * sum(element_strides(a)[-2:])
    arguments = given | {"SIDE": side, "GROUP": group, "MATRICES": matrices}
    arguments |= {"STEP": max(1, side // PHASES), "IS_VAST": reach * parts(a.dtype) >= 2**31}
    programs = ceil_div(math.prod(a.shape[:-2]), matrices)
    return GridLaunch(logdet_resident, programs, arguments, RESIDENT_WARPS)


def _blocked(a: Spec, real: DType, given: dict[str, Argument], gpu: Gpu) -> list[GridLaunch]:
    n, count, entry_parts = a.shape[-1], math.prod(a.shape[:-2]), parts(a.dtype)
    entry_bytes, pitch = entry_parts * real.itemsize, ceil_div(n, 16) * 16
    chunk = max(1, min(count, WORKSPACE_BYTES // (2 * n * pitch * entry_bytes)))
    widest, side = PANEL_ROW_BYTES // entry_bytes, UPDATE_TILES[entry_bytes]
    buffers = [Scratch(name, real, chunk * n * pitch * entry_parts) for name in ("even", "odd")]
    given = given | {
        "weights": Scratch("weights", real, chunk * widest * n * entry_parts),
        "order": Scratch("order", INT32, chunk * n),
        "states": Scratch("states", DOUBLE, chunk * STATE_SIZE.value),
        "pitch": pitch,
        "TILE": side,
        "DEPTH": max(widest, LEAST_DOT_SIDE),
        "PRECISION": gpu.dot_precision(real),
    }
    steps = []
    for first in range(0, count, chunk):
        offset, matrices = first * batch_stride(a, 2) * a.dtype.itemsize, min(chunk, count - first)
        own: dict[str, Argument] = given | {"source": address("a", a, offset), "first": first}
        size = n
        while size > 0:
            rows = max(power_of_two(size), LEAST_PANEL_ROWS)
            width = min(widest, PANEL_BYTES // (rows * entry_bytes))
            own |= {
                "size": size,
                "ROWS": rows,
                "WIDTH": width,
                "width": width,
                "target": buffers[0],
            }
            warps, size = min(rows, PANEL_THREADS) // gpu.warp_size, max(0, size - width)
            steps += [
                GridLaunch.of(factor_panel, matrices, own, warps),
                GridLaunch.of(schur_complement, matrices * ceil_div(size, side) ** 2, own),
            ]
            own |= {"source": buffers[0], "matrix_stride": n * pitch}
            own |= {"row_stride": pitch, "column_stride": 1}
            buffers.reverse()
    return steps


def _fallback(a: Spec, given: dict[str, Argument], gpu: Gpu) -> GridLaunch:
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
    return GridLaunch(logdet_fallback, programs, arguments)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[GridLaunch]:
    """The results are contiguous."""
    a, is_signed = call.inputs["a"], len(outputs) == 2
    n, count, real = a.shape[-1], math.prod(a.shape[:-2]), compute_dtype(a.dtype)
    if a.dtype.kind in "biu":
        raise InvalidTypeError(f"logdet: a has dtype {a.dtype}, but a GPU takes only floats.")
    if n > LARGEST_N:
        raise InvalidValueError(
            f"logdet: a has shape {a.shape}, but a GPU takes n up to {LARGEST_N}."
        )
    given: dict[str, Argument] = {
        "a": address("a", a),
        "signs": address("sign", outputs[0]) if is_signed else None,
        "logs": address("logabsdet" if is_signed else "out", outputs[-1]),
        "at_risk": Scratch("at risk", np.dtype(np.int8), count),
        "matrix_stride": batch_stride(a, 2),
        "row_stride": element_strides(a)[-2],
        "column_stride": element_strides(a)[-1],
        "count": count,
        "n": n,
        "PARTS": parts(a.dtype),
    }
    groups = RESIDENT[parts(a.dtype) * real.itemsize]
    if side := next((side for side in groups if side >= n), None):
        return [_resident(a, side, groups[side], given, gpu), _fallback(a, given, gpu)]
    return [*_blocked(a, real, given, gpu), _fallback(a, given, gpu)]
