"""The local energy of Slater determinants, as variational Monte Carlo needs it, in two ways.

Fermions on a ring fill the lowest plane waves. That state is exact, so every walker must have
the same energy, wherever its particles are.
"""

import torch
from torch.func import grad, jvp, vmap

import dynops


def wavenumbers(n):
    return (torch.arange(n) + 1) // 2


def orbitals(x):
    """(..., particle, orbital): 1, sin x, cos x, sin 2x, ..."""
    n = x.shape[-1]
    phases = torch.arange(n, dtype=x.dtype) % 2 * torch.pi / 2
    return (x[..., None] * wavenumbers(n) - phases).cos()


def energy_by_inverse(x, inv=dynops.inv):
    """Each row depends on one particle, so the Laplacian is a trace with the inverse."""
    a = orbitals(x)
    return (inv(a).mT * a * wavenumbers(x.shape[-1]) ** 2).sum((-2, -1)) / 2


def energy_by_derivatives(x, slogdet=dynops.slogdet):
    """Forward mode over the gradient. This serves any orbitals, such as a neural network's."""

    def along(direction):
        slopes, changes = jvp(gradient, (x,), (direction.expand_as(x),))
        return (changes + slopes**2) @ direction

    gradient = grad(lambda x: slogdet(orbitals(x))[1].sum())
    return -vmap(along)(torch.eye(x.shape[-1], dtype=x.dtype)).sum(0) / 2


def walkers(count, n, dtype=torch.float64):
    """The particles keep apart, as fermions do."""
    return (torch.arange(n) + 0.8 * torch.rand(count, n, dtype=dtype)) * 2 * torch.pi / n


def main():
    torch.manual_seed(0)
    x = walkers(2000, 9)
    exact = (wavenumbers(9) ** 2).sum() / 2
    for way in (energy_by_inverse, energy_by_derivatives):
        print(f"{way.__name__}: within {(way(x) - exact).abs().max():.1e} of {exact:.0f}")


if __name__ == "__main__":
    main()
