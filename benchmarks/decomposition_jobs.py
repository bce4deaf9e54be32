"""Whole jobs that need a decomposition, by `vectorize` against batched NumPy and PyTorch.

`python -m benchmarks.decomposition_jobs` times every row. Words choose rows and peers, as in
`kabsch numpy`.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch

import dynops
from benchmarks.decomposition_batched import BY_CLOSED_FORMS, BY_LAPACK, Way
from benchmarks.figures import OURS
from benchmarks.rows import Arrays, Row, Seconds, Task, as_arrays, assert_close, race_on, run
from benchmarks.timing import Contender
from benchmarks.trial import sized
from examples.diffusion_tensors import design_matrix, ordinary_fit, scan, weighted_fit

TARGET = 20
DESIGN = design_matrix().astype("float32")
LIBRARIES = {"NumPy": np, "PyTorch": torch}
TABLES = {
    "decomposition_jobs": ("LAPACK", BY_LAPACK),
    "decomposition_jobs_closed": ("closed forms", BY_CLOSED_FORMS),
}


@dynops.vectorize(signature="(k,3)->(3)")
def normal(neighbours: np.ndarray) -> np.ndarray:
    """Give the direction in which some points spread least."""
    centred = neighbours - neighbours.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, 0]


@dynops.vectorize(signature="(k,3),(k,3)->(3,3),(3)")
def kabsch(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the rotation and the shift that bring the points p closest to the points q."""
    p_mean, q_mean = p.mean(axis=0), q.mean(axis=0)
    u, _, vh = np.linalg.svd((q - q_mean).T @ (p - p_mean))
    u[:, 2] *= np.sign(np.linalg.det(u @ vh))  # a reflection is not allowed
    rotation = u @ vh
    return rotation, q_mean - rotation @ p_mean


def rotations(rng: np.random.Generator, count: int) -> np.ndarray:
    q = np.linalg.qr(rng.standard_normal((count, 3, 3)))[0]
    return q * np.linalg.det(q)[:, None, None]


def voxels(rng: np.random.Generator, count: int) -> Arrays:
    """Draw voxels that all hold fibres, so that each has a direction to compare."""
    return [scan(rng, rotations(rng, count)[:, 0] * rng.uniform(0.6, 1, (count, 1)), DESIGN)]


def neighbourhoods(rng: np.random.Generator, count: int) -> Arrays:
    patches = rng.standard_normal((count, 16, 3)) * [1, 1, 0.05]
    return [patches @ rotations(rng, count) + rng.standard_normal((count, 1, 3))]


def pairs(rng: np.random.Generator, count: int) -> Arrays:
    p, noise = rng.standard_normal((2, count, 20, 3))
    return p, p @ rotations(rng, count) + rng.standard_normal((count, 1, 3)) + 0.1 * noise


class Job(NamedTuple):
    """A job, with our way to do it."""

    name: str  # of the peers' function
    title: str
    items: str
    count: int
    draw: Callable[[np.random.Generator, int], Arrays]
    ours: Callable[..., object]
    shared: Arrays = ()  # the last arguments, which have no batch


JOBS = [
    Job("ordinary_fit", "Ordinary tensor fit", "voxels", 100_000, voxels, ordinary_fit, [DESIGN]),
    Job("weighted_fit", "Weighted tensor fit", "voxels", 20_000, voxels, weighted_fit, [DESIGN]),
    Job("normal", "Normals", "sets of 16 points", 100_000, neighbourhoods, normal),
    Job("kabsch", "Kabsch alignment", "pairs of 20 points", 50_000, pairs, kabsch),
]


def task_of(job: Job) -> Task:
    """Draw a job's data, and find the right results by NumPy in double precision."""
    inputs = [x.astype("float32") for x in job.draw(np.random.default_rng(0), sized(job.count, 40))]
    results = BY_LAPACK[job.name](np, *(x.astype("float64") for x in (*inputs, *job.shared)))
    return Task(job.name, (), inputs, [x.astype("float32") for x in as_arrays(results)])


def check(who: str, task: Task, results: Arrays) -> None:
    """Compare the results. All jobs but the alignment end with a direction, whose sign is free."""
    *others, last = results
    if task.name != "kabsch":
        last = last * np.sign((last * task.expected[-1]).sum(axis=1, keepdims=True))
    for found, expected in zip([*others, last], task.expected, strict=True):
        assert_close(who, found, expected)


def ours(job: Job, task: Task) -> Contender:
    return partial(job.ours, *task.inputs, *job.shared)


def batched(way: Way, library: ModuleType, job: Job, task: Task) -> Contender:
    return partial(way, library, *map(library.asarray, (*task.inputs, *job.shared)))


def measure(job: Job, way: Way, words: set[str]) -> Seconds:
    peers = {
        name: partial(batched, way, library, job)
        for name, library in LIBRARIES.items()
        if name.lower() in words
    }
    return race_on(task_of(job), {OURS: partial(ours, job)} | peers, check)


ROWS = [
    Row(
        table,
        job.title,
        f"{job.count:,} {job.items}, against {method}",
        TARGET,
        partial(measure, job, ways[job.name]),
    )
    for table, (method, ways) in TABLES.items()
    for job in JOBS
]

if __name__ == "__main__":
    run(ROWS, {name.lower() for name in LIBRARIES})
