"""Constant tables (twiddles, windows, permutations), shared by all plans within a byte budget."""

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

from cachetools import LRUCache

from dynops.core import limits, replay
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.forking import hold_across_fork

P = ParamSpec("P")
V = TypeVar("V")

_LOCK = hold_across_fork(threading.RLock())
_DEPENDENTS = weakref.WeakValueDictionary[int, dict[Hashable, object]]()


class Dependents(dict[Hashable, V]):
    """A cache of things that keep tables alive, such as programs. It never defeats the budget.

    It is emptied when a table is dropped, and keeps nothing whose making dropped one. A hit is a
    plain `get`, so the oldest entry goes first, not the least used.
    """

    generation = 0

    def __init__(self, most: int) -> None:
        self.most = most
        with _LOCK:
            _DEPENDENTS[id(self)] = self  # type: ignore[assignment]

    def find(self, key: Hashable, make: Callable[..., V], *arguments: object) -> V:
        """The cached value for a key, or else `make(*arguments)`, which is kept if it may be."""
        if (value := self.get(key)) is None:
            generation, value = Dependents.generation, make(*arguments)
            self.keep(key, value, generation)
        return value

    def keep(self, key: Hashable, value: V, generation: int) -> None:
        """Store a value, unless the caches were emptied while it was being made.

        `generation` is what `Dependents.generation` was before that.
        """
        with _LOCK:
            if generation == Dependents.generation and not replay.is_recording():
                if len(self) >= self.most:
                    del self[next(iter(self))]
                self[key] = value


def forget_dependents() -> None:
    """Empty every `Dependents` cache."""
    with _LOCK:
        Dependents.generation += 1
        for cache in [*_DEPENDENTS.values()]:
            cache.clear()


_GPU_MEMORIES: list[int] = []


def default_budget() -> int:
    return min(8 << 30, min([limits.usable_memory(), *_GPU_MEMORIES]) // 8)


def _new_tables(budget: int) -> LRUCache[Hashable, Array]:
    return LRUCache(budget, operator.attrgetter("nbytes"))


TABLES = _new_tables(default_budget())


def _offer(key: Hashable, array: Array) -> Array:
    """Cache a table if it fits, and return the one to use: another thread's, if that came first."""
    with _LOCK:
        expected = len(TABLES) + (key not in TABLES)
        if 2 * array.nbytes <= TABLES.maxsize:  # a larger one would flush all the others
            array = TABLES.setdefault(key, array)
        if len(TABLES) < expected:
            forget_dependents()
        return array


def set_table_budget(nbytes: int | None) -> None:
    """Bound the memory that cached tables take. None restores the default.

    The default is the least of 8 GiB, an eighth of memory, and an eighth of any GPU in use. A
    table above half the budget is built for the plan that needs it and not kept.
    """
    try:
        budget = default_budget() if nbytes is None else operator.index(nbytes)
    except TypeError:
        raise InvalidTypeError(f"set_table_budget: nbytes={nbytes!r} must be an integer.") from None
    if budget < 0:
        raise InvalidValueError(f"set_table_budget: nbytes={nbytes} must be at least 0.")
    global TABLES
    with _LOCK:
        old, TABLES = TABLES, _new_tables(budget)
        while old:
            _offer(*old.popitem())


def share_with_gpu(memory_bytes: int) -> None:
    """Lower the default budget to suit a GPU's memory.

    A table's copy on a GPU lives as long as the table, so one budget holds for both.
    """
    with _LOCK:
        is_default = TABLES.maxsize == default_budget()
        _GPU_MEMORIES.append(memory_bytes)
        if is_default:
            set_table_budget(None)


def table(build: Callable[P, Array]) -> Callable[P, Array]:
    """Cache the read-only result of a function of hashable arguments."""

    @functools.wraps(build)
    def cached(*args: P.args, **kwargs: P.kwargs) -> Array:
        key = (build, args, tuple(kwargs.items()))
        with _LOCK:
            array = TABLES.get(key)
        if array is None:
            array = build(*args, **kwargs)
            array.flags.writeable = False
            array = _offer(key, array)
        return array

    return cached
