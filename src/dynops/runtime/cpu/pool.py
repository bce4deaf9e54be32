"""The Python half of the thread pool: starting workers, and choosing the pool for a run."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

from dynops.compiler import Packed, pack_record
from dynops.compiler.pointers import WORD
from dynops.core.forking import hold_across_fork, in_forked_child
from dynops.runtime.cpu.dispatch import IDLE, Backoff, Mailbox, ThreadPool, serve
from dynops.runtime.cpu.openmp import openmp_pool

MAILBOX_BYTES = 256  # keeps any two states on different cache lines
NO_THREAD = ctypes.c_ulong(-1).value


def c_function(name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    """A function of CPython's C API, which is called with the GIL held."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def c_address(name: str) -> int | None:
    """The address of a function or an object in CPython's C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def _held_lock() -> int:
    """The address of a new CPython lock, already acquired."""
    lock: int = c_function("PyThread_allocate_lock", ctypes.c_void_p)()
    c_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


def _backoff_fields() -> dict[str, int | None]:
    return {"nap_lock": _held_lock(), "acquire_timed": c_address("PyThread_acquire_lock_timed")}


@functools.cache
def backoff() -> Packed:
    """The `Backoff` record for kernels whose tiles wait for each other."""
    return pack_record(Backoff, **_backoff_fields())


class _Workers:
    """Our worker threads. They are never stopped, and have no Python state for exit to wait on."""

    def __init__(self) -> None:
        self._lock = hold_across_fork(threading.RLock())
        self.forget()
        in_forked_child(self.forget)

    def forget(self) -> None:
        """Start again with no workers, as a forked child must."""
        self.count = 0
        self.pool = pack_record(ThreadPool, mailboxes=0, parallel=0, join=0)

    def grow(self, count: int) -> None:
        """Start workers until there are `count`. If one cannot start, callers do its share."""
        main = serve.compile().address
        with self._lock:
            while self.count < count:
                self.count += 1
                self._start(main)

    def _start(self, main: int) -> None:
        contents = pack_record(
            Mailbox,
            state=IDLE,
            missed=0,
            next=self.pool.words[0],  # the pool's `mailboxes`: the new one goes at the head
            bell=_held_lock(),
            **_backoff_fields(),
            release=c_address("PyThread_release_lock"),
        )
        # Raw memory outlives the interpreter, as the thread does.
        box = c_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(MAILBOX_BYTES)
        ctypes.memmove(box, contents.address, WORD * len(contents.words))
        start = c_function("PyThread_start_new_thread", ctypes.c_ulong, *[ctypes.c_void_p] * 2)
        if start(main, box) != NO_THREAD:
            self.pool = pack_record(ThreadPool, mailboxes=box, parallel=0, join=0)


WORKERS = _Workers()


def pool_for(threads: int, on_tensors: bool) -> Packed:
    """The pool for a run: PyTorch's for a call on tensors, if possible, and otherwise our own."""
    if on_tensors and (borrowed := openmp_pool(threads)):
        return borrowed
    if WORKERS.count < threads - 1:
        WORKERS.grow(threads - 1)
    return WORKERS.pool
