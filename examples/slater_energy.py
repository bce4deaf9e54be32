"""The local energy of Slater determinants, as variational Monte Carlo needs it, in two ways.

Fermions on a ring fill the lowest plane waves. That state is exact, so every walker must have
the same energy, wherever its particles are. The functions are written for one walker, whose n
particles are at the angles x.
"""

import numpy as np
import torch
from torch.func import grad, jvp, vmap

import dynops


def wavenumbers(n):
    return (np.arange(n) + 1) // 2


def orbitals(x):
    """Give the Slater matrix and its second derivatives. A row is 1, sin x, cos x, sin 2x, ..."""
    k = wavenumbers(len(x)).astype(x.dtype)
    phases = (np.arange(len(x)) % 2 * np.pi / 2).astype(x.dtype)
    values = np.cos(np.outer(x, k) - phases)
    return values, -(k**2) * values


@dynops.vectorize(signature="(n)->()")
def energy_by_inverse(x):
    """Give the local energy as a trace, which it is because each row depends on one particle."""
    slater, second_derivatives = orbitals(x)
    return -np.trace(np.linalg.inv(slater) @ second_derivatives) / 2


@dynops.vectorize(signature="(n)->()")
def log_amplitude(x):
    """Give the logarithm of the wave function's absolute value."""
    slater, _ = orbitals(x)
    return np.linalg.slogdet(slater)[1]


def energy_by_derivatives(x, log_amplitude=log_amplitude):
    """Give the local energies of a tensor of walkers, by forward mode over the gradient.

    This way serves any wave function, such as a neural network's.
    """

    def along(direction):
        slopes, curvatures = jvp(gradient, (x,), (direction.expand_as(x),))
        return (curvatures + slopes**2) @ direction

    gradient = grad(lambda x: log_amplitude(x).sum())
    return -vmap(along)(torch.eye(x.shape[-1], dtype=x.dtype)).sum(0) / 2


def walkers(rng, count, n):
    """Place each walker's particles at random, but apart, as fermions keep."""
    return (np.arange(n) + 0.8 * rng.random((count, n))) * 2 * np.pi / n


def main():
    x = walkers(np.random.default_rng(0), 2000, 9)
    exact = (wavenumbers(9) ** 2).sum() / 2
    ways = {
        "the inverse": energy_by_inverse(x),
        "derivatives": energy_by_derivatives(torch.from_numpy(x)).numpy(),
    }
    for way, energies in ways.items():
        print(f"by {way}: within {np.abs(energies - exact).max():.1e} of {exact:.0f}")


if __name__ == "__main__":
    main()
