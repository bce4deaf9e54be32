"""Timing on a machine whose speed drifts, and the measurement of its two limits."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dynops.compiler import Bytes, Pointer, Value, kernel, pack_list, simd
from dynops.compiler.records import address
from dynops.compiler.simd import VectorType
from dynops.core.device import host_device
from dynops.core.dtypes import DType, part_dtype
from dynops.core.forking import import_whole
from dynops.core.operator import Case, OpDef
from dynops.core.spec import allocate, ceil_div
from dynops.kit.verify.calls import Arrays, placed, plan_for
from dynops.kit.verify.guards import gpu_of
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.cpu.steps import Launch, Runner
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.cpu.tiling import CpuTiling, Step
from dynops.runtime.plan import Plan

if TYPE_CHECKING:
    from dynops.runtime.cuda.gpu import Gpu

BURST_SECONDS = 0.004
MOST_ENQUEUED, HEAD_START = 50, 1.5  # the GPU waits this many times what the host should need

Contender = Callable[[], object]


@dataclass
class OnGpu:
    """A contender that only enqueues its work, which is then timed by events."""

    enqueue: Contender
    gpu: "Gpu"

    def __call__(self) -> object:
        return self.enqueue()

    def seconds(self) -> float:
        once = self.gpu.burst([self.enqueue], 0)
        count = math.ceil(min(BURST_SECONDS / once.on_gpu, MOST_ENQUEUED))
        return (
            self.gpu.burst([self.enqueue] * count, HEAD_START * count * once.on_host).on_gpu / count
        )


def on_device(contender: Contender, backend: Backend) -> Contender:
    return OnGpu(contender, gpu) if (gpu := gpu_of(backend)) else contender


def buffers_for(plan: Plan, backend: Backend) -> tuple[tuple[object, ...], object]:
    """Its outputs, and its workspace."""
    outs, gpu = tuple(plan._programs[0].allocate(as_tensors=False)), gpu_of(backend)
    return outs, (gpu.empty if gpu else allocate)(plan.workspace_size)


def ready_to_run(operator: OpDef, case: Case, inputs: Arrays, backend: Backend = CPU) -> Contender:
    """Phase two alone, with its buffers allocated."""
    plan, arrays = (
        plan_for(operator, case, inputs, backend=backend),
        placed(operator, inputs, backend),
    )
    outs, workspace = buffers_for(plan, backend)
    return on_device(lambda: plan.run(*arrays, out=outs, workspace=workspace), backend)


def burst(contender: Contender) -> float:
    """The median of some calls, in seconds, after one that warms the caches."""
    if isinstance(contender, OnGpu):
        contender()
        return contender.seconds()
    contender()
    times, deadline = list[float](), time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < deadline or not times:
        contender()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(contenders: Sequence[Contender], rounds: int, pause: float = 0) -> list[list[float]]:
    """Each one's time in each round. The order flips, so that nobody always goes first."""
    times: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds):
        for index in range(len(contenders))[:: -1 if number % 2 else 1]:
            time.sleep(pause)
            times[index].append(burst(contenders[index]))
    return times


def median_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    """Of times from the same rounds, which cancels drift."""
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


CHAINS, STEPS, TRIALS = 12, 10_000_000, 15
COPY_TILE_BYTES, COPY_TILE_NANOSECONDS = 4096, 400


def start(vector: VectorType) -> tuple[Value, ...]:
    return tuple(vector.splat(chain) for chain in range(CHAINS))


def step(sums: tuple[Value, ...], factor: Value) -> tuple[Value, ...]:
    return tuple(simd.fma(factor, factor, total) for total in sums)


def finish(memory: Bytes, sums: tuple[Value, ...]) -> None:
    simd.store(memory, sum(sums[1:], sums[0]))


@kernel
def spin(memory: Bytes, steps: int, *, vector: VectorType) -> None:
    factor, sums = vector.load(memory), start(vector)
    for _ in range(steps):
        sums = step(sums, factor)
    finish(memory, sums)


@functools.cache
def fma_peak(dtype: str) -> float:
    """In GFLOP/s: independent chains on every thread, the best of several trials."""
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
    source, target = operands[0], operands[1]
    for offset in range(first * COPY_TILE_BYTES, stop * COPY_TILE_BYTES, vector.nbytes):
        simd.store(target + offset, vector.load(source + offset))


def arithmetic_peak(dtypes: Sequence[DType], backend: Backend) -> float:
    """In GFLOP/s, for inputs of these dtypes."""
    reals = [part_dtype(dtype) for dtype in dtypes]
    widest = "float64" if any(real.itemsize == 8 for real in reals) else "float32"
    if not (gpu := gpu_of(backend)):
        return fma_peak(widest)
    are_halves = all(real.itemsize == 2 for real in reals)
    peak = import_whole("dynops.runtime.cuda.peak").matrix_peak
    return float(peak(gpu, np.dtype("float16" if are_halves else widest)))


def copying(nbytes: int, backend: Backend = CPU) -> Contender:
    """A copy, on all the device's cores, that reads and writes this many bytes in all."""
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
