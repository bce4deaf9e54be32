"""Locks and imports that are safe across `fork`."""

from __future__ import annotations

import importlib
import logging  # noqa: F401  (its fork hook must come first, so that ours takes its locks first)
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

# Held while importing or compiling. Other locks may be taken under it, but never it under them.
LOADING = threading.RLock()

PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and has not called `exec`

_IMPORTING_PROCESS = os.getpid()

_locks = [LOADING]


def hold_across_fork(lock: threading.RLock) -> threading.RLock:
    """Make `fork` wait for `lock`, so that no child inherits half-changed state or a held lock.

    Never take one such lock while holding another: `fork` takes them all, in its own order.
    """
    with LOADING:
        _locks.append(lock)
    return lock


def _acquire_all() -> None:
    for lock in _locks:  # the list can grow only until the first is held
        lock.acquire()


def _release_all() -> None:
    for lock in reversed(_locks):  # the forking thread keeps its identity in the child
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )


def import_whole(name: str) -> Any:
    """Import a module such that no child is forked with the import half done."""
    with LOADING:
        return importlib.import_module(name)


def may_be_forked() -> bool:
    """Whether this process may be a forked child. Only Linux tells of a fork before our import."""
    if os.getpid() != _IMPORTING_PROCESS:
        return True
    if sys.platform != "linux":
        return False
    try:
        status = Path("/proc/self/stat").read_bytes()
    except OSError:
        return True
    flags = status.rpartition(b")")[2].split()[6]  # the program's name may hold any character
    return bool(int(flags) & PF_FORKNOEXEC)


def in_forked_child(reset: Callable[[], None]) -> None:
    """Have a function called in the child after each `fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class cached_property(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, which `fork` can leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.func = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:  # looked up on the class, as `inspect` and `mock` do
            return cast(T, self)
        value: T = vars(instance).setdefault(self.func.__name__, self.func(instance))
        return value
