"""Timing on a GPU with events. The GPU's time and the host's are taken apart, for every side."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence

import torch

from benchmarks.trial import sized
from dynops.runtime.cuda.gpu import Burst
from dynops.runtime.devices import gpu_backend

ROUNDS = sized(5, 1)
ROUND_SECONDS, MOST_CALLS = 0.004, 60
CYCLED_BYTES, MOST_COPIES = 200 << 20, sized(60, 1)  # four times an H100's L2

Calls = Sequence[Callable[[], object]]  # the same work on each copy of the inputs


def copies_of(inputs: Sequence[object]) -> list[list[object]]:
    """Enough of them that none is found in the cache."""
    nbytes = sum(x.nbytes for x in inputs if torch.is_tensor(x))
    count = min(math.ceil(CYCLED_BYTES / nbytes), MOST_COPIES)
    return [[x.clone() if torch.is_tensor(x) else x for x in inputs] for _ in range(count)]


def _burst(calls: Calls, count: int, head_start: float) -> Burst:
    """The seconds for one call."""
    taken = gpu_backend().gpu.burst([calls[n % len(calls)] for n in range(count)], head_start)
    return Burst(*(seconds / count for seconds in taken))


def race(contenders: Mapping[str, Calls], rounds: int = ROUNDS) -> dict[str, Burst]:
    """The median seconds of a call, over rounds that take the contenders in turn."""
    bursts = {}
    for name, calls in contenders.items():
        _burst(calls, 1, 0)
        seconds, enqueuing = _burst(calls, len(calls), 0)
        count = len(calls) * math.ceil(min(ROUND_SECONDS / seconds, MOST_CALLS) / len(calls))
        bursts[name] = calls, count, 1.5 * count * enqueuing
    taken = [{name: _burst(*burst) for name, burst in bursts.items()} for _ in range(rounds)]
    return {
        name: Burst(*map(statistics.median, zip(*(own[name] for own in taken), strict=True)))
        for name in contenders
    }
