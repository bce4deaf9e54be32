"""Timing on a machine whose speed drifts."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dynops.core.operator import Case, OpDef
from dynops.core.spec import allocate
from dynops.kit.verify.calls import Arrays, placed, plan_for
from dynops.kit.verify.guards import gpu_of
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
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
    """Have a contender timed by events if it runs on a GPU."""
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
