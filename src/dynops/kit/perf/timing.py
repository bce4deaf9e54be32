"""Timing on a machine whose speed drifts, and the measurement of its two limits."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dynops.compiler import Bytes, Pointer, Value, kernel, pack_list, simd
from dynops.compiler.records import address
from dynops.compiler.simd import VectorType
from dynops.core.device import host_device
from dynops.core.operator import Case, OpDef
from dynops.core.spec import ceil_div
from dynops.kit.verify.calls import Arrays, in_order, plan_for
from dynops.runtime.cpu.steps import Launch, Runner
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.cpu.tiling import CpuTiling, Step

BURST_SECONDS = 0.004

Contender = Callable[[], object]


def ready_to_run(operator: OpDef, case: Case, inputs: Arrays) -> Contender:
    """Phase two alone, with its buffers allocated."""
    plan, arrays = plan_for(operator, case, inputs), in_order(operator, inputs)
    outs = tuple(spec.empty() for spec in plan.outputs)
    workspace = np.empty(plan.workspace_size, np.uint8)
    return lambda: plan.run(*arrays, out=outs, workspace=workspace)


def burst(contender: Contender) -> float:
    """The median of some calls, in seconds, after one that warms the caches."""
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


def copying(nbytes: int) -> Contender:
    """A threaded copy that reads and writes this many bytes in all."""
    tiles = ceil_div(nbytes, 2 * COPY_TILE_BYTES)
    step = Step("copy", "", tiles, COPY_TILE_NANOSECONDS, get_num_threads())
    routine = copy.compile(vector=VectorType(np.dtype(np.uint8), host_device().lanes(1)))
    runner = Runner.of(step, Launch(routine, pack_list([])), CpuTiling("", "", (step,), ()))
    arrays = np.ones((2, (tiles + 1) * COPY_TILE_BYTES), np.uint8)
    starts = [address(array) + -address(array) % COPY_TILE_BYTES for array in arrays]
    operands = np.array([*starts, 0], np.uintp).tobytes()
    return lambda _keep_alive=arrays: runner.run(operands)  # type: ignore[misc]
