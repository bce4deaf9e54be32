"""det, inv, solve and the rest against PyTorch and NumPy: `python -m benchmarks.linalg_speed`."""

import sys
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks.timing import race

CASES = [(3, 100_000), (8, 20_000), (16, 5000), (32, 2000), (64, 400), (128, 100), (1500, 1)]
COLUMNS = ["det", "inv", "solve, 1", "solve, n", "cholesky", "solve_triangular, 1"]
COLUMNS += ["solve_triangular, n"]


def speed_up(column: str, a: np.ndarray) -> float:
    """The faster peer's time over ours. NumPy has no triangular solver."""
    name, _, width = column.partition(", ")
    inputs = [a, np.ascontiguousarray(a[..., : 1 if width == "1" else None])][: 2 if width else 1]
    options = {"upper": False} if name == "solve_triangular" else {}
    calls = {
        "dynops": partial(getattr(dynops, name), *inputs, **options),
        "torch": partial(getattr(torch.linalg, name), *map(torch.from_numpy, inputs), **options),
    }
    if not options:
        calls["numpy"] = partial(getattr(np.linalg, name), *inputs)
    np.testing.assert_allclose(calls["dynops"](), calls["torch"](), rtol=1e-3, atol=1e-4)
    ours, *theirs = (timing.seconds for timing in race(calls, 3).values())
    return min(theirs) / ours


def main(dtypes: list[str]) -> None:
    print(f"\n| dtype | n | Batch | {' | '.join(COLUMNS)} |\n|---|--:|--:|{'--:|' * len(COLUMNS)}")
    for dtype in dtypes:
        for n, batch in CASES:
            root = np.eye(n) + np.random.default_rng(0).uniform(-1, 1, (batch, n, n)) / n
            a = (root @ root.swapaxes(1, 2)).astype(dtype)
            cells = " | ".join(f"{speed_up(column, a):.1f}" for column in COLUMNS)
            print(f"| {dtype} | {n} | {batch} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["float32", "float64"])
