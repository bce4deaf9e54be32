"""The launches of an LU. Only n and the dtype choose the strategy and the tiles."""

from collections.abc import Iterator

import numpy as np

from dynops.core.errors import show_count
from dynops.core.prototype import Call
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cuda.tiling import (
    ALL_REGISTERS,
    Arguments,
    chunks,
    matrix_stride,
    room_for,
)
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.ops.linalg.lu.cuda.blocked import (
    copy_matrices,
    factor_panel,
    flag_matrices,
    schur_complement,
)
from dynops.ops.linalg.lu.cuda.fallback import TABLES
from dynops.runtime.cuda.launch import (
    LEAST_DOT_SIDE,
    GpuProperties,
    GridLaunch,
    JitFunction,
    Scratch,
    power_of_two,
)

# For each size of an entry in bytes: the sides that n is padded to, and the threads that share one.
RESIDENT = {
    4: {2: 1, 3: 1, 4: 1, 6: 2, 8: 2, 12: 4, 16: 8, 24: 8, 32: 8, 48: 16, 64: 32},
    8: {2: 1, 3: 1, 4: 2, 6: 2, 8: 4, 12: 4, 16: 8, 24: 8, 32: 32},
    16: {2: 1, 3: 1, 4: 2, 8: 8, 16: 16, 32: 32},
}
WIDTH, LINE = 32, 128  # a panel's columns, and how many entries of a line a step takes at once
PANEL_THREADS = 256
TILE, UPDATE_TILES = 32, {4: 64, 8: 32, 16: 32}  # the latter by the size of an entry in bytes
FALLBACK_TILE, FALLBACKS_PER_MULTIPROCESSOR = LEAST_DOT_SIDE, 3
INT32, INT64, DOUBLE = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)


def resident_side(a: SquareBatch) -> int | None:
    """The side that the resident strategy pads n to, or None if n is too large for it."""
    return next((side for side in RESIDENT[a.computed.nbytes] if side >= a.n), None)


def strategy_of(a: SquareBatch) -> tuple[str, str]:
    """The name of the strategy, and the reason for it."""
    groups = RESIDENT[a.computed.nbytes]
    if side := resident_side(a):
        return "resident", f"a matrix fits in the registers of {show_count(groups[side], 'thread')}"
    return "blocked", f"n is above {max(groups)}"


def resident_launch(
    kernel: JitFunction,
    a: SquareBatch,
    count: int,
    given: Arguments,
    gpu: GpuProperties,
    warps: int,
) -> GridLaunch:
    """Launch a kernel that calls `factor_in_registers` on `count` matrices."""
    side = resident_side(a) or 0
    group = RESIDENT[a.computed.nbytes][side]
    matrices = warps * gpu.warp_size // group
    reach = matrices * matrix_stride(a) + power_of_two(side) * (a.row_stride + a.column_stride)
    is_vast = reach // a.stored.dtype.itemsize >= 2**31
    tile: Arguments = {"SIDE": side, "GROUP": group, "MATRICES": matrices, "IS_VAST": is_vast}
    return GridLaunch(kernel, ceil_div(count, matrices), given | tile, warps)


def factor_chunks(call: Call, a: SquareBatch, given: Arguments) -> Iterator[tuple[int, Arguments]]:
    """Yield the length and the arguments of each chunk whose factors fit in the workspace."""
    length = room_for(a.batch, a.n**2 * a.computed.nbytes)
    regions: Arguments = {
        "factors": Scratch("factors", a.real, length * a.n**2 * a.parts),
        "orders": Scratch("orders", INT32, length * (a.n + 1)),
        "surveys": Scratch("surveys", INT64, length * 2 * a.n),
    }
    for count, own in chunks(call, a, length):
        yield count, given | regions | own | {"WIDTH": WIDTH, "LINE": LINE, "TILE": TILE}


def panel_launches(
    kernel: JitFunction, a: SquareBatch, count: int, given: Arguments, gpu: GpuProperties
) -> list[GridLaunch]:
    """Copy a chunk into the workspace, and then run `kernel` and an update for each panel."""
    steps = [GridLaunch(copy_matrices, count * ceil_div(a.n, TILE), given)]
    tile = UPDATE_TILES[a.computed.nbytes]
    given = given | {"TILE": tile, "is_hermitian": int(kernel is not factor_panel)}
    for start in range(0, a.n, WIDTH):
        own, tiles = given | {"start": start}, ceil_div(max(0, a.n - start - WIDTH), tile)
        steps.append(GridLaunch(kernel, count, own, PANEL_THREADS // gpu.warp_size))
        steps.append(GridLaunch(schur_complement, count * tiles**2, own))
    return steps


def blocked_launches(
    a: SquareBatch, count: int, given: Arguments, gpu: GpuProperties
) -> list[GridLaunch]:
    """Factor a chunk in the workspace, and flag the matrices that need the fallback."""
    factoring = panel_launches(factor_panel, a, count, given, gpu)
    return [*factoring, GridLaunch(flag_matrices, count, given)]


def fallback_launch(
    kernel: JitFunction, a: SquareBatch, given: Arguments, gpu: GpuProperties
) -> GridLaunch:
    """Launch a kernel that scans the flags and calls `factor_carefully`."""
    size, most = a.n**2 * a.parts, FALLBACKS_PER_MULTIPROCESSOR * gpu.multiprocessors
    programs = room_for(min(a.batch, most), size * DOUBLE.itemsize)
    own: Arguments = {
        "factors": Scratch("fallback factors", DOUBLE, programs * size),
        "orders": Scratch("fallback orders", INT32, programs * (a.n + 1)),
        "tables": Scratch("fallback tables", INT64, programs * TABLES.value * a.n),
        "strips": Scratch("fallback strips", DOUBLE, programs * a.n * FALLBACK_TILE * a.parts),
        "TILE": FALLBACK_TILE,
    }
    return GridLaunch(kernel, programs, given | own, registers=ALL_REGISTERS)
