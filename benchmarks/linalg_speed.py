"""det, inv, solve and the rest against PyTorch and NumPy: `python -m benchmarks.linalg_speed`."""

import sys
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.logdet_speed import band
from benchmarks.timing import Contender
from benchmarks.trial import sized

CASES = [(3, 100_000), (8, 20_000), (16, 5000), (32, 2000), (64, 400), (128, 100), (1500, 1)]
COLUMNS = ["det", "inv", "solve, 1", "solve, n", "cholesky", "solve_triangular, 1"]
COLUMNS += ["solve_triangular, n"]


def contenders(column: str, a: np.ndarray) -> dict[str, Contender]:
    """NumPy has no triangular solver."""
    name, _, width = column.partition(", ")
    inputs = [a, np.ascontiguousarray(a[..., : 1 if width == "1" else None])][: 2 if width else 1]
    options = {"upper": False} if name == "solve_triangular" else {}
    calls = {
        "dynops": partial(getattr(dynops, name), *inputs, **options),
        "PyTorch": partial(getattr(torch.linalg, name), *map(torch.from_numpy, inputs), **options),
    }
    if not options:
        calls["NumPy"] = partial(getattr(np.linalg, name), *inputs)
    np.testing.assert_allclose(calls["dynops"](), calls["PyTorch"](), rtol=1e-3, atol=1e-4)
    return calls


def main(dtypes: list[str]) -> None:
    for dtype in dtypes:
        for n, batch in sized(CASES, [(3, 20)]):
            root = np.eye(n) + np.random.default_rng(0).uniform(-1, 1, (batch, n, n)) / n
            a = (root @ root.swapaxes(1, 2)).astype(dtype)
            for column in COLUMNS:
                row, case = (
                    f"Inverses, factors and solutions, {band(n)}",
                    f"{column}: {batch} of {n}, {dtype}",
                )
                compete("operators", row, case, contenders(column, a), 3)


if __name__ == "__main__":
    main(sys.argv[1:] or ["float32", "float64"])
