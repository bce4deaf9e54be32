"""Constant tables (twiddles, windows, permutations), shared by all plans within a byte budget."""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

from dynops.core import limits
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.lru import Lru

P = ParamSpec("P")
V = TypeVar("V")


class Dependents(Generic[V]):
    """A cache of things that keep tables alive, such as plans. It never defeats the budget.

    It is emptied when a table is dropped, and keeps nothing whose making dropped one.
    """

    _all: ClassVar[list["Dependents[Any]"]] = []

    def __init__(self, entries: int) -> None:
        self.entries: Lru[V] = Lru(entries)
        self._drops = 0
        self._all.append(self)

    def get(self, key: Hashable, make: Callable[..., V], *arguments: Any) -> V:
        value = self.entries.get(key)
        if value is None:
            drops, value = self._drops, make(*arguments)
            if self._drops == drops:
                self.entries.put(key, value)
        return value

    @classmethod
    def on_table_drop(cls) -> None:
        for cache in cls._all:
            cache._drops += 1
            cache.entries.clear()


def default_budget() -> int:
    return min(8 << 30, limits.usable_memory() // 8)


TABLES: Lru[Array] = Lru(default_budget(), lambda array: array.nbytes, Dependents.on_table_drop)


def set_table_budget(nbytes: int | None) -> None:
    """Bound the memory that cached tables take. None restores the default.

    The default is the lesser of 8 GiB and an eighth of memory. A table above half the budget is
    built for the plan that needs it and not kept.
    """
    try:
        budget = default_budget() if nbytes is None else operator.index(nbytes)
    except TypeError:
        raise InvalidTypeError(f"set_table_budget: nbytes={nbytes!r} must be an integer.") from None
    if budget < 0:
        raise InvalidValueError(f"set_table_budget: nbytes={nbytes} must be at least 0.")
    TABLES.resize(budget)


def table(build: Callable[P, Array]) -> Callable[P, Array]:
    """Cache the read-only result of a function of hashable arguments."""

    @functools.wraps(build)
    def cached(*args: P.args, **kwargs: P.kwargs) -> Array:
        key = (build, args, tuple(kwargs.items()))
        array = TABLES.get(key)
        if array is None:
            array = build(*args, **kwargs)
            array.flags.writeable = False
            array = TABLES.put(key, array)
        return array

    return cached
