"""Timing on a GPU with events. Only the card's time counts, for dynops and for PyTorch alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from dynops.runtime.cuda.binding import BoundLaunches, allocate, current_gpu, spec_of_tensor
from dynops.runtime.cuda.calls import tile_call

ROUNDS = 5
ROUND_SECONDS, MOST_CALLS = 0.004, 60
CYCLED_BYTES, MOST_COPIES = 200 << 20, 60  # four times an H100's L2
CYCLES_PER_SECOND = 2e9

Calls = Sequence[Callable[[], object]]  # the same work on each copy of the inputs


def bind(name: str, inputs: Sequence[object], attributes: Mapping[str, object]):
    """A call that enqueues the kernels, and the tensors that they write."""
    gpu = current_gpu()
    specs = [spec_of_tensor(x) if torch.is_tensor(x) else x for x in inputs]
    tiling = tile_call(name, specs, attributes, gpu)
    outputs = {key: allocate(spec, "cuda") for key, spec in tiling.outputs.items()}
    tensors = dict(zip(tiling.inputs, filter(torch.is_tensor, inputs), strict=True))
    return BoundLaunches(tiling.launches, tensors | outputs, gpu), list(outputs.values())


def copies_of(inputs: Sequence[object]) -> list[list[object]]:
    """Enough of them that none is found in the cache."""
    nbytes = sum(x.nbytes for x in inputs if torch.is_tensor(x))
    count = min(math.ceil(CYCLED_BYTES / nbytes), MOST_COPIES)
    return [[x.clone() if torch.is_tensor(x) else x for x in inputs] for _ in range(count)]


def _burst(calls: Calls, count: int, head_start: float) -> tuple[float, float]:
    """Seconds for a call, on the card and on the host. The card waits while the host enqueues."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(head_start * CYCLES_PER_SECOND))
    start.record()
    began = time.perf_counter()
    for index in range(count):
        calls[index % len(calls)]()
    enqueuing = time.perf_counter() - began
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3 / count, enqueuing / count


def race(contenders: Mapping[str, Calls], rounds: int = ROUNDS) -> dict[str, float]:
    """The median seconds of a call, over rounds that take the contenders in turn."""
    bursts = {}
    for name, calls in contenders.items():
        _burst(calls, 1, 0)
        seconds, enqueuing = _burst(calls, len(calls), 0)
        count = len(calls) * math.ceil(min(ROUND_SECONDS / seconds, MOST_CALLS) / len(calls))
        bursts[name] = calls, count, 1.5 * count * enqueuing
    seconds = [{name: _burst(*burst)[0] for name, burst in bursts.items()} for _ in range(rounds)]
    return {name: statistics.median(own[name] for own in seconds) for name in contenders}
