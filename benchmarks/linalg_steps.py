"""The examples' steps against the best way in PyTorch: `python -m benchmarks.linalg_steps`."""

from functools import partial

import torch
from torch import Tensor, linalg

from benchmarks.figures import compete
from benchmarks.timing import Contender
from benchmarks.trial import sized
from examples import gaussian_mixture, kalman_filters, slater_energy

Tensors = tuple[Tensor, ...]

MIXTURES = [(1000, 4, 4, 64), (100, 8, 16, 200), (1, 64, 16, 2000)]  # count, k, d and points
FILTERS = [(10_000, 2), (10_000, 3), (4000, 8)]  # count and axes
WALKERS = [(4000, 7), (1000, 19)]  # count and particles


def em_step(points: Tensor, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensors:
    (k, d), n = means.shape[1:], points.shape[2]
    whitening = linalg.solve_triangular(linalg.cholesky(covariances), torch.eye(d), upper=False)
    shifts = whitening @ -means[..., None]
    whitened = shifts.flatten(1, 2).baddbmm(whitening.flatten(1, 2), points).unflatten(1, (k, d))
    likelihoods, shares = gaussian_mixture.posterior(whitened, whitening, weights)
    counts = shares.sum(2)
    shares /= counts[..., None]
    means = shares @ points.mT
    offsets = (points[:, None] - means[..., None]).mul_(shares.sqrt_()[:, :, None])
    ridge = gaussian_mixture.RIDGE * torch.eye(d)
    return likelihoods, counts / n, means, (offsets @ offsets.mT).add_(ridge)


def kalman_step(x: Tensor, p: Tensor, z: Tensor, *model: Tensor) -> Tensors:
    """Shared matrices stand on the right, for one large product; and one solve does both."""
    f, q, h, r = model
    x, p = (x.mT @ f.T).mT, ((p @ f.T).mT @ f.T).add_(q)
    seen = (p @ h.T).mT
    factor = linalg.cholesky((seen @ h.T).add_(r))
    both = linalg.solve_triangular(factor, torch.cat([seen, z - (x.mT @ h.T).mT], -1), upper=False)
    gain, innovation = both[..., :-1], both[..., -1:]
    return x.baddbmm(gain.mT, innovation), p.baddbmm_(gain.mT, gain, alpha=-1), innovation


def report(title: str, case: str, ours: Contender, theirs: Contender) -> None:
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)
    compete("jobs", title, case, {"dynops": ours, "PyTorch": theirs})


def main() -> None:
    torch.manual_seed(0)
    for mixtures, k, d, n in sized(MIXTURES, [(3, 2, 4, 64)]):
        state = gaussian_mixture.start(mixtures, k, d, n, torch.float32)
        report(
            "An EM step of Gaussian mixtures",
            f"{mixtures} x {k} Gaussians in {d} dimensions, {n} points",
            *(partial(step, *state) for step in (gaussian_mixture.em_step, em_step)),
        )
    for count, axes in sized(FILTERS, [(10, 2)]):
        root = torch.randn(count, 2 * axes, 2 * axes)
        state = torch.randn(count, 2 * axes, 1), root @ root.mT, torch.randn(count, axes, 1)
        state += kalman_filters.constant_velocity(axes)
        report(
            "A step of thousands of Kalman filters",
            f"{count} with {2 * axes} states, {axes} observed",
            *(partial(step, *state) for step in (kalman_filters.kalman_step, kalman_step)),
        )
    ways = {
        "the inverse": (slater_energy.energy_by_inverse, linalg.inv),
        "forward mode": (slater_energy.energy_by_derivatives, linalg.slogdet),
    }
    for way, (energy, peer) in ways.items():
        for count, n in sized(WALKERS, [(4, 7)]):
            x = slater_energy.walkers(count, n)
            title = f"by {way}, {count} walkers of {n} particles, float64"
            report(
                "Local energy of Slater determinants",
                title,
                partial(energy, x),
                partial(energy, x, peer),
            )


if __name__ == "__main__":
    main()
