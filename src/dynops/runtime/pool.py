"""The host half of the thread pool: starting workers, and running a step in bounded slices."""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from dynops.compiler import Packed, Routine, pack_record
from dynops.compiler.pointers import WORD
from dynops.core.forking import hold_across_fork, in_forked_child
from dynops.core.tiling import Step, Tiling
from dynops.runtime.dispatch import (
    IDLE,
    Mailbox,
    Pillow,
    Task,
    Team,
    join,
    launch,
    launch_on_team,
    serve,
)

# Python handles Ctrl-C between slices. Shorter ones would leave threads waiting at each end.
SLICE_NANOSECONDS = 120e6
MAILBOX_BYTES = 256  # keeps any two states on different cache lines
NO_THREAD = ctypes.c_ulong(-1).value

Check = Callable[[], None] | None  # called between slices; it raises to stop the run


def _c_api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _c_address(name: str) -> int | None:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def _held_lock() -> int:
    lock: int = _c_api("PyThread_allocate_lock", ctypes.c_void_p)()
    _c_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


def _pillow_fields() -> dict[str, Any]:
    return {"pillow": _held_lock(), "acquire_timed": _c_address("PyThread_acquire_lock_timed")}


@functools.cache
def pillow() -> Packed:
    """For tiles that wait for each other."""
    return pack_record(Pillow, **_pillow_fields())


class _Workers:
    """Native threads with no Python state, so exit never waits for them. They are never stopped."""

    def __init__(self) -> None:
        self._lock = hold_across_fork(threading.RLock())
        self.forget()
        in_forked_child(self.forget)

    def forget(self) -> None:
        self.count = 0
        self.mailboxes = 0  # the head of their list

    def grow(self, count: int, main: Routine) -> None:
        """If the system refuses a thread, callers simply do more of the work themselves."""
        with self._lock:
            while self.count < count:
                self.count += 1
                self._start(main)

    def _start(self, main: Routine) -> None:
        contents = pack_record(
            Mailbox,
            state=IDLE,
            next=self.mailboxes,
            bell=_held_lock(),
            **_pillow_fields(),
            release=_c_address("PyThread_release_lock"),
        )
        # Raw memory outlives the interpreter, as the thread does.
        box = _c_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(MAILBOX_BYTES)
        ctypes.memmove(box, contents.address, WORD * len(contents.words))
        start = _c_api("PyThread_start_new_thread", ctypes.c_ulong, *[ctypes.c_void_p] * 2)
        if start(main.address, box) != NO_THREAD:
            self.mailboxes = box


WORKERS = _Workers()


class BorrowedTeam:
    """OpenMP's threads spin for a while after their work, and would take the cores from ours."""

    def __init__(self, parallel: int) -> None:
        self.launch = launch_on_team.compile().function
        self.record = pack_record(Team, parallel=parallel, join=join.compile())


TEAM: ContextVar[BorrowedTeam | None] = ContextVar("team", default=None)


class Launch(NamedTuple):
    """A step's kernel with its constant arguments. See `Task` for the kernel's parameters."""

    routine: Routine
    arguments: Packed
    # Wraps a run, given its operands and workspace, to check what only the data can show.
    monitor: Callable[[bytes, int], AbstractContextManager[None]] | None = None


def operand_address(operands: bytes, index: int) -> int:
    """For monitors."""
    return int.from_bytes(operands[index * WORD : (index + 1) * WORD], sys.byteorder)


class Runner:
    """Runs one step of a plan. Everything is compiled by the time it is made."""

    def __init__(self, step: Step, kernel: Launch, tiling: Tiling) -> None:
        self._launch, self._serve = launch.compile().function, serve.compile()
        self._monitor, threads = kernel.monitor, step.threads
        self._tiles, self._helpers = step.tiles, threads - 1
        self._slice = threads * max(1, int(SLICE_NANOSECONDS / max(step.tile_nanoseconds, 1)))
        self._task = pack_record(
            Task,
            routine=kernel.routine,
            arguments=kernel.arguments,
            threads=threads,
            longest_run=1 if step.ordered else step.tiles,
            scratch_offset=tiling.shared_bytes,
            scratch_bytes=tiling.scratch_bytes,
        )

    def run(self, operands: bytes, workspace: int, check: Check = None) -> None:
        if self._monitor is None:
            return self._run_slices(operands, workspace, check)
        with self._monitor(operands, workspace):
            return self._run_slices(operands, workspace, check)

    def _run_slices(self, operands: bytes, workspace: int, check: Check) -> None:
        start, helpers = self._launch, 0
        if self._helpers and (team := TEAM.get()):
            start, helpers = team.launch, team.record.address
        elif self._helpers:
            if WORKERS.count < self._helpers:
                WORKERS.grow(self._helpers, self._serve)
            helpers = WORKERS.mailboxes
        task, first = self._task.address, 0
        while (stop := first + self._slice) < self._tiles:
            start(task, operands, workspace, first, stop, helpers)
            first = stop
            if check:
                check()
        start(task, operands, workspace, first, self._tiles, helpers)
