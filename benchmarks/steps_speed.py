"""Whole steps by `vectorize` against Eigen, Numba, JAX and PyTorch.

`python -m benchmarks.steps_speed` times every row. Words choose the rows that have them all, as in
`kalman 6 float32`. Peers' names among the words, such as `eigen`, leave out the other peers, and
the figures are then printed but not kept.
"""

import re
import sys
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks import steps_eigen, trial
from benchmarks.figures import FLOOR, OURS, rank
from benchmarks.peers import Skipped, optional
from benchmarks.steps_torch import compiled, eager, step_named, unrolled_log_density
from benchmarks.steps_work import WORKS, Task, Work, ours
from benchmarks.timing import Contender, race

Peers = dict[str, Callable[[Task], Contender]]

TABLES = trial.sized({"float32": "steps", "float64": "steps_float64"}, {"float32": "steps"})
PEER_WORDS = {"eigen", "numba", "jax", "compile", "pytorch"}
WITHOUT_GRADIENTS = {"kalman_step", "kalman_track", "em_step", "mvdr_weights"}
TOLERANCE = 1000  # in epsilons of an output's largest value


def peers_for(name: str, words: set[str]) -> Peers:
    """Find the installed peers that can take a step, among those that the words name."""
    peers: Peers = {}
    if "eigen" in words and name in WITHOUT_GRADIENTS:
        peers["Eigen"] = steps_eigen.contender
    if "numba" in words and name in WITHOUT_GRADIENTS and optional("numba"):
        from benchmarks import steps_numba

        peers["Numba"] = steps_numba.contender
    if "jax" in words and name in {*WITHOUT_GRADIENTS, "log_density"} and optional("jax"):
        from benchmarks import steps_jax

        peers["JAX"] = partial(steps_jax.contender, steps_jax.LAPACK)
        peers["JAX, unrolled"] = partial(steps_jax.contender, steps_jax.UNROLLED)
    if "compile" in words and not trial.FOLDER:
        peers["torch.compile"] = compiled
        if name == "log_density":
            peers["torch.compile, unrolled"] = unrolled_log_density
    if "pytorch" in words:
        peers["PyTorch"] = eager
    return peers


def as_arrays(results: object) -> list[np.ndarray]:
    return [*map(np.asarray, results if isinstance(results, tuple) else [results])]


def task_of(work: Work, dtype: str) -> Task:
    """Draw a work's data, and find the right results by PyTorch in double precision."""
    inputs = work.inputs(dtype)
    wide = (torch.from_numpy(x.astype(np.promote_types(x.dtype, "float64"))) for x in inputs)
    results = as_arrays(step_named(work.name)(*wide))
    expected = [np.ascontiguousarray(x, inputs[0].dtype) for x in results]
    return Task(work.name, work.sizes, inputs, expected)


def checked(name: str, call: Contender, task: Task) -> Contender:
    for found, expected in zip(as_arrays(call()), task.expected, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        allowed = TOLERANCE * np.finfo(expected.dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, err_msg=name)
    return call


def copy_floor(task: Task) -> Contender:
    """Make a copy on all threads that moves as many bytes as the step must read and write."""
    source = torch.ones(sum(x.nbytes for x in (*task.inputs, *task.expected)) // 8)
    return partial(torch.empty_like(source).copy_, source)


def measure(task: Task, peers: Peers) -> dict[str, float]:
    calls = {FLOOR: copy_floor(task)}
    for name, prepare in ({OURS: ours} | peers).items():
        try:
            calls[name] = checked(name, prepare(task), task)
        except Skipped as reason:
            print(f"{name} was skipped: {reason}.", file=sys.stderr)
    return race(calls)


def words_of(texts: Iterable[str]) -> set[str]:
    return {*re.findall(r"[\w,]*\w", " ".join(texts).lower())}


def main() -> None:
    words = words_of(sys.argv[1:])
    rows = {(work, dtype): (work.title, work.case, dtype) for dtype in TABLES for work in WORKS}
    chosen = [row for row, texts in rows.items() if words - PEER_WORDS <= words_of(texts)]
    if not chosen:
        sys.exit("\n".join(["No row has all those words:", *map(", ".join, rows.values())]))
    torch.set_num_threads(dynops.get_num_threads())
    for work, dtype in chosen:
        peers = peers_for(work.name, words & PEER_WORDS or PEER_WORDS)
        seconds = measure(task_of(work, dtype), peers)
        if words & PEER_WORDS:
            times = ", ".join(f"{name} {1e3 * time:.3g}" for name, time in seconds.items())
            print(f"{', '.join(rows[work, dtype])}  (ms: {times})", flush=True)
        else:
            target = work.target if dtype == "float32" else 1
            rank(TABLES[dtype], work.title, f"{work.case}, {dtype}", seconds, f"{target:g}")


if __name__ == "__main__":
    main()
