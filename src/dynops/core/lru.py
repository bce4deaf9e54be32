"""A thread-safe cache that drops its least recently used entries to stay within a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from dynops.core.forking import hold_across_fork

V = TypeVar("V")


class Lru(Generic[V]):
    """An entry above half the budget is never stored: it would flush all the others.

    `on_drop` is called whenever a value is evicted or turned away. Meant for the life of the
    process, since it registers with `fork`.
    """

    def __init__(
        self,
        budget: int,
        size_of: Callable[[V], int] = lambda _: 1,
        on_drop: Callable[[], None] = lambda: None,
    ) -> None:
        self.budget = budget
        self._size_of = size_of
        self._on_drop = on_drop
        self._entries: OrderedDict[Hashable, V] = OrderedDict()
        self._used = 0
        self._lock = hold_across_fork(threading.RLock())

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def used(self) -> int:
        return self._used

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            value = self._entries.get(key)
            if value is not None:
                self._entries.move_to_end(key)
            return value

    def put(self, key: Hashable, value: V) -> V:
        """Offer a value. Returns the one to use: another thread's, if that came first."""
        with self._lock:
            dropped = self._too_large(value)
            if not dropped:
                if key not in self._entries:
                    self._used += self._size_of(value)
                value = self._entries.setdefault(key, value)
                dropped = self._evict()
        if dropped:
            self._on_drop()
        return value

    def resize(self, budget: int) -> None:
        with self._lock:
            self.budget = budget
            large = [key for key, value in self._entries.items() if self._too_large(value)]
            for key in large:
                self._remove(key)
            dropped = self._evict() or bool(large)
        if dropped:
            self._on_drop()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._used = 0

    def _too_large(self, value: V) -> bool:
        return 2 * self._size_of(value) > self.budget

    def _remove(self, key: Hashable) -> None:
        self._used -= self._size_of(self._entries.pop(key))

    def _evict(self) -> bool:
        before = len(self._entries)
        while self._used > self.budget and self._entries:
            self._remove(next(iter(self._entries)))
        return len(self._entries) < before
