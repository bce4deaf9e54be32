"""Timing several contenders fairly on a machine whose speed drifts."""

import resource
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

ROUNDS = 5
PAUSE_SECONDS = 0.12  # idle BLAS and OpenMP threads keep spinning for a while
WARM_SECONDS = 0.01
ROUND_SECONDS = 0.03
LEAST_CALLS = 3
LONG_SECONDS = 0.1  # such a call is its own warm-up

Contender = Callable[[], object]


class Timing(NamedTuple):
    seconds: float  # the median call
    page_faults: float  # in the median call


def race(contenders: Mapping[str, Contender], rounds: int = ROUNDS) -> dict[str, Timing]:
    """Each round gives every contender a pause, a warm-up and a burst of timed calls, in turn."""
    results: dict[str, list[Timing]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(PAUSE_SECONDS)
            timings = _burst(call, WARM_SECONDS, 1)
            if timings[0].seconds < LONG_SECONDS:
                timings = _burst(call, ROUND_SECONDS, LEAST_CALLS)
            results[name].append(_median(timings))
    return {name: _median(timings) for name, timings in results.items()}


def _burst(call: Contender, seconds: float, least: int) -> list[Timing]:
    timings: list[Timing] = []
    deadline = time.perf_counter() + seconds
    while len(timings) < least or time.perf_counter() < deadline:
        faults, start = _page_faults(), time.perf_counter()
        call()
        timings.append(Timing(time.perf_counter() - start, _page_faults() - faults))
    return timings


def _median(timings: list[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
