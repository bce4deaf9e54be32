"""How fast all the threads together can read memory: the best of several ways to do it."""

import functools

import numpy as np

from benchmarks.timing import Contender, race
from benchmarks.trial import sized
from dynops.compiler import Bytes, Pointer, Value, kernel, pack_list, simd
from dynops.compiler.records import address
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.device import host_device
from dynops.runtime.cpu.steps import Launch, Runner
from dynops.runtime.cpu.threads import get_num_threads
from dynops.runtime.cpu.tiling import CpuTiling, Step

TILE_BYTES, TILE_NANOSECONDS = 1 << 20, 50_000
STREAMS, AHEAD_BYTES = (1, 4, 8), (0, 2048)
UNCACHED_BYTES = sized(min(4 * host_device().l3_bytes, 512 << 20), TILE_BYTES)


def _read_lines(vector: VectorType, streams: int, ahead: int, at: Bytes, total: Value) -> Value:
    for start in (at + stream * (TILE_BYTES // streams) for stream in range(streams)):
        if ahead:
            prefetch(start + ahead, to_l1=False)
        for offset in range(0, CACHE_LINE, vector.nbytes):
            total |= vector.load(start + offset)
    return total


@kernel
def read(
    _: Bytes,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
    streams: int,
    ahead: int,
) -> None:
    total = vector.splat(0)
    for tile in range(first, stop):
        for offset in range(0, TILE_BYTES // streams, CACHE_LINE):
            at = operands[0] + (tile * TILE_BYTES + offset)
            total = _read_lines(vector, streams, ahead, at, total)
    simd.store(operands[1], total)


def _reading(memory: np.ndarray, streams: int, ahead: int) -> Contender:
    step = Step("read", "", UNCACHED_BYTES // TILE_BYTES, TILE_NANOSECONDS, get_num_threads())
    vector = VectorType(np.dtype(np.uint32), host_device().lanes(4))
    routine = read.compile(vector=vector, streams=streams, ahead=ahead)
    runner = Runner.of(step, Launch(routine, pack_list([])), CpuTiling("", "", (step,), ()))
    start = address(memory) + -address(memory) % CACHE_LINE
    operands = np.array([start, start + UNCACHED_BYTES, 0], np.uintp).tobytes()
    return lambda _keep_alive=memory: runner.run(operands)


@functools.cache
def fastest_read() -> Contender:
    """It reads `UNCACHED_BYTES`."""
    memory = np.ones(UNCACHED_BYTES + 2 * CACHE_LINE, np.uint8)
    ways = {f"{s} {a}": _reading(memory, s, a) for s in STREAMS for a in AHEAD_BYTES}
    seconds = race(ways, rounds=3)
    return ways[min(seconds, key=seconds.__getitem__)]
