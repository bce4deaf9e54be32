"""dynops.logdet against its peers: `python -m benchmarks.logdet_speed [DTYPE ...]`.

PyTorch keeps its default thread count: once `torch.set_num_threads` has been called, MKL can hang
on a batch of large matrices. Set OMP_NUM_THREADS to limit both.
"""

import sys

import numpy as np
import torch

import dynops
from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized

CASES = [  # n, and the batch
    *[(2, 100_000), (3, 100_000), (4, 100_000), (6, 50_000), (8, 50_000)],
    *[(9, 10_000), (16, 10_000), (24, 4000), (32, 4000)],
    *[(33, 1000), (48, 1000), (64, 500), (100, 200), (128, 100)],
    *[(129, 32), (200, 32), (256, 16), (512, 8)],
    *[(1024, 2), (2048, 1), (4096, 1)],
]


def matrices(n: int, batch: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(0).uniform(-100, 100, (batch, n, n)).astype(dtype)


def band(n: int) -> str:
    return next((f"n ≤ {most}" for most in (8, 32, 128) if n <= most), "larger")


def contenders(a: np.ndarray) -> dict[str, Contender]:
    tensor, (sign, log) = torch.from_numpy(a), np.linalg.slogdet(a)
    with np.errstate(invalid="ignore"):
        expected = np.log(sign) + log
    for result in (dynops.logdet(a), torch.logdet(tensor).numpy()):
        # A nearly singular matrix in a large batch may differ, even in sign.
        if np.isclose(result, expected, rtol=1e-4, equal_nan=True).mean() < 0.999:
            raise SystemExit(f"{a.shape} {a.dtype}: the results differ")
    return {
        "dynops": lambda: dynops.logdet(a),
        "PyTorch": lambda: torch.logdet(tensor),
        "NumPy": lambda: np.linalg.slogdet(a),
    }


def main(dtypes: list[str]) -> None:
    for dtype in dtypes:
        for n, batch in sized(CASES, [(3, 20)]):
            calls = contenders(matrices(n, batch, dtype))
            compete("operators", f"`logdet`, {band(n)}", f"{batch} of {n}, {dtype}", calls, 3)


if __name__ == "__main__":
    main(sys.argv[1:] or ["float32", "float64"])
