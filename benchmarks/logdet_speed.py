"""dynops.logdet against its peers: `python -m benchmarks.logdet_speed [DTYPE ...]`.

PyTorch keeps its default thread count: once `torch.set_num_threads` has been called, MKL can hang
on a batch of large matrices. Set OMP_NUM_THREADS to limit both.
"""

import sys

import numpy as np
import torch

import dynops
from benchmarks.timing import Contender, race
from dynops.kit.perf.timing import fma_peak

CASES = [  # n, and the batch
    *[(2, 100_000), (3, 100_000), (4, 100_000), (6, 50_000), (8, 50_000)],
    *[(9, 10_000), (16, 10_000), (24, 4000), (32, 4000)],
    *[(33, 1000), (48, 1000), (64, 500), (100, 200), (128, 100)],
    *[(129, 32), (200, 32), (256, 16), (512, 8)],
    *[(1024, 2), (2048, 1), (4096, 1)],
]


def matrices(n: int, batch: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(0).uniform(-100, 100, (batch, n, n)).astype(dtype)


def gigaflops(n: int, batch: int, seconds: float) -> float:
    return 2 / 3 * n**3 * batch / seconds / 1e9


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
        "torch": lambda: torch.logdet(tensor),
        "numpy": lambda: np.linalg.slogdet(a),
    }


def main(dtypes: list[str]) -> None:
    for dtype in dtypes:
        print(f"\n{dtype}: milliseconds; the FMA peak is {fma_peak(dtype):.0f} GFLOP/s\n")
        print("| n | Batch | dynops | torch | numpy | GFLOP/s | Fastest peer / dynops |")
        print("|--:|--:|--:|--:|--:|--:|--:|")
        for n, batch in [*CASES, (4, 1)]:
            a = matrices(n, batch, dtype)
            timings = race(contenders(a[0] if batch == 1 else a))
            ours, *theirs = (timing.seconds for timing in timings.values())
            cells = " | ".join(f"{1e3 * seconds:.3g}" for seconds in (ours, *theirs))
            rate = gigaflops(n, batch, ours)
            print(
                f"| {n} | {batch} | {cells} | {rate:.3g} | {min(theirs) / ours:.2f} |", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["float32", "float64"])
