"""The whole steps that are timed: their sizes, data and targets, and how dynops takes them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import dynops
from benchmarks.rows import Arrays, Task
from benchmarks.timing import Contender
from benchmarks.trial import sized
from examples import beamformer, gaussian_mixture, kalman_filters, slater_energy


class Work(NamedTuple):
    """A line of the table, in either precision."""

    name: str
    title: str
    case: str
    target: float  # the lead that we aim for in float32
    count: int
    sizes: tuple[int, ...]
    draw: Callable[..., Arrays]  # takes a random generator, the count and the sizes

    def inputs(self, dtype: str) -> list[np.ndarray]:
        """Draw the data, in C order and with the precision of a real dtype."""
        dtypes = {"f": dtype, "c": np.promote_types(dtype, "complex64")}
        arrays = self.draw(np.random.default_rng(0), sized(self.count, 20), *self.sizes)
        return [np.ascontiguousarray(x, dtypes[x.dtype.kind]) for x in arrays]


def _covariances(roots: np.ndarray) -> np.ndarray:
    return roots @ roots.conj().swapaxes(1, 2) / roots.shape[2]


def filters(rng: np.random.Generator, count: int, n: int, m: int, *steps: int) -> Arrays:
    """Draw each filter's state, covariance and measurements. All share one model."""
    x, roots, z = map(rng.standard_normal, [(count, n), (count, n, 2 * n), (count, *steps, m)])
    return x, _covariances(roots), z, *kalman_filters.constant_velocity(m)


def _microphones(rng: np.random.Generator, count: int, m: int) -> Arrays:
    noise = rng.standard_normal((count, m, 8 * m)).view(complex)
    return _covariances(noise), np.exp(2j * np.pi * rng.random((count, m)))


def _gaussians(rng: np.random.Generator, count: int, d: int) -> Arrays:
    x, means = rng.standard_normal((2, count, d))
    return x, means, _covariances(rng.standard_normal((count, d, 4 * d)))


def _walkers(rng: np.random.Generator, count: int, n: int) -> Arrays:
    return [slater_energy.walkers(rng, count, n)]


WORKS = [
    *(
        Work("kalman_step", "Kalman step", f"10,000 of {n} states", 2, 10_000, (n, n // 2), filters)
        for n in sized((4, 6, 8, 12), (4,))
    ),
    Work(
        "kalman_track",
        "100 steps by `scan`",
        "10,000 filters of 6 states",
        3.5,
        10_000,
        sized((6, 3, 100), (4, 2, 3)),
        filters,
    ),
    *(
        Work(
            "em_step",
            "EM step",
            f"{count} mixtures of {k} Gaussians, d = {d}, {n} points",
            target,
            count,
            (k, d, n),
            gaussian_mixture.start,
        )
        for count, k, d, n, target in sized(
            [(1000, 4, 4, 64, 1.5), (100, 8, 16, 200, 1)], [(20, 2, 2, 16, 1.5)]
        )
    ),
    Work(
        "mvdr_weights",
        "MVDR weights",
        "20,000 complex 6 x 6",
        6,
        20_000,
        sized((6,), (2,)),
        _microphones,
    ),
    Work(
        "log_density",
        "Log-density and gradient",
        "20,000 of d = 6",
        30,
        20_000,
        sized((6,), (2,)),
        _gaussians,
    ),
    *(
        Work(
            f"energy_by_{way}",
            "Slater local energy",
            f"4000 walkers of 7 particles, by {way}",
            5,
            4000,
            sized((7,), (3,)),
            _walkers,
        )
        for way in ("inverse", "derivatives")
    ),
]

mvdr_weights = dynops.vectorize(beamformer.mvdr_weights, signature="(m,m),(m)->(m)")


@dynops.vectorize(signature="(d),(d),(d,d)->()")
def log_density(x: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    factor = np.linalg.cholesky(covariance)
    whitened = dynops.solve_triangular(factor, x - mean, upper=False)
    log_det = 2 * np.log(np.diag(factor)).sum()
    return -(whitened @ whitened + log_det + len(x) * math.log(2 * math.pi)) / 2


def with_gradient(
    density: Callable[..., torch.Tensor], x: torch.Tensor, *parameters: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Give a density's values and, by PyTorch's autograd, its gradients in the parameters."""
    leaves = [parameter.detach().requires_grad_() for parameter in parameters]
    values = density(x, *leaves)
    return values.detach(), *torch.autograd.grad(values.sum(), leaves)


ON_ARRAYS = {
    "kalman_step": kalman_filters.kalman_step,
    "kalman_track": kalman_filters.kalman_track,
    "em_step": gaussian_mixture.em_step,
    "mvdr_weights": mvdr_weights,
    "energy_by_inverse": slater_energy.energy_by_inverse,
}
ON_TENSORS = {
    "log_density": partial(with_gradient, log_density),
    "energy_by_derivatives": slater_energy.energy_by_derivatives,
}


def ours(task: Task) -> Contender:
    if task.name in ON_TENSORS:
        return partial(ON_TENSORS[task.name], *map(torch.from_numpy, task.inputs))
    return partial(ON_ARRAYS[task.name], *task.inputs)
