"""Expectation maximisation for Gaussian mixtures with full covariances, checked against SciPy."""

import math

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from dynops import cholesky, matmul, solve_triangular

RIDGE = 1e-3  # keeps a component from collapsing onto a few points


def em_step(points, weights, means, covariances):
    """Points are (mixture, d, n), weights (mixture, k), and means (mixture, k, d).

    Gives the points' log-likelihoods, and the next weights, means and covariances.
    """
    (k, d), n = means.shape[1:], points.shape[2]
    whitening = solve_triangular(cholesky(covariances), torch.eye(d), upper=False)
    shifts = matmul(whitening, -means[..., None])
    whitened = matmul(whitening.flatten(1, 2), points, bias=shifts.flatten(1, 2))
    likelihoods, shares = posterior(whitened.unflatten(1, (k, d)), whitening, weights)

    counts = shares.sum(2)
    shares /= counts[..., None]
    means = matmul(shares, points.mT)
    offsets = (points[:, None] - means[..., None]).mul_(shares.sqrt_()[:, :, None])
    return likelihoods, counts / n, means, matmul(offsets, offsets.mT, bias=RIDGE * torch.eye(d))


def posterior(whitened, whitening, weights):
    """Each point's log-likelihood, and each component's share of it."""
    peaks = weights.log() + (whitening.diagonal(0, 2, 3) / math.sqrt(2 * math.pi)).log().sum(2)
    joint = torch.add(peaks[..., None], whitened.square_().sum(2), alpha=-0.5)
    top = joint.amax(1, keepdim=True)
    shares = joint.sub_(top).clamp_(min=-40).exp_()  # smaller ones would be slow subnormals
    total = shares.sum(1, keepdim=True)
    return (top + total.log())[:, 0], shares.div_(total)


def start(mixtures, k, d, n, dtype):
    """Points round k centres, and a first guess."""
    centres = 3 * torch.randn(mixtures, d, k, dtype=dtype)
    points = centres[..., torch.randint(k, (n,))] + torch.randn(mixtures, d, n, dtype=dtype)
    weights = torch.full((mixtures, k), 1 / k, dtype=dtype)
    covariances = torch.eye(d, dtype=dtype).repeat(mixtures, k, 1, 1)
    return points, weights, points[..., :k].mT.contiguous(), covariances


def main():
    torch.manual_seed(0)
    points, *model = start(200, 4, 3, 100, torch.float64)
    first = em_step(points, *model)[0].mean()
    for _ in range(20):
        _, *model = em_step(points, *model)
    likelihoods = em_step(points, *model)[0]
    print(
        f"200 mixtures: the mean log-likelihood rose from {first:.3f} to {likelihoods.mean():.3f}"
    )

    parts = [
        np.log(weight.item()) + multivariate_normal(mean, covariance).logpdf(points[0].T)
        for weight, mean, covariance in zip(*(each[0] for each in model), strict=True)
    ]
    print(f"the first: {likelihoods[0].sum():.8f}; SciPy {logsumexp(parts, axis=0).sum():.8f}")


if __name__ == "__main__":
    main()
