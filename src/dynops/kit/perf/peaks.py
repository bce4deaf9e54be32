"""Measuring a device's limits: its peak rates of arithmetic and of copying."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dynops.compiler import Bytes, Pointer, kernel, pack_list, simd
from dynops.compiler.bounds import leave_unchecked
from dynops.compiler.records import address
from dynops.compiler.simd import VectorType
from dynops.core.device import host_device
from dynops.core.dtypes import DType, part_dtype
from dynops.core.forking import import_whole
from dynops.core.spec import ceil_div
from dynops.kit.perf.timing import Contender, OnGpu
from dynops.kit.verify.guards import gpu_of
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.steps import Launch, Runner
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.cpu.tiling import CpuTiling, Step

CHAINS, STEPS, TRIALS = 12, 10_000_000, 15
COPY_TILE_BYTES, COPY_TILE_NANOSECONDS = 4096, 400


@kernel
def spin(memory: Bytes, steps: int, *, vector: VectorType) -> None:
    """Run independent chains of fused multiply-adds in registers, to keep the FMA units full."""
    leave_unchecked()
    factor, sums = vector.load(memory), tuple(map(vector.splat, range(CHAINS)))
    for _ in range(steps):
        sums = tuple(simd.fma(factor, factor, total) for total in sums)
    simd.store(memory, sum(sums[1:], sums[0]))


@functools.cache
def fma_peak(dtype: str) -> float:
    """Measure the CPU's peak in GFLOP/s: the best of several trials of `spin` on every thread."""
    vector = VectorType(np.dtype(dtype), host_device().lanes(np.dtype(dtype).itemsize))
    routine, threads = spin.compile(vector=vector).function, get_num_threads()

    def work(_: int) -> None:
        memory = np.ones(vector.lanes, dtype)
        routine(memory.ctypes.data, STEPS)

    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIALS):
            begin = time.perf_counter()
            list(pool.map(work, range(threads)))
            seconds.append(time.perf_counter() - begin)
    return 2 * vector.lanes * CHAINS * STEPS * threads / min(seconds) / 1e9


@kernel
def copy(
    _: Bytes, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: VectorType
) -> None:
    """Copy tiles from the first operand to the second."""
    leave_unchecked()
    source, target = operands[0], operands[1]
    for offset in range(first * COPY_TILE_BYTES, stop * COPY_TILE_BYTES, vector.nbytes):
        simd.store(target + offset, vector.load(source + offset))


def arithmetic_peak(dtypes: Sequence[DType], backend: Backend) -> float:
    """Measure a device's peak in GFLOP/s, for inputs of these dtypes."""
    reals = [part_dtype(dtype) for dtype in dtypes]
    widest = "float64" if any(real.itemsize == 8 for real in reals) else "float32"
    if not (gpu := gpu_of(backend)):
        return fma_peak(widest)
    are_halves = all(real.itemsize == 2 for real in reals)
    peak = import_whole("dynops.runtime.cuda.peak").matrix_peak
    return float(peak(gpu, np.dtype("float16" if are_halves else widest)))


def copying(nbytes: int, backend: Backend) -> Contender:
    """A function that copies on all of a device's cores, moving `nbytes` in reads plus writes."""
    if gpu := gpu_of(backend):
        source, target = (gpu.empty(ceil_div(nbytes, 2)) for _ in range(2))
        return OnGpu(functools.partial(target.copy_, source), gpu)
    tiles = ceil_div(nbytes, 2 * COPY_TILE_BYTES)
    step = Step("copy", "", tiles, COPY_TILE_NANOSECONDS, get_num_threads())
    routine = copy.compile(vector=VectorType(np.dtype(np.uint8), host_device().lanes(1)))
    runner = Runner.of(step, Launch(routine, pack_list([])), CpuTiling("", "", (step,), ()))
    arrays = np.ones((2, (tiles + 1) * COPY_TILE_BYTES), np.uint8)
    starts = [address(array) + -address(array) % COPY_TILE_BYTES for array in arrays]
    operands = np.array([*starts, 0], np.uintp).tobytes()
    return lambda _keep_alive=arrays: runner.run(operands)  # type: ignore[misc]
