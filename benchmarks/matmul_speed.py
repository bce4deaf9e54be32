"""dynops.matmul against its peers: `python -m benchmarks.matmul_speed [GROUP ...]`."""

import statistics
import sys
import time
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

import dynops
from benchmarks.timing import PAUSE_SECONDS, ROUNDS, Contender, race
from dynops.core.dtypes import as_dtype
from dynops.kit.perf.timing import fma_peak

HALVES = ("float16", "bfloat16")
HOPELESS = 4  # a peer this many times slower than the best, on a sample of the work, is not raced
SAMPLE_FLOPS = 3e7
TRIAL_SECONDS = 0.04
FINALISTS = 2  # the peers that are raced, after a trial of each


class Case(NamedTuple):
    m: int
    n: int
    k: int
    dtype: str
    layout: str = "NN"  # T where the operand is stored transposed
    batch: tuple[int, ...] = ()
    packed: bool = False

    def __str__(self) -> str:
        sides = " x ".join(map(str, (self.m, self.n, self.k)))
        batch = f"{self.batch[0]} of " if self.batch else ""
        return f"{batch}{sides} {self.dtype} {self.layout}{' packed' * self.packed}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * int(np.prod(self.batch))


LAYOUTS = ("NN", "NT", "TN", "TT")
CUBES = [(n, n, n) for n in (256, 512, 1024, 2048, 4096)]
ODD = [(333, 777, 555), (1009, 1531, 1201)]
WEIGHTS = [(1024, 1024), (3072, 1536), (4096, 4096)]
GROUPS = {
    "halves": [Case(*sides, d, lay) for sides in CUBES + ODD for d in HALVES for lay in LAYOUTS],
    "few-rows": [
        Case(m, n, k, dtype, layout)
        for m in (1, 8, 32, 64)
        for n, k in WEIGHTS
        for dtype in HALVES
        for layout in LAYOUTS[:2]
    ],
    "full": [Case(*sides, d) for d in ("float32", "float64") for sides in CUBES + ODD],
    "packed": [
        Case(*sides, d, packed=True) for d in ("float32", "float64") for sides in CUBES + ODD
    ],
    "batched": [
        Case(n, n, n, dtype, batch=(count,))
        for dtype in ("float32", "float16")
        for n, count in [(4, 20_000), (7, 10_000), (8, 10_000), (16, 4000), (24, 2000), (32, 2000)]
    ],
}


def operands(case: Case) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int, layout: str) -> np.ndarray:
        shape = (*case.batch, *((columns, rows) if layout == "T" else (rows, columns)))
        stored = rng.standard_normal(shape, "float32").astype(as_dtype(case.dtype))
        return stored.mT if layout == "T" else stored

    return matrix(case.m, case.k, case.layout[0]), matrix(case.k, case.n, case.layout[1])


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def peers(a: np.ndarray, b: np.ndarray) -> dict[str, Contender]:
    left, right = as_tensor(a), as_tensor(b)
    native = {"numpy": lambda: a @ b, "torch": lambda: left @ right}
    if a.itemsize > 2:
        return native

    return native | {
        "numpy, cast": lambda: (a.astype("float32") @ b.astype("float32")).astype(a.dtype),
        "torch, cast": lambda: (left.float() @ right.float()).to(left.dtype),
    }


def contenders(case: Case) -> dict[str, Contender]:
    a, b = operands(case)
    right = dynops.pack(b) if case.packed else b
    found, seconds = peers(a, b), {}
    if case.dtype in HALVES and not case.batch:  # a native half product can take minutes
        sample = peers(a[: max(64, int(SAMPLE_FLOPS // (case.n * case.k)))], b[:, :128])
        seconds = {name: _trial(peer)[1] for name, peer in sample.items()}
        slow = {
            name for name in ("numpy", "torch") if seconds[name] > HOPELESS * min(seconds.values())
        }
        found = {name: peer for name, peer in found.items() if name not in slow}

    result = dynops.matmul(a, right).astype("float64")
    tolerance = 20 * float(ml_dtypes.finfo(a.dtype).eps) if a.itemsize > 2 else 2**-7
    for name, peer in found.items():
        theirs, seconds[name] = _trial(peer)
        theirs = theirs.double().numpy() if torch.is_tensor(theirs) else theirs.astype("float64")
        if not np.linalg.norm(theirs - result) < tolerance * np.linalg.norm(result):
            raise SystemExit(f"{case}: dynops and {name} differ")
    finalists = sorted(found, key=seconds.__getitem__)[:FINALISTS]
    return {"dynops": lambda: dynops.matmul(a, right)} | {name: found[name] for name in finalists}


def _trial(call: Contender) -> tuple[Any, float]:
    """The result and the best time. One slow call must not rule out the fastest peer."""
    time.sleep(PAUSE_SECONDS)
    seconds, deadline = [], time.perf_counter() + TRIAL_SECONDS
    while len(seconds) < 2 or time.perf_counter() < deadline:
        start, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def main(groups: list[str]) -> None:
    torch.set_num_threads(dynops.get_num_threads())
    peaks = {dtype: fma_peak(dtype) for dtype in ("float32", "float64")}
    print(f"FMA peak: {peaks['float32']:.0f} GFLOP/s in float32, {peaks['float64']:.0f} in float64")
    for group in groups:
        print(f"\n{group}: GFLOP/s\n\n| M x N x K | dynops | Of peak | Fastest peer | Ratio |")
        print("|---|--:|--:|--:|--:|")
        ratios = []
        for case in GROUPS[group]:
            timings = race(contenders(case), rounds=ROUNDS if case.flops < 1e11 else 3)
            rates = {name: case.flops / t.seconds / 1e9 for name, t in timings.items()}
            ours, best = rates.pop("dynops"), max(rates, key=rates.__getitem__)
            ratios.append(ours / rates[best])
            share = ours / peaks.get(case.dtype, peaks["float32"])
            cells = f"{ours:.0f} | {share:.0%} | {rates[best]:.3g} ({best}) | {ratios[-1]:.2f}"
            print(f"| {case} | {cells} |", flush=True)
        print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(GROUPS))
