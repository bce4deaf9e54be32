"""Which radices make up a length. The choice depends on the length alone."""

import functools

# Cycles for one point of one twiddled pass, measured on AVX2 with the buffer in L1.
RADIX_CYCLES = {
    2: 2.5, 3: 2.6, 4: 2.6, 5: 3.2, 6: 3.1, 7: 3.9, 8: 3.4, 9: 4.0, 10: 4.0, 11: 5.6, 12: 4.1,
    13: 6.5, 14: 5.0, 15: 5.0, 16: 4.8, 17: 9.0, 19: 10.0, 20: 5.4, 23: 12.0, 29: 15.0, 31: 16.0,
}  # fmt: skip
FIRST_PASS_SAVING = 1.0  # it has no twiddles
LARGEST_PRIME = 31


def prime_factors(n: int) -> list[int]:
    """In rising order. What is left after the primes that have a radix counts as one factor."""
    factors = []
    for prime in range(2, LARGEST_PRIME + 1):
        while n % prime == 0:
            factors.append(prime)
            n //= prime
    return factors if n == 1 else [*factors, n]


def is_smooth(n: int) -> bool:
    return max(prime_factors(n), default=1) <= LARGEST_PRIME


def cycles_per_point(radices: tuple[int, ...]) -> float:
    return sum(RADIX_CYCLES[radix] for radix in radices) - FIRST_PASS_SAVING * bool(radices)


@functools.lru_cache(4096)
def choose_radices(n: int) -> tuple[int, ...]:
    """The cheapest passes for a smooth length. The largest goes first, where it saves most."""
    options = [
        tuple(sorted((radix, *choose_radices(n // radix)), reverse=True))
        for radix in RADIX_CYCLES
        if n % radix == 0
    ]
    return min(options, key=cycles_per_point, default=())


def fast_length(least: int) -> int:
    """The length of the form 2^a 3^b 5^c, from `least` up, with the cheapest transform."""
    odd_parts = [3**b * 5**c for b in range(4) for c in range(4)]
    lengths = [odd << ((least - 1) // odd).bit_length() for odd in odd_parts]
    return min(lengths, key=lambda n: n * cycles_per_point(choose_radices(n)))
