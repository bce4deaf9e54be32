"""What keeps module-level state sound in a forked child."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def hold_across_fork(lock: threading.RLock) -> threading.RLock:
    """Make `fork` wait for `lock`, so that no child inherits half-changed state or a held lock.

    Never take one such lock while holding another: `fork` takes them all, in its own order.
    """
    if hasattr(os, "register_at_fork"):
        # The forking thread keeps its identity in the child, so it can release there too.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def in_forked_child(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class cached_property(Generic[T]):
    """As in `functools`, without the lock that Python 3.11 gives it and `fork` can strand."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.func = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        value: T = vars(instance).setdefault(self.func.__name__, self.func(instance))
        return value
