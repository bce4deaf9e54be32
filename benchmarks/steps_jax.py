"""The whole steps in JAX, written for one item and run by `jit` and `vmap`.

Each runs in two ways: with JAX's own Cholesky factor and triangular solver, and with unrolled ones.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from benchmarks import steps_unrolled
from benchmarks.peers import jax_for_peers
from benchmarks.rows import Task
from benchmarks.timing import Contender
from examples.gaussian_mixture import LEAST_EXPONENT, RIDGE

Arrays = tuple[Array, ...]

jax = jax_for_peers()


class Algebra(NamedTuple):
    """The two routines that the steps are built on."""

    cholesky: Callable[[Array], Array]
    substitute: Callable[[Array, Array], Array]  # solves a lower triangular system


def _cholesky(a: Array) -> Array:
    rows = steps_unrolled.cholesky(jnp, a)
    return jnp.array([row + [0] * (len(a) - len(row)) for row in rows])


def _substitute(factor: Array, b: Array) -> Array:
    return jnp.stack(steps_unrolled.substitute(factor, b))


LAPACK = Algebra(jnp.linalg.cholesky, partial(jax.scipy.linalg.solve_triangular, lower=True))
UNROLLED = Algebra(_cholesky, _substitute)


def kalman_step(algebra: Algebra, x: Array, p: Array, z: Array, *model: Array) -> Arrays:
    f, q, h, r = model
    x, p = f @ x, f @ p @ f.T + q
    p = (p + p.T) / 2
    hp = h @ p
    both = algebra.substitute(algebra.cholesky(hp @ h.T + r), jnp.column_stack([hp, z - h @ x]))
    gain, innovation = both[:, :-1].T, both[:, -1]
    return x + gain @ innovation, p - gain @ gain.T


def kalman_track(algebra: Algebra, x: Array, p: Array, zs: Array, *model: Array) -> Arrays:
    def step(estimate: Arrays, z: Array) -> tuple[Arrays, Array]:
        x, p = kalman_step(algebra, *estimate, z, *model)
        return (x, p), x

    (x, p), states = jax.lax.scan(step, (x, p), zs)
    return states, p


def em_step(
    algebra: Algebra, points: Array, weights: Array, means: Array, covariances: Array
) -> Arrays:
    n, d = points.shape
    identity = jnp.eye(d, dtype=points.dtype)
    whitening = jax.vmap(lambda c: algebra.substitute(algebra.cholesky(c), identity))(covariances)
    whitened = whitening @ (points.T - means[..., None])
    heights = jnp.log(weights) + jnp.log(whitening.diagonal(0, 1, 2)).sum(1)
    joint = heights[:, None] - ((whitened**2).sum(1) + d * math.log(2 * math.pi)) / 2
    peak = joint.max(0)
    odds = jnp.exp(jnp.maximum(joint - peak, LEAST_EXPONENT))
    total = odds.sum(0)
    counts = (odds / total).sum(1)
    shares = odds / total / counts[:, None]
    means = shares @ points
    offsets = points.T - means[..., None]
    covariances = (offsets * shares[:, None]) @ offsets.mT + RIDGE * identity
    return (peak + jnp.log(total)).sum(), counts / n, means, covariances


def mvdr_weights(algebra: Algebra, covariance: Array, steering: Array) -> Array:
    factor = algebra.cholesky(covariance)
    whitened = algebra.substitute(factor, steering)
    # An upper triangular system is a lower one in reverse order.
    unscaled = algebra.substitute(factor.conj().T[::-1, ::-1], whitened[::-1])[::-1]
    return unscaled / jnp.vdot(whitened, whitened).real


def log_density(algebra: Algebra, x: Array, mean: Array, covariance: Array) -> Arrays:
    def density(mean: Array, covariance: Array) -> Array:
        factor = algebra.cholesky(covariance)
        whitened = algebra.substitute(factor, x - mean)
        log_det = 2 * jnp.log(factor.diagonal()).sum()
        return -((whitened**2).sum() + log_det + len(x) * math.log(2 * math.pi)) / 2

    if algebra is UNROLLED:  # split first, or each entry's gradient would be padded to a matrix
        density = partial(steps_unrolled.log_density, jnp, [*x])
        mean, covariance = [*mean], [[*row] for row in covariance]
    value, gradients = jax.value_and_grad(density, (0, 1))(mean, covariance)
    return value, *map(jnp.asarray, gradients)


def contender(algebra: Algebra, task: Task) -> Contender:
    axes = (0, 0, 0, None, None, None, None) if task.name.startswith("kalman") else 0
    step = jax.jit(jax.vmap(partial(globals()[task.name], algebra), axes))
    inputs = [*map(jnp.asarray, task.inputs)]
    return lambda: jax.block_until_ready(step(*inputs))
