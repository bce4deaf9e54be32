"""The launches of `cholesky`. Only n chooses the strategy."""

from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.batch.cuda.tiling import (
    ALL_REGISTERS,
    batch_arguments,
    failure_report,
    matrix_stride,
)
from dynops.ops.linalg.batch.settings import IN_OUT
from dynops.ops.linalg.cholesky.cuda.kernels import cholesky_panel, cholesky_resident, store_factors
from dynops.ops.linalg.cholesky.settings import resolve
from dynops.ops.linalg.lu.cuda import tiling as lu
from dynops.runtime.cuda.launch import (
    GpuProperties,
    GpuTiling,
    GridLaunch,
    address,
    power_of_two,
)
from dynops.runtime.cuda.sizes import opaque

LEAST_SIDE, LARGEST_RESIDENT = 4, 64
ENTRIES_PER_THREAD, LEAST_THREADS, MOST_THREADS = 8, 128, 256


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    (a, out_strides), (out,) = resolve(call, outputs), outputs
    given = batch_arguments(call, a) | {"out": address("out", out)}
    strides = matrix_stride(a, "out", IN_OUT), *out_strides
    given["out_strides"] = opaque(stride // out.dtype.itemsize for stride in strides)
    if a.n > LARGEST_RESIDENT:
        steps = list[GridLaunch]()
        for count, own in lu.factor_chunks(call, a, given):
            steps += lu.panel_launches(cholesky_panel, a, count, own, gpu)
            steps.append(GridLaunch(store_factors, count * ceil_div(a.n, lu.TILE), own))
        return GpuTiling("blocked", f"n is above {LARGEST_RESIDENT}", [*steps, *failure_report(a)])

    side = max(LEAST_SIDE, power_of_two(a.n))
    threads = min(max(LEAST_THREADS, side**2 // ENTRIES_PER_THREAD), MOST_THREADS)
    matrices = max(1, threads * ENTRIES_PER_THREAD // side**2)  # in a program
    given |= {"SIDE": side, "MATRICES": matrices}
    programs, warps = ceil_div(a.batch, matrices), threads // gpu.warp_size
    launch = GridLaunch(cholesky_resident, programs, given, warps, registers=ALL_REGISTERS)
    why = "a matrix fits in a program's registers"
    return GpuTiling("resident", why, [launch, *failure_report(a)])
