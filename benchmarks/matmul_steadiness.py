"""How matmul's rate depends on the shape. Each is timed beside a fixed one, to cancel drift."""

import statistics
import time

import numpy as np

import dynops
from benchmarks.figures import state
from benchmarks.trial import sized

SHAPES, TURNS, BAND = sized(40, 1), sized(15, 1), 0.1
FIXED = (1000, 1000, 1000)
SPECIAL = (512, 1024, 2048, 503, 769, 1021, 1543, 2053, 2099)  # powers of two, and primes


def shapes() -> list[tuple[int, ...]]:
    rng = np.random.default_rng(0)
    is_special = rng.random((SHAPES, 3)) < 0.4
    sides = np.where(
        is_special, rng.choice(SPECIAL, (SHAPES, 3)), rng.integers(500, 2101, (SHAPES, 3))
    )
    return [tuple(row) for row in sides.tolist()]


def operands(m: int, n: int, k: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, "float32").astype("float16") for shape in ((m, k), (k, n))]


def rate(a: np.ndarray, b: np.ndarray) -> float:
    start = time.perf_counter()
    dynops.matmul(a, b)
    return 2 * a.size * b.shape[1] / (time.perf_counter() - start)


def main() -> None:
    fixed, relative = operands(*FIXED), {}
    for shape in shapes():
        pair = operands(*shape)
        relative[shape] = statistics.median(rate(*pair) / rate(*fixed) for _ in range(TURNS))
    middle = statistics.median(relative.values())
    deviations = {shape: value / middle - 1 for shape, value in relative.items()}
    inside = sum(abs(deviation) <= BAND for deviation in deviations.values())
    text = f"{inside} of {SHAPES}; slowest {min(deviations.values()):.0%}"
    state("limits", f"Random float16 products within {BAND:.0%} of the median rate", text)


if __name__ == "__main__":
    main()
