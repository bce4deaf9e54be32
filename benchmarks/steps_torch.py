"""The whole steps in PyTorch, eager and compiled, arranged for few and large operations."""

import math
import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, linalg

from benchmarks import steps_unrolled
from benchmarks.peers import BUILDS
from benchmarks.rows import Task
from benchmarks.steps_work import with_gradient
from benchmarks.timing import Contender
from examples import gaussian_mixture, slater_energy

Tensors = tuple[Tensor, ...]
Step = Callable[..., Tensor | Tensors]

os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(BUILDS / "inductor")


def kalman_step(x: Tensor, p: Tensor, z: Tensor, *model: Tensor) -> Tensors:
    """Take a step with the shared matrices on the right, where each makes one large product."""
    f, q, h, r = model
    x, p = x @ f.T, ((p @ f.T).mT @ f.T).add_(q)
    p = (p + p.mT).mul_(0.5)
    hp = (p @ h.T).mT
    factor = linalg.cholesky((hp @ h.T).add_(r))
    both = linalg.solve_triangular(
        factor, torch.cat([hp, (z - x @ h.T)[..., None]], -1), upper=False
    )
    gain, innovation = both[..., :-1], both[..., -1:]
    return x + (gain * innovation).sum(1), p.baddbmm_(gain.mT, gain, alpha=-1)


def kalman_track(step: Step, x: Tensor, p: Tensor, measurements: Tensor, *model: Tensor) -> Tensors:
    states = []
    for z in measurements.unbind(1):
        x, p = step(x, p, z, *model)
        states.append(x)
    return torch.stack(states, 1), p


def em_step(points: Tensor, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensors:
    """Take a step with the points along the last axis, whitened by one product for a mixture."""
    (k, d), n = means.shape[1:], points.shape[1]
    points, identity = points.mT.contiguous(), torch.eye(d, dtype=points.dtype)
    whitening = linalg.solve_triangular(linalg.cholesky(covariances), identity, upper=False)
    shifts = whitening @ -means[..., None]
    whitened = shifts.flatten(1, 2).baddbmm(whitening.flatten(1, 2), points).unflatten(1, (k, d))
    heights = weights.log() + (whitening.diagonal(0, 2, 3) / math.sqrt(2 * math.pi)).log().sum(2)
    joint = torch.add(heights[..., None], whitened.square_().sum(2), alpha=-0.5)
    peak = joint.amax(1, keepdim=True)
    shares = joint.sub_(peak).clamp_(min=gaussian_mixture.LEAST_EXPONENT).exp_()
    total = shares.sum(1, keepdim=True)
    counts = shares.div_(total).sum(2)
    means = shares.div_(counts[..., None]) @ points.mT
    offsets = (points[:, None] - means[..., None]).mul_(shares.sqrt_()[:, :, None])
    covariances = (offsets @ offsets.mT).add_(gaussian_mixture.RIDGE * identity)
    return (peak + total.log()).sum((1, 2)), counts / n, means, covariances


def mvdr_weights(covariance: Tensor, steering: Tensor) -> Tensor:
    """Give the weights by one `solve`, which is faster here than Cholesky and two substitutions."""
    unscaled = linalg.solve(covariance, steering[..., None])[..., 0]
    return unscaled / linalg.vecdot(steering, unscaled).real[:, None]


def log_density(x: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    factor = linalg.cholesky(covariance)
    whitened = linalg.solve_triangular(factor, (x - mean)[..., None], upper=False)
    log_det = 2 * factor.diagonal(0, 1, 2).log().sum(1)
    return -(whitened.square().sum((1, 2)) + log_det + x.shape[1] * math.log(2 * math.pi)) / 2


def _unrolled_log_density(x: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    rows = [row.unbind(1) for row in covariance.unbind(1)]
    return steps_unrolled.log_density(torch, x.unbind(1), mean.unbind(1), rows)


def _orbitals(x: Tensor) -> Tensors:
    """Give the Slater matrices and their columns' wavenumbers."""
    index = torch.arange(x.shape[-1], dtype=x.dtype)
    k = (index + 1) // 2
    return (x[..., None] * k - index % 2 * math.pi / 2).cos(), k


def energy_by_inverse(x: Tensor) -> Tensor:
    slater, k = _orbitals(x)
    return (linalg.inv(slater).mT * slater * k**2).sum((1, 2)) / 2


def _log_amplitude(x: Tensor) -> Tensor:
    return linalg.slogdet(_orbitals(x)[0])[1]


def step_named(name: str, prepare: Callable[[Step], Step] = lambda step: step) -> Step:
    """Give a step on tensors, with `prepare` applied to the part that can be compiled."""
    if name == "kalman_track":
        return partial(kalman_track, prepare(kalman_step))
    if name == "log_density":
        return partial(with_gradient, prepare(log_density))
    if name == "energy_by_derivatives":
        return prepare(partial(slater_energy.energy_by_derivatives, log_amplitude=_log_amplitude))
    return prepare(globals()[name])


def eager(task: Task) -> Contender:
    return partial(step_named(task.name), *map(torch.from_numpy, task.inputs))


def compiled(task: Task) -> Contender:
    torch.compiler.reset()  # or the many sizes would reach its limit on recompiling
    step = step_named(task.name, partial(torch.compile, dynamic=False))
    return partial(step, *map(torch.from_numpy, task.inputs))


def unrolled_log_density(task: Task) -> Contender:
    density = torch.compile(_unrolled_log_density, dynamic=False)
    return partial(with_gradient, density, *map(torch.from_numpy, task.inputs))
