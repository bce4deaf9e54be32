"""A DFT of any small length within one thread, generated as straight-line code."""

import math

import triton
import triton.language as tl

from dynops.runtime.cuda.tuples import Number, Numbers, constant, minus, negated, plus, times


@triton.constexpr_function
def root(k: int, n: int, part: int) -> float:
    """The real part of exp(-2 pi i k / n) if `part` is 0, or its imaginary part if that is 1."""
    turn = (4 * k + part * n) % (4 * n)  # in units of 1 / 4n; the sine is a shifted cosine
    # The angle is reduced in integers, so that the error does not grow with it.
    return math.sin(math.pi / 2 * (n - min(turn, 4 * n - turn)) / n)


@triton.constexpr_function
def middle_divisor(n: int) -> int:
    """The largest divisor of `n` up to its square root, which is 1 for a prime."""
    return max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)


@triton.jit
def rotated(z: "Number", K: tl.constexpr, N: tl.constexpr) -> "Number":
    """Multiply `z` by exp(-2 pi i K / N)."""
    if 4 * K == N:
        z = z[1], negated(z[0])
    elif K != 0:
        z = times(z, (constant(root(K, N, 0), z[0]), constant(root(K, N, 1), z[0])))
    return z


@triton.jit
def butterfly(z: "Numbers") -> "Numbers":
    """The DFT of `z`, in natural order."""
    if len(z) == 2:
        z = plus(z[0], z[1]), minus(z[0], z[1])
    elif middle_divisor(len(z)) > 1:
        z = _cooley_tukey(z, middle_divisor(len(z)))
    elif len(z) > 1:
        z = _odd_prime(z)
    return z


@triton.jit
def _every(z: "Numbers", FIRST: tl.constexpr, STEP: tl.constexpr) -> "Numbers":
    chosen = ()
    for i in tl.static_range(FIRST, len(z), STEP):
        chosen += (z[i],)
    return chosen


@triton.jit
def _cooley_tukey(z: "Numbers", RADIX: tl.constexpr) -> "Numbers":
    span: tl.constexpr = len(z) // RADIX
    decimated = ()
    for leg in tl.static_range(RADIX):
        decimated += (butterfly(_every(z, leg, RADIX)),)
    joined = ()
    for k in tl.static_range(span):
        legs = ()
        for leg in tl.static_range(RADIX):
            legs += (rotated(decimated[leg][k], leg * k, len(z)),)
        joined += (butterfly(legs),)
    bins = ()
    for k in tl.static_range(len(z)):
        bins += (joined[k % span][k // span],)
    return bins


@triton.jit
def _add_multiple(total: "Number", z: "Number", FACTOR: tl.constexpr) -> "Number":
    factor = constant(FACTOR, z[0])
    return tl.fma(z[0], factor, total[0]), tl.fma(z[1], factor, total[1])


@triton.jit
def _odd_prime(z: "Numbers") -> "Numbers":
    """The DFT of an odd prime length. Bins k and n - k differ only in the sign of their sines."""
    n: tl.constexpr = len(z)
    sums, differences, total = (), (), z[0]
    for j in tl.static_range(1, n // 2 + 1):
        sums += (plus(z[j], z[n - j]),)
        differences += (minus(z[j], z[n - j]),)
        total = plus(total, sums[j - 1])
    lower, upper = (total,), ()
    for k in tl.static_range(1, n // 2 + 1):
        even = _add_multiple(z[0], sums[0], root(k, n, 0))
        odd = times(differences[0], (constant(root(k, n, 1), total[0]),))
        for j in tl.static_range(2, n // 2 + 1):
            even = _add_multiple(even, sums[j - 1], root(j * k, n, 0))
            odd = _add_multiple(odd, differences[j - 1], root(j * k, n, 1))
        turned = negated(odd[1]), odd[0]
        lower += (plus(even, turned),)
        upper = (minus(even, turned),) + upper  # noqa: RUF005, as Triton cannot unpack
    return lower + upper
