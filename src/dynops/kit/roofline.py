"""The machine's two limits, measured: its FMA peak, and the time to move some bytes."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dynops.compiler import Bytes, Pointer, Value, kernel, pack_list, simd
from dynops.compiler.simd import Vector
from dynops.core.device import host_device
from dynops.core.spec import address
from dynops.core.tiling import Step, Tiling, ceil_div
from dynops.kit.timing import Contender
from dynops.runtime.pool import Launch, Runner
from dynops.runtime.threads import get_num_threads

CHAINS, STEPS, TRIALS = 12, 10_000_000, 15
COPY_TILE_BYTES, COPY_TILE_NANOSECONDS = 4096, 400


def start(vector: Vector) -> tuple[Value, ...]:
    return tuple(vector.splat(chain) for chain in range(CHAINS))


def step(sums: tuple[Value, ...], factor: Value) -> tuple[Value, ...]:
    return tuple(simd.fma(factor, factor, total) for total in sums)


def finish(memory: Bytes, sums: tuple[Value, ...]) -> None:
    simd.store(memory, sum(sums[1:], sums[0]))


@kernel
def spin(memory: Bytes, steps: int, *, vector: Vector) -> None:
    factor, sums = vector.load(memory), start(vector)
    for _ in range(steps):
        sums = step(sums, factor)
    finish(memory, sums)


@functools.cache
def fma_peak(dtype: str) -> float:
    """In GFLOP/s: independent chains on every thread, the best of several trials."""
    vector = Vector(np.dtype(dtype), host_device().lanes(np.dtype(dtype).itemsize))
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
    _: Bytes, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, vector: Vector
) -> None:
    source, target = operands[0], operands[1]
    for offset in range(first * COPY_TILE_BYTES, stop * COPY_TILE_BYTES, vector.nbytes):
        simd.store(target + offset, vector.load(source + offset))


def copying(nbytes: int) -> Contender:
    """A threaded copy that reads and writes this many bytes in all."""
    tiles = ceil_div(nbytes, 2 * COPY_TILE_BYTES)
    step = Step("copy", "", tiles, COPY_TILE_NANOSECONDS, get_num_threads())
    routine = copy.compile(vector=Vector(np.dtype(np.uint8), host_device().lanes(1)))
    runner = Runner(step, Launch(routine, pack_list([])), Tiling("", "", (step,), ()))
    arrays = np.ones((2, (tiles + 1) * COPY_TILE_BYTES), np.uint8)
    starts = [address(array) + -address(array) % COPY_TILE_BYTES for array in arrays]
    operands = np.array(starts, np.uintp).tobytes()
    return lambda _keep_alive=arrays: runner.run(operands, 0)  # type: ignore[misc]
