"""The machine's FMA peak: independent chains in registers, on every thread."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import dynops
from dynops.core.device import host_device
from dynops.lang import Bytes, Value, generator, kernel, simd
from dynops.lang.simd import Vector

CHAINS, STEPS, TRIALS = 12, 10_000_000, 15


@generator
def start(vector: Vector) -> tuple[Value, ...]:
    return tuple(vector.splat(chain) for chain in range(CHAINS))


@generator
def step(sums: tuple[Value, ...], factor: Value) -> tuple[Value, ...]:
    return tuple(simd.fma(factor, factor, total) for total in sums)


@generator
def finish(memory: Bytes, sums: tuple[Value, ...]) -> None:
    simd.store(memory, sum(sums[1:], sums[0]))


@kernel
def spin(memory: Bytes, steps: int, *, vector: Vector) -> None:
    factor, sums = vector.load(memory), start(vector)
    for _ in range(steps):
        sums = step(sums, factor)
    finish(memory, sums)


def fma_peak(dtype: str) -> float:
    """In GFLOP/s: the best of several trials."""
    vector = Vector(np.dtype(dtype), host_device().lanes(np.dtype(dtype).itemsize))
    routine, threads = spin.compile(vector=vector).function, dynops.get_num_threads()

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
