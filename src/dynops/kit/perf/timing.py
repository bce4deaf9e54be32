"""Timing on a machine whose speed drifts, and measuring its peak arithmetic and copy rates."""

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
        """The GPU's time for one call, from a burst that is enqueued before the GPU starts."""
        once = self.gpu.burst([self.enqueue], 0)
        count = math.ceil(min(BURST_SECONDS / once.on_gpu, MOST_ENQUEUED))
        head_start = HEAD_START * count * once.on_host
        return self.gpu.burst([self.enqueue] * count, head_start).on_gpu / count


def on_device(contender: Contender, backend: Backend) -> Contender:
    return OnGpu(contender, gpu) if (gpu := gpu_of(backend)) else contender


def buffers_for(plan: Plan, backend: Backend) -> tuple[tuple[object, ...], object]:
    """Allocate a plan's outputs and its workspace."""
    outs, gpu = tuple(plan._programs[0].allocate(as_tensors=False)), gpu_of(backend)
    return outs, (gpu.empty if gpu else allocate)(plan.workspace_size)


def ready_to_run(operator: OpDef, case: Case, inputs: Arrays, backend: Backend = CPU) -> Contender:
    """A function that runs a case's plan and nothing else: its buffers are allocated already."""
    plan = plan_for(operator, case, inputs, backend=backend)
    arrays = placed(operator, inputs, backend)
    outs, workspace = buffers_for(plan, backend)
    return on_device(lambda: plan.run(*arrays, out=outs, workspace=workspace), backend)


def burst(contender: Contender) -> float:
    """The median time of some calls, in seconds, after one call that warms the caches."""
    contender()
    if isinstance(contender, OnGpu):
        return contender.seconds()
    times, deadline = list[float](), time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < deadline or not times:
        contender()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(contenders: Sequence[Contender], rounds: int, pause: float = 0) -> list[list[float]]:
    """Time each contender in each round. The order flips, so that none always goes first."""
    times: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds):
        for index in range(len(contenders))[:: -1 if number % 2 else 1]:
            time.sleep(pause)
            times[index].append(burst(contenders[index]))
    return times


def median_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    """The median ratio of times from the same rounds, which cancels the machine's drift."""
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
    """Run independent chains of fused multiply-adds in registers, to keep the FMA units full."""
    factor, sums = vector.load(memory), start(vector)
    for _ in range(steps):
        sums = step(sums, factor)
    finish(memory, sums)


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


def copying(nbytes: int, backend: Backend = CPU) -> Contender:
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
