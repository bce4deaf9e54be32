"""Expectation maximisation for many Gaussian mixtures at once, checked against SciPy.

The step is written for one mixture of k Gaussians, fitted to n points in d dimensions.
"""

import math

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import dynops

RIDGE = 1e-3  # keeps a component from collapsing onto a few points
LEAST_EXPONENT = -40  # smaller responsibilities would lead to slow subnormal numbers


def log_densities(points, means, covariances):
    """Give each Gaussian's log-density at each point, with the shape (k, n)."""
    d = means.shape[1]
    factors = np.linalg.cholesky(covariances)
    whitening = dynops.solve_triangular(factors, np.eye(d, dtype=means.dtype), upper=False)
    whitened = np.einsum("kij,knj->kni", whitening, points - means[:, None])
    log_dets = 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    return -((whitened**2).sum(axis=2) + log_dets + d * math.log(2 * math.pi)) / 2


@dynops.vectorize(signature="(n,d),(k),(k,d),(k,d,d)->(),(k),(k,d),(k,d,d)", dynamic="n")
def em_step(points, weights, means, covariances):
    """Give the mixture's log-likelihood, and its next weights, means and covariances."""
    # Expectation: how responsible each Gaussian is for each point.
    joint = np.log(weights)[:, None] + log_densities(points, means, covariances)
    peak = joint.max(axis=0)
    odds = np.exp(np.maximum(joint - peak, LEAST_EXPONENT))
    total = odds.sum(axis=0)
    responsibilities = odds / total
    log_likelihood = (peak + np.log(total)).sum()

    # Maximisation: each Gaussian is fitted to its share of the points.
    counts = responsibilities.sum(axis=1)
    means = responsibilities @ points / counts[:, None]
    offsets = points - means[:, None]
    scatter = np.einsum("kn,kni,knj->kij", responsibilities, offsets, offsets)
    ridge = RIDGE * np.eye(means.shape[1], dtype=means.dtype)
    return log_likelihood, counts / counts.sum(), means, scatter / counts[:, None, None] + ridge


def start(rng, mixtures, k, d, n):
    """Draw each mixture's points round k centres, and give them with a first guess."""
    centres = 3 * rng.standard_normal((mixtures, k, d))
    points = centres[:, rng.integers(k, size=n)] + rng.standard_normal((mixtures, n, d))
    weights, covariances = np.full((mixtures, k), 1 / k), np.tile(np.eye(d), (mixtures, k, 1, 1))
    return points, weights, points[:, :k], covariances


def main():
    points, *model = start(np.random.default_rng(0), mixtures=200, k=4, d=3, n=100)
    before, *model = em_step(points, *model)
    for _ in range(20):
        _, *model = em_step(points, *model)
    after, *_ = em_step(points, *model)
    print(f"the mean log-likelihood rose from {before.mean():.1f} to {after.mean():.1f}")

    joint = [
        np.log(weight) + multivariate_normal(mean, covariance).logpdf(points[0])
        for weight, mean, covariance in zip(*(each[0] for each in model), strict=True)
    ]
    print(f"the first mixture's is {after[0]:.8f}; SciPy: {logsumexp(joint, axis=0).sum():.8f}")


if __name__ == "__main__":
    main()
