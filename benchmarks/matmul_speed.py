"""dynops.matmul against its peers: `python -m benchmarks.matmul_speed [GROUP ...]`."""

import functools
import itertools
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch

import dynops
from benchmarks.bandwidth import UNCACHED_BYTES, fastest_read
from benchmarks.figures import rank
from benchmarks.matmul_peers import Peer, peers_for
from benchmarks.peers import Skipped
from benchmarks.timing import PAUSE_SECONDS, ROUNDS, Contender, burst, race
from benchmarks.trial import sized
from dynops.core.dtypes import as_dtype
from dynops.kit.perf.peaks import fma_peak

HALVES = ("float16", "bfloat16")
HOPELESS = 4  # a peer this many times slower than the best, on a sample of the work, is not raced
SAMPLE_SIDE = sized(256, 16)
TRIAL_SECONDS = sized(0.04, 0)
FINALISTS = 2  # the peers that are raced, after a trial of each
SKIPPED: set[str] = set()


class Case(NamedTuple):
    m: int
    n: int
    k: int
    dtype: str
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        batch = f"{self.batch[0]} of " if self.batch else ""
        return f"{batch}{self.m} x {self.n} x {self.k} {self.dtype}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * math.prod(self.batch)


class Group(NamedTuple):
    title: str
    cases: list[Case]
    layouts: tuple[str, ...] = ("NN", "NT", "packed")  # T where an operand is stored transposed
    is_uncached: bool = False  # whether b is cycled through copies, as in a model


CUBES = [(n, n, n) for n in (256, 512, 1024, 2048, 4096)]
ODD = [(333, 777, 555), (1009, 1531, 1201)]
WEIGHTS = [(1536, 576), (3072, 1536), (4096, 4096)]
ITEMS = [(4, 20_000), (7, 10_000), (8, 10_000), (13, 4000), (16, 4000), (24, 2000), (32, 2000)]
ITEMS += [(48, 500), (64, 300)]


def _by_weights(*rows: int) -> Group:
    cases = [Case(m, n, k, dtype) for dtype in HALVES for n, k in WEIGHTS for m in rows]
    return Group(f"{rows[0]} to {rows[-1]} rows by halves", cases, is_uncached=True)


GROUPS = {
    "1-4-rows": _by_weights(1, 2, 4),
    "5-64-rows": _by_weights(5, 8, 16, 27, 64),
    "halves": Group(
        "large, halves",
        [Case(*sides, dtype) for dtype in HALVES for sides in CUBES + ODD],
        ("NN", "NT", "TN", "packed"),
    ),
    "float32": Group(
        "large, float32",
        [Case(*sides, "float32") for sides in [(128,) * 3, (190,) * 3, *CUBES, *ODD]],
    ),
    "float64": Group("large, float64", [Case(*sides, "float64") for sides in CUBES + ODD]),
    "batches": Group(
        "thousands of small ones, float32",
        [Case(n, n, n, "float32", (count,)) for n, count in ITEMS],
        ("NN",),
    ),
    "half-batches": Group(
        "thousands of small ones, float16",
        [Case(n, n, n, "float16", (count,)) for n, count in ITEMS],
        ("NN",),
    ),
}


def operands(case: Case) -> list[np.ndarray]:
    rng, shapes = np.random.default_rng(0), ((case.m, case.k), (case.k, case.n))
    arrays = (rng.standard_normal((*case.batch, *shape), "float32") for shape in shapes)
    return [array.astype(as_dtype(case.dtype)) for array in arrays]


def ours(layout: str, a: np.ndarray, b: np.ndarray) -> Contender:
    if layout == "packed":
        return functools.partial(dynops.matmul, a, dynops.pack(b))
    left, right = (
        np.array(x, order="F" if side == "T" else "C")
        for x, side in zip((a, b), layout, strict=True)
    )
    return functools.partial(dynops.matmul, left, right)


def cycled(make: Callable[[], Contender], copies: int) -> Contender:
    calls = [make() for _ in range(copies)]
    if copies == 1:
        return calls[0]
    for call in calls:  # some peers pack at their first call
        call()
    turns = itertools.cycle(calls)
    return lambda: next(turns)()


