"""Thousands of Kalman filters at once, each tracking a target from noisy positions."""

import torch

from dynops import cholesky, matmul, solve_triangular


def kalman_step(x, p, z, f, q, h, r):
    """Predict by f with noise q; then observe z, through h with noise r. x and z are columns.

    Gives the state, its covariance, and the innovation in standard deviations.
    """
    x, p = matmul(f, x), matmul(matmul(f, p), f.mT, bias=q)
    seen = matmul(h, p)
    factor = cholesky(matmul(seen, h.mT, bias=r))
    gain = solve_triangular(factor, seen, upper=False)
    innovation = solve_triangular(factor, matmul(-h, x, bias=z), upper=False)
    return matmul(gain.mT, innovation, bias=x), matmul(-gain.mT, gain, bias=p), innovation


def constant_velocity(axes):
    """f, q, h and r for a state of positions and then velocities."""
    identity = torch.eye(axes)
    f = torch.kron(torch.tensor([[1.0, 1], [0, 1]]), identity)
    q = torch.kron(torch.tensor([[1 / 3, 1 / 2], [1 / 2, 1]]), identity) / 1000
    return f, q, torch.eye(axes, 2 * axes), identity


def main(targets=5000):
    torch.manual_seed(0)
    f, q, h, r = model = constant_velocity(3)
    truth, x = torch.randn(targets, 6, 1), torch.zeros(targets, 6, 1)
    p = torch.eye(6).expand(targets, 6, 6)
    for _ in range(50):
        truth = f @ truth + cholesky(q) @ torch.randn(targets, 6, 1)
        z = h @ truth + cholesky(r) @ torch.randn(targets, 3, 1)
        x, p, innovation = kalman_step(x, p, z, *model)
    error, expected = (h @ (x - truth)).std(), p[:, 0, 0].mean().sqrt()
    print(
        f"position error {error:.3f}, predicted {expected:.3f}; innovations {innovation.std():.3f}"
    )


if __name__ == "__main__":
    main()
