"""Factors a length into radices. The choice depends on the length alone."""

import functools

MAX_LENGTH = 1 << 24  # keeps every offset into a buffer within 32 bits


# Cycles for one point of a pass, measured on AVX2 with the buffer in L1: (first, twiddled).
RADIX_CYCLES = {
    2: (2.1, 2.7), 3: (2.8, 3.3), 4: (2.1, 3.1), 5: (3.0, 4.8), 6: (2.8, 4.1), 7: (6.1, 6.5),
    8: (3.1, 5.3), 9: (4.5, 6.7), 10: (4.7, 6.5), 11: (9.5, 10.8), 12: (4.4, 5.7),
    13: (11.0, 12.4), 14: (6.9, 8.4), 15: (5.5, 7.2), 16: (4.2, 6.3), 17: (14.4, 16.6),
    19: (16.3, 19.2), 20: (5.2, 7.1), 23: (20.1, 22.2), 29: (30.6, 30.8),
    31: (35.3, 40.4),
}  # fmt: skip
PASS_CYCLES = 1.0  # what any pass costs besides, outside that ideal setting
# Legs a multiple of this many points apart share L1 sets, which hold only so many of them.
CONFLICT_SPAN, L1_WAYS, CONFLICT_CYCLES = 32, 8, 4.0
LARGEST_PRIME = 31


def prime_factors(n: int) -> list[int]:
    """The prime factors in rising order. What remains above `LARGEST_PRIME` counts as one."""
    factors = []
    for prime in range(2, LARGEST_PRIME + 1):
        while n % prime == 0:
            factors.append(prime)
            n //= prime
    return factors if n == 1 else [*factors, n]


def is_smooth(n: int) -> bool:
    """Whether every prime factor of `n` has a radix."""
    return max(prime_factors(n), default=1) <= LARGEST_PRIME


def cycles_per_point(radices: tuple[int, ...]) -> float:
    """The estimated cycles that one point takes through passes of these radices, in order."""
    cycles, span = 0.0, 1
    for radix in radices:
        thrashes = radix > L1_WAYS and span % CONFLICT_SPAN == 0
        cycles += RADIX_CYCLES[radix][span > 1] + PASS_CYCLES + CONFLICT_CYCLES * thrashes
        span *= radix
    return cycles


@functools.lru_cache(4096)
def choose_radices(n: int) -> tuple[int, ...]:
    """The cheapest passes for a smooth length, in the order in which they run."""
    options = [(*choose_radices(n // radix), radix) for radix in RADIX_CYCLES if n % radix == 0]
    return min(options, key=cycles_per_point, default=())


@functools.lru_cache(256)
def fast_length(least: int) -> int:
    """The length of the form 2^a 3^b 5^c, from `least` up, with the cheapest transform."""
    odd_parts: list[int] = [3**b * 5**c for b in range(4) for c in range(4)]
    lengths = [odd << ((least - 1) // odd).bit_length() for odd in odd_parts]
    return min(lengths, key=lambda n: n * cycles_per_point(choose_radices(n)))
