"""Timing on a machine whose speed drifts: contenders take turns, and medians are compared."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dynops.core.operator import Case, Operator
from dynops.kit.calls import Arrays, in_order, plan_for

BURST_SECONDS = 0.004

Contender = Callable[[], Any]


def ready_to_run(operator: Operator, case: Case, inputs: Arrays) -> Contender:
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
