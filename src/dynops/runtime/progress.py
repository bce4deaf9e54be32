"""How the tiles of an ordered step wait for earlier ones.

Such tiles are taken one by one and in order, so whatever a tile waits for is already running.
"""

from dynops.compiler import Bytes, Mutable, inline
from dynops.compiler.pointers import address_of, record_at
from dynops.compiler.system import CACHE_LINE, atomic_load, atomic_store
from dynops.runtime.dispatch import Pillow, idle

COUNTER_BYTES = CACHE_LINE


class Counter(Mutable):
    value: int


@inline
def announce(counters: Bytes, index: int, value: int) -> None:
    atomic_store(record_at(Counter, address_of(counters + index * COUNTER_BYTES)), "value", value)


@inline
def is_announced(counter: int) -> bool:
    return atomic_load(record_at(Counter, counter), "value") != 0


@inline
def wait_for(pillow: Pillow, counters: Bytes, index: int, value: int) -> None:
    """On return, all that was written before that value was announced is visible."""
    counter, spins = record_at(Counter, address_of(counters + index * COUNTER_BYTES)), 0
    while atomic_load(counter, "value") < value:
        spins += 1
        idle(pillow, spins)
