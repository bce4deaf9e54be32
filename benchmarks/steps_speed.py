"""Whole steps by `vectorize` against Eigen, Numba, JAX and PyTorch.

`python -m benchmarks.steps_speed` times every row. Words choose the rows that have them all, as in
`kalman 6 float32`. Peers' names among the words, such as `eigen`, leave out the other peers, and
the figures are then printed but not kept.
"""

from functools import partial

import numpy as np
import torch

from benchmarks import steps_eigen, trial
from benchmarks.figures import OURS
from benchmarks.peers import optional
from benchmarks.rows import Peers, Row, Seconds, Task, as_arrays, race_on, run
from benchmarks.steps_torch import compiled, eager, step_named, unrolled_log_density
from benchmarks.steps_work import WORKS, Work, ours

TABLES = trial.sized({"float32": "steps", "float64": "steps_float64"}, {"float32": "steps"})
PEER_WORDS = {"eigen", "numba", "jax", "compile", "pytorch"}
WITHOUT_GRADIENTS = {"kalman_step", "kalman_track", "em_step", "mvdr_weights"}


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


def task_of(work: Work, dtype: str) -> Task:
    """Draw a work's data, and find the right results by PyTorch in double precision."""
    inputs = work.inputs(dtype)
    wide = (torch.from_numpy(x.astype(np.promote_types(x.dtype, "float64"))) for x in inputs)
    results = as_arrays(step_named(work.name)(*wide))
    expected = [np.ascontiguousarray(x, inputs[0].dtype) for x in results]
    return Task(work.name, work.sizes, inputs, expected)


def measure(work: Work, dtype: str, words: set[str]) -> Seconds:
    return race_on(task_of(work, dtype), {OURS: ours} | peers_for(work.name, words))


ROWS = [
    Row(
        table,
        work.title,
        f"{work.case}, {dtype}",
        work.target if dtype == "float32" else 1,
        partial(measure, work, dtype),
    )
    for dtype, table in TABLES.items()
    for work in WORKS
]

if __name__ == "__main__":
    run(ROWS, PEER_WORDS)
