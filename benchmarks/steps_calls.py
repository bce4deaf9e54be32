"""What a vectorized function costs apart from its work: its first call, and a call on one item.

`python -m benchmarks.steps_calls` measures both for a Kalman step. `first` or `item` chooses one.
"""

import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.figures import state
from benchmarks.small_calls import REPEATS, repeated
from benchmarks.steps_work import filters
from benchmarks.stft_process import figure, seconds
from benchmarks.timing import race
from benchmarks.trial import sized
from examples.kalman_filters import kalman_step, predict, update

STATES = sized((4, 6, 8, 12, 24), (4,))
RUNS = sized(3, 1)

# This fills the cache with what every kernel needs, such as the thread pool.
ANOTHER_FUNCTION = """
    import numpy as np, dynops
    dynops.vectorize(lambda x: x @ x, signature="(n)->()")(np.ones((1_000_000, 3), "float32"))
"""

FIRST_CALL = """
    import time, numpy as np
    from examples.kalman_filters import constant_velocity, kalman_step
    n, m = {n}, {n} // 2
    estimates = np.zeros((100, n)), np.tile(np.eye(n), (100, 1, 1)), np.ones((100, m))
    inputs = [x.astype("float32") for x in (*estimates, *constant_velocity(m))]
    start = time.perf_counter()
    kalman_step(*inputs)
    print(time.perf_counter() - start)
"""


def first_and_later(n: int, seeded_cache: Path) -> list[float]:
    """Time the first call in a process that must compile the step, and then in the next."""
    with tempfile.TemporaryDirectory() as folder:
        cache = str(shutil.copytree(seeded_cache, Path(folder, "cache")))
        return [figure(FIRST_CALL.format(n=n), DYNOPS_CACHE_DIR=cache) for _ in range(2)]


def first_calls() -> None:
    with tempfile.TemporaryDirectory() as cache:
        seconds(ANOTHER_FUNCTION, DYNOPS_CACHE_DIR=cache)
        for n in STATES:
            runs = [first_and_later(n, Path(cache)) for _ in range(RUNS)]
            first, later = map(statistics.median, zip(*runs, strict=True))
            state("steps_calls", f"First call, {n} states", f"{first:.2f} s", "1 s")
            state(
                "steps_calls", f"In a later process, {n} states", f"{1e3 * later:.0f} ms", "50 ms"
            )


def one_item() -> None:
    x, p, z, *model = (x.astype("float32") for x in filters(np.random.default_rng(0), 1, 6, 3))
    call = partial(kalman_step, x[0], p[0], z[0], *model)
    expected = update(*predict(x[0], p[0], *model[:2]), z[0], *model[2:])
    for found, right in zip(call(), expected, strict=True):
        np.testing.assert_allclose(found, right, atol=1e-5)
    burst = race({"call": repeated(call)})["call"]
    state("steps_calls", "A call on one item, 6 states", f"{1e6 * burst / REPEATS:.1f} us", "10 us")


if __name__ == "__main__":
    parts = {"first": first_calls, "item": one_item}
    for word in sys.argv[1:] or parts:
        parts[word]()
