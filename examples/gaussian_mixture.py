"""The log-likelihood of points under a mixture of many Gaussians, checked against SciPy.

By the matrix determinant lemma, det(S + d d') = det(S) (1 + d' inv(S) d). So both terms of a
Gaussian's density come from log-determinants, and no matrix is inverted.
"""

import time

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import dynops

POINTS, COMPONENTS, DIMENSIONS = 100, 500, 6


def log_likelihood(points, weights, means, covariances):
    offsets = points[:, None] - means  # (points, components, dimensions)
    volume = dynops.logdet(covariances)
    widened = dynops.logdet(covariances + offsets[..., :, None] * offsets[..., None, :])
    squared_distance = np.expm1(widened - volume)
    densities = -0.5 * (DIMENSIONS * np.log(2 * np.pi) + volume + squared_distance)
    return logsumexp(densities, b=weights, axis=1)


def main():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((POINTS, DIMENSIONS))
    weights = rng.dirichlet(np.ones(COMPONENTS))
    means = rng.standard_normal((COMPONENTS, DIMENSIONS))
    factors = rng.standard_normal((COMPONENTS, DIMENSIONS, DIMENSIONS))
    covariances = dynops.matmul(factors, factors, transpose_b=True) + np.eye(DIMENSIONS)

    log_likelihood(points, weights, means, covariances)  # the first call loads the kernels
    start = time.perf_counter()
    ours = log_likelihood(points, weights, means, covariances)
    milliseconds = 1e3 * (time.perf_counter() - start)

    each = [
        multivariate_normal(m, c).logpdf(points) for m, c in zip(means, covariances, strict=True)
    ]
    theirs = logsumexp(np.transpose(each), b=weights, axis=1)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    print(f"log-likelihood {ours.sum():.6f} in {milliseconds:.0f} ms; SciPy {theirs.sum():.6f}")


if __name__ == "__main__":
    main()
