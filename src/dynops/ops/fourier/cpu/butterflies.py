"""Straight-line code for a small DFT of any length.

Inputs are asked for just before their first use and outputs are handed over as soon as they are
ready, which keeps few values live. Every input is read before the first output is produced, so a
butterfly can work in place.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from dynops.ops.fourier.cpu.complexes import Complex, Pairs
from dynops.ops.fourier.radices import prime_factors
from dynops.ops.fourier.roots import unit_roots

# Output pairs of a prime radix that are summed side by side, to hide the latency of each sum.
CHAINS = 2

Z = TypeVar("Z", Complex, Pairs)
Inputs = Callable[[int], Z]
Outputs = Iterator[tuple[int, Z]]


def dft(n: int, x: Inputs[Z]) -> Outputs[Z]:
    """Yields (k, X[k]) for every k, in the order in which they are computed."""
    primes = prime_factors(n)
    if n == 2:
        a, b = x(0), x(1)
        return iter([(0, a + b), (1, a - b)])
    if len(primes) == 1:
        return _odd_prime(n, x)
    power = primes[0] ** primes.count(primes[0])
    if power < n:
        return _good_thomas(n // power, power, x)
    outer = primes[0] ** (len(primes) // 2)
    return _cooley_tukey(n // outer, outer, x)


def _root(k: int, n: int) -> complex:
    return complex(unit_roots(np.array(k), n))


def _odd_prime(n: int, x: Inputs[Z]) -> Outputs[Z]:
    """The DFT of an odd prime length.

    Inputs j and n - j share a cosine and have opposite sines, which halves the products.
    """
    sums, differences = {}, {}
    for j in range(1, n // 2 + 1):
        a, b = x(j), x(n - j)
        sums[j], differences[j] = a + b, (a - b).times_minus_i()
    first = x(0)
    yield 0, sum(sums.values(), first)
    for start in range(1, n // 2 + 1, CHAINS):
        ks = range(start, min(start + CHAINS, n // 2 + 1))
        cosines = {k: first + sums[1].scaled(_root(k, n).real) for k in ks}
        sines = {k: differences[1].scaled(-_root(k, n).imag) for k in ks}
        for j, k in itertools.product(range(2, n // 2 + 1), ks):
            cosines[k] += sums[j].scaled(_root(j * k, n).real)
            sines[k] += differences[j].scaled(-_root(j * k, n).imag)
        for k in ks:
            yield k, cosines[k] + sines[k]
            yield n - k, cosines[k] - sines[k]


def _good_thomas(inner: int, outer: int, x: Inputs[Z]) -> Outputs[Z]:
    """The prime-factor algorithm. Coprime lengths need no twiddles between them."""
    n = inner * outer
    columns = [_column(inner, x, n, start=j * inner, step=outer) for j in range(outer)]
    index = {(k % inner, k % outer): k for k in range(n)}
    for low in range(inner):
        for high, value in dft(outer, [column[low] for column in columns].__getitem__):
            yield index[low, high], value


def _cooley_tukey(inner: int, outer: int, x: Inputs[Z]) -> Outputs[Z]:
    """One step of decimation in time: `outer` DFTs of length `inner`, twiddled and joined."""
    n = inner * outer
    columns = [_column(inner, x, n, start=j, step=outer) for j in range(outer)]
    for low in range(inner):
        row = [rotate(column[low], j * low, n) for j, column in enumerate(columns)]
        for high, value in dft(outer, row.__getitem__):
            yield low + inner * high, value


def _column(length: int, x: Inputs[Z], n: int, start: int, step: int) -> dict[int, Z]:
    """The DFT of every `step`-th input from `start`, wrapping round at `n`."""
    return dict(dft(length, lambda j: x((start + j * step) % n)))


def rotate(z: Z, k: int, n: int) -> Z:
    """Multiply by a constant root of unity: free quarter turns, then at most an eighth either way.

    That rest is cos * (1 - i tan), whose outer factor fuses into the additions that follow.
    """
    quarters = (8 * k + n) // (2 * n)
    rest = _root(4 * k - quarters * n, 4 * n)
    if rest != 1:
        z = (z + z.times_minus_i().scaled(-rest.imag / rest.real)).scaled(rest.real)
    for _ in range(quarters % 4):
        z = z.times_minus_i()
    return z