def trial(call: Contender) -> float:
    """The best time. One slow call must not rule out the fastest peer."""
    time.sleep(PAUSE_SECONDS)
    return min(burst(call, TRIAL_SECONDS, 2))


@functools.cache
def hopeful(case: Case) -> set[str]:
    """Some native half products would take minutes."""
    plain, packing = peers_for(case.dtype, bool(case.batch))
    sample, seconds = operands(case), {}
    for name, peer in (plain | packing).items():
        try:
            seconds[name] = trial(peer(*sample))
        except Skipped as reason:
            SKIPPED.add(f"{name} was skipped: {reason}.")
    slow = {name for name in plain if seconds.get(name, 0) > HOPELESS * min(seconds.values())}
    return seconds.keys() - (slow if case.dtype in HALVES else set())


def finalists(
    case: Case, peers: dict[str, Peer], a: np.ndarray, b: np.ndarray, copies: int
) -> dict[str, Contender]:
    sample = case._replace(m=min(case.m, SAMPLE_SIDE), n=SAMPLE_SIDE, k=4 * SAMPLE_SIDE)
    result, calls = dynops.matmul(a, b).astype("float64"), {}
    for name in peers.keys() & hopeful(case if case.batch else sample):
        calls[name] = cycled(functools.partial(peers[name], a, b), copies)
        found = calls[name]()
        theirs = found.double().numpy() if torch.is_tensor(found) else found.astype("float64")
        tolerance = max(20 * float(ml_dtypes.finfo(a.dtype).eps), 1e-4)
        if not np.linalg.norm(theirs - result) < tolerance * np.linalg.norm(result):
            raise SystemExit(f"{case}: dynops and {name} differ")
    return {name: calls[name] for name in sorted(calls, key=lambda n: trial(calls[n]))[:FINALISTS]}


def contenders(group: Group, case: Case) -> tuple[dict[str, Contender], ...]:
    """Ours by layout, the peers that any layout meets, and those that only a packed b meets."""
    a, b = operands(case)
    copies = math.ceil(UNCACHED_BYTES / b.nbytes) if group.is_uncached else 1
    own = {name: cycled(functools.partial(ours, name, a, b), copies) for name in group.layouts}
    plain, packing = peers_for(case.dtype, bool(case.batch))
    if case.dtype in HALVES:  # then even an operand that is read in place meets the packers
        plain, packing = plain | packing, {}
    return own, *(finalists(case, peers, a, b, copies) for peers in (plain, packing))


def measure(group: Group, case: Case) -> None:
    own, plain, packing = contenders(group, case)
    floor = {"read": fastest_read()} if group.is_uncached else {}
    seconds = race(own | plain | packing | floor, rounds=ROUNDS if case.flops < 1e11 else 3)

    least = case.flops / 1e9 / fma_peak("float64" if case.dtype == "float64" else "float32")
    b_bytes = case.n * case.k * as_dtype(case.dtype).itemsize
    least = max(least, seconds.get("read", 0) * b_bytes / UNCACHED_BYTES)
    for layout in own:
        peers = {name: seconds[name] for name in (plain | packing if layout == "packed" else plain)}
        row = f"`matmul`, {group.title}" + ", packed" * (group.is_uncached and layout == "packed")
        rank(
            "operators",
            row,
            f"{case} {layout}",
            {"dynops": seconds[layout], **peers, "floor": least},
        )


def main(names: list[str]) -> None:
    torch.set_num_threads(dynops.get_num_threads())
    single, double = map(fma_peak, ("float32", "float64"))
    print(f"FMA peak: {single:.0f} GFLOP/s in float32, {double:.0f} in float64.")
    print(f"Reading memory: {UNCACHED_BYTES / 1e9 / trial(fastest_read()):.1f} GB/s.")
    for name in names:
        for case in sized(cases := GROUPS[name].cases, [cases[0]._replace(n=64, k=64)]):
            measure(GROUPS[name], case)
    print("", *sorted(SKIPPED), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(GROUPS))
