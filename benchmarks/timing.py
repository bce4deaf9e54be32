"""Timing several contenders fairly on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping

from benchmarks.trial import sized

ROUNDS = 5
PAUSE_SECONDS = sized(0.12, 0)  # idle BLAS and OpenMP threads keep spinning for a while
WARM_SECONDS = sized(0.01, 0)
ROUND_SECONDS = sized(0.03, 0)
LEAST_CALLS = sized(3, 1)
SPRINTS, SPRINT_SECONDS = 3, sized(0.003, 0)
LONG_SECONDS = 0.1  # such a call is its own warm-up

Contender = Callable[[], object]


def race(contenders: Mapping[str, Contender], rounds: int = ROUNDS) -> dict[str, float]:
    """Median seconds. Each round gives each contender a pause, a warm-up and a burst of calls."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(sized(rounds, 1)):
        for name, call in contenders.items():
            time.sleep(PAUSE_SECONDS)
            seconds = burst(call, WARM_SECONDS, 1)
            if seconds[0] < LONG_SECONDS:
                seconds = burst(call, ROUND_SECONDS, LEAST_CALLS)
            results[name].append(statistics.median(seconds))
    return {name: statistics.median(seconds) for name, seconds in results.items()}


def sprint(contenders: Mapping[str, Contender]) -> dict[str, float]:
    """A quick race with no pauses, for contenders that use the same pool of threads."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(sized(SPRINTS, 1)):
        for name, call in contenders.items():
            if not results[name] or results[name][0] < LONG_SECONDS:
                results[name].append(statistics.median_low(burst(call, SPRINT_SECONDS, 2)))
    return {name: statistics.median(seconds) for name, seconds in results.items()}


def burst(call: Contender, duration: float, least: int) -> list[float]:
    seconds, deadline = list[float](), time.perf_counter() + duration
    while len(seconds) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds
