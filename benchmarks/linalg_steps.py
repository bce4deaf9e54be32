"""The examples' steps against the best way in PyTorch: `python -m benchmarks.linalg_steps`."""

import math
from functools import partial

import torch
from torch import Tensor, linalg

from benchmarks.timing import Contender, race
from examples import gaussian_mixture, kalman_filters, slater_energy

Tensors = tuple[Tensor, ...]


def by_substitution(factors: Tensor, columns: Tensor) -> Tensor:
    return linalg.solve_triangular(factors, columns, upper=False)


def by_inverse(factors: Tensor, columns: Tensor) -> Tensor:
    """As scikit-learn does."""
    return by_substitution(factors, torch.eye(factors.shape[-1], dtype=factors.dtype)) @ columns


def em_step(whiten: Contender, points: Tensor, weights: Tensor, *model: Tensor) -> Tensors:
    (d, n), (means, covariances) = points.shape[-2:], model
    factors, offsets = linalg.cholesky(covariances), points - means
    volumes = factors.diagonal(0, -2, -1).log().sum(-1)[..., None, None]
    peaks = weights.log() - volumes - d / 2 * math.log(2 * math.pi)
    joint = peaks - whiten(factors, offsets).square_().sum(-2, keepdim=True) / 2
    likelihoods = joint.logsumexp(-3, keepdim=True)
    shares = (joint - likelihoods).clamp_(min=-40).exp_()
    counts = shares.sum(-1, keepdim=True)
    shares /= counts
    moves = offsets @ shares.mT
    bias = gaussian_mixture.RIDGE * torch.eye(d) - moves * moves.mT
    return likelihoods, counts / n, means + moves, ((offsets * shares) @ offsets.mT).add_(bias)


def kalman_step(x: Tensor, p: Tensor, z: Tensor, *model: Tensor) -> Tensors:
    """Shared matrices stand on the right, for one large product; and one solve does both."""
    f, q, h, r = model
    x, p = (x.mT @ f.T).mT, ((p @ f.T).mT @ f.T).add_(q)
    seen = (p @ h.T).mT
    factor = linalg.cholesky((seen @ h.T).add_(r))
    both = by_substitution(factor, torch.cat([seen, z - (x.mT @ h.T).mT], -1))
    gain, innovation = both[..., :-1], both[..., -1:]
    return x.baddbmm(gain.mT, innovation), p.baddbmm_(gain.mT, gain, alpha=-1), innovation


def report(title: str, ours: Contender, *peers: Contender) -> None:
    for peer in peers:
        torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=1e-3)
    own, *theirs = (1e3 * each.seconds for each in race(dict(enumerate([ours, *peers]))).values())
    print(f"| {title} | {own:.3g} | {min(theirs):.3g} | {min(theirs) / own:.1f} |", flush=True)


def main() -> None:
    torch.manual_seed(0)
    print("\n| Step, ms | dynops | PyTorch | Ratio |\n|---|--:|--:|--:|")
    for mixtures, k, d, n in ((1000, 4, 4, 64), (100, 8, 16, 200), (1, 64, 16, 2000)):
        state = gaussian_mixture.start(mixtures, k, d, n, torch.float32)
        report(
            f"EM: {mixtures} x {k} Gaussians in {d} dimensions, {n} points",
            partial(gaussian_mixture.em_step, *state),
            *(partial(em_step, whiten, *state) for whiten in (by_substitution, by_inverse)),
        )
    for count, axes in ((10_000, 2), (10_000, 3), (4000, 8)):
        root = torch.randn(count, 2 * axes, 2 * axes)
        state = torch.randn(count, 2 * axes, 1), root @ root.mT, torch.randn(count, axes, 1)
        state += kalman_filters.constant_velocity(axes)
        report(
            f"{count} Kalman filters: {2 * axes} states, {axes} observed",
            *(partial(step, *state) for step in (kalman_filters.kalman_step, kalman_step)),
        )
    ways = {
        "the inverse": (slater_energy.energy_by_inverse, linalg.inv),
        "forward mode": (slater_energy.energy_by_derivatives, linalg.slogdet),
    }
    for way, (energy, peer) in ways.items():
        for count, n in ((4000, 7), (1000, 19)):
            x = slater_energy.walkers(count, n)
            title = f"Local energy by {way}: {count} walkers of {n} particles, float64"
            report(title, partial(energy, x), partial(energy, x, peer))


if __name__ == "__main__":
    main()
