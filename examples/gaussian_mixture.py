"""Expectation maximisation for Gaussian mixtures with full covariances, checked against SciPy."""

import math

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import dynops

RIDGE = 1e-3  # keeps a component from collapsing onto a few points


def em_step(points, weights, means, covariances):
    """Points are (..., 1, d, n), weights (..., k, 1, 1), means (..., k, d, 1).

    Gives the points' log-likelihoods, and the next weights, means and covariances.
    """
    d, n = points.shape[-2:]
    factors, offsets = dynops.cholesky(covariances), points - means
    whitened = dynops.solve_triangular(factors, offsets, upper=False)
    volumes = factors.diagonal(0, -2, -1).log().sum(-1)[..., None, None]
    peaks = weights.log() - volumes - d / 2 * math.log(2 * math.pi)
    joint = peaks - whitened.square_().sum(-2, keepdim=True) / 2
    likelihoods = joint.logsumexp(-3, keepdim=True)

    shares = (joint - likelihoods).clamp_(min=-40).exp_()  # smaller ones would be slow subnormals
    counts = shares.sum(-1, keepdim=True)
    shares /= counts
    moves = dynops.matmul(offsets, shares.mT)
    bias = RIDGE * torch.eye(d) - moves * moves.mT
    covariances = dynops.matmul(offsets * shares, offsets.mT, bias=bias)
    return likelihoods, counts / n, means + moves, covariances


def start(mixtures, k, d, n, dtype):
    """Points round k centres, and a first guess."""
    centres = 3 * torch.randn(mixtures, 1, d, k, dtype=dtype)
    points = centres[..., torch.randint(k, (n,))] + torch.randn(mixtures, 1, d, n, dtype=dtype)
    weights = torch.full((mixtures, k, 1, 1), 1 / k, dtype=dtype)
    covariances = torch.eye(d, dtype=dtype).repeat(mixtures, k, 1, 1)
    return points, weights, points[..., :k].transpose(1, 3).contiguous(), covariances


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
        np.log(weight.item()) + multivariate_normal(mean[:, 0], covariance).logpdf(points[0, 0].T)
        for weight, mean, covariance in zip(*(each[0] for each in model), strict=True)
    ]
    print(f"the first: {likelihoods[0].sum():.8f}; SciPy {logsumexp(parts, axis=0).sum():.8f}")


if __name__ == "__main__":
    main()
