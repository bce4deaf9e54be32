"""A step of a program, and the slower way to run it: in slices, with Python in between.

A slice is as many of the step's tiles as take about `SLICE_NANOSECONDS`, and Python handles Ctrl-C
between slices. That does not bound the wait where one tile may be slow: in logdet on some data, and
in a vectorized function's long loop. Such a step is watched: another thread runs it, and an
interrupted caller sets a counter in the workspace, which the kernel polls.
"""

import contextlib
import ctypes
import math
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler import Packed, Routine, pack_list, pack_record
from dynops.compiler.pointers import WORD
from dynops.core.errors import StreamError
from dynops.core.forking import cached_property
from dynops.core.workspace import Region
from dynops.runtime.cpu import entry
from dynops.runtime.cpu.dispatch import COUNTER_BYTES, Task, serve
from dynops.runtime.cpu.pool import pool_for
from dynops.runtime.cpu.tiling import CpuTiling, Step
from dynops.runtime.queues import Check
from dynops.runtime.streams import POLL_SECONDS

SLICE_NANOSECONDS = 120e6  # shorter slices would leave threads waiting at each end
ABANDON = Region("abandon", COUNTER_BYTES)  # that counter; a watched tiling must have this region

# Wraps a run, given its operands and workspace, to check what only the data can show.
Monitor = Callable[[bytes, int], contextlib.AbstractContextManager[None]]


class Launch(NamedTuple):
    """A step's kernel with its constant arguments. See `Task` for the kernel's parameters."""

    routine: Routine
    arguments: Packed
    monitor: Monitor | None = None


def operand_address(operands: bytes, index: int) -> int:
    """One of the addresses that `entry.locate` gave."""
    return int.from_bytes(operands[index * WORD :][:WORD], sys.byteorder)


@dataclass
class Runner:
    """One step of a program, compiled and ready to run."""

    task: Packed
    tiles: int
    threads: int
    nanoseconds: float  # an estimate for one tile
    monitor: Monitor | None
    abandon: int | None  # the counter's offset in the workspace, in bytes; None unless watched

    @classmethod
    def of(cls, step: Step, launch: Launch, tiling: CpuTiling) -> "Runner":
        entry.load()
        serve.compile()
        layout, threads = tiling.workspace, step.threads
        task = pack_record(
            Task,
            routine=launch.routine,
            arguments=launch.arguments,
            tiles=step.tiles,
            threads=threads,
            nanoseconds=math.floor(min(step.tiles * step.tile_nanoseconds, SLICE_NANOSECONDS)),
            longest_run=1 if step.ordered else step.tiles,
            scratch_offset=layout.shared_bytes,
            scratch_bytes=layout.scratch_bytes,
        )
        abandon = layout.offset(ABANDON.name) if tiling.is_watched else None
        return cls(task, step.tiles, threads, step.tile_nanoseconds, launch.monitor, abandon)

    @property
    def is_short(self) -> bool:
        """Whether the step is sure to be short enough for one native call."""
        fits = self.tiles * self.nanoseconds <= self.threads * SLICE_NANOSECONDS
        return fits and self.abandon is None

    @cached_property
    def _slices(self) -> tuple[Packed, int]:
        """A list of just this task, and the tiles in a slice."""
        each = max(1, math.floor(SLICE_NANOSECONDS / max(self.nanoseconds, 1)))
        return pack_list([self.task]), self.threads * each

    def run(self, operands: bytes, check: Check | None = None, on_tensors: bool = False) -> None:
        """Run the step in slices. `operands` has the addresses from `entry.locate`."""
        workspace = operand_address(operands, -1)
        with self.monitor(operands, workspace) if self.monitor else contextlib.nullcontext():
            if self.abandon is None:
                self._run_slices(operands, check, on_tensors)
            else:
                self._watch(operands, ctypes.c_int64.from_address(workspace + self.abandon), check)

    def _run_slices(self, operands: bytes, check: Check | None, on_tensors: bool = False) -> None:
        (tasks, size), pool = self._slices, self.threads > 1 and pool_for(self.threads, on_tensors)
        for first in range(0, self.tiles, size):
            if first and check:
                check()
            entry.execute(tasks.address, first, first + size, pool and pool.address, operands)

    def _watch(self, operands: bytes, abandoned: ctypes.c_int64, check: Check | None) -> None:
        """Run the step on another thread, and tell it to stop if this thread is interrupted."""
        over, turn = threading.Event(), threading.Lock()  # the turn is held while tiles run

        def stop_if_abandoned() -> None:
            if abandoned.value:
                raise StreamError

        def work() -> None:
            with turn, contextlib.suppress(StreamError):
                if not over.is_set():
                    self._run_slices(operands, stop_if_abandoned)
            over.set()

        abandoned.value = 0
        try:
            try:
                threading.Thread(target=work, name="dynops call").start()
            except RuntimeError:  # the system refuses a thread
                self._run_slices(operands, check)
                return
            while not over.wait(POLL_SECONDS):
                if check:
                    check()
        finally:
            abandoned.value = 1
            over.set()
            with turn:  # nothing may touch the operands once we return
                pass
