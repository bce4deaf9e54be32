"""Converting many recordings at once, with their outcomes in order.

The workers are processes: a short file spends half its time in Python, which threads would share.
"""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.sharedctypes import Synchronized
from typing import Generic, NamedTuple, TypeVar

import dynops
from dynops.cli.io.terminal import REDRAW_SECONDS
from dynops.cli.signals import on_termination, unwind
from dynops.core.errors import Error, FileError

AHEAD = 16  # batches for each worker, so that one long file does not leave the others idle
MOST_IN_BATCH = 8  # jobs that share one message each way

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")
Advance = Callable[[float], None]
Failure = Error | MemoryError


class Attempt(NamedTuple, Generic[Outcome]):
    outcome: Outcome | Failure
    warnings: list[Warning | str]


class _Abandoned(Exception):
    pass


def _attempt(
    work: Callable[[Job, Advance], Outcome], job: Job, advance: Advance
) -> Outcome | Failure:
    try:
        return work(job, advance)
    except (Error, MemoryError) as error:
        return error


class Worker(Generic[Job, Outcome]):
    """What each process is given when it starts. The progress and the stop are shared."""

    current: "Worker[Job, Outcome]"

    def __init__(self, work: Callable[[Job, Advance], Outcome], threads: int) -> None:
        self._work, self._threads, self._is_busy = work, threads, False
        self.progress: Synchronized[float] = multiprocessing.Value(ctypes.c_double)
        self.stopped = multiprocessing.RawValue(ctypes.c_bool)

    def start(self) -> None:
        type(self).current = self
        dynops.set_num_threads(self._threads)
        logging.getLogger("dynops.compile").setLevel(logging.WARNING)  # each would say the same
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and stops them
        threading.Thread(target=_end_with_parent, daemon=True).start()
        # Unwinding from half a message would hand the rest of it to another worker.
        on_termination(lambda code: unwind(code) if self._is_busy else os._exit(code))

    def _advance(self, amount: float) -> None:
        if self.stopped.value:
            raise _Abandoned
        with self.progress.get_lock():
            self.progress.value += amount

    @classmethod
    def run(cls, jobs: Sequence[Job]) -> list[Attempt[Outcome]]:
        self, attempts = cls.current, []
        try:
            self._is_busy = True
            for job in jobs:
                with warnings.catch_warnings(record=True) as caught:
                    outcome = _attempt(self._work, job, self._advance)
                attempts.append(Attempt(outcome, [each.message for each in caught]))
        except SystemExit:  # the pool would send it to the command, and go on
            os._exit(1)
        finally:
            self._is_busy = False
        return attempts


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def in_order(
    work: Callable[[Job, Advance], Outcome], jobs: Sequence[Job], workers: int, advance: Advance
) -> Generator[Outcome | Failure, None, None]:
    """When the caller stops, so does each worker, at its next call of `advance`."""
    if workers == 1:
        yield from (_attempt(work, job, advance) for job in jobs)
        return
    worker = Worker(work, max(1, dynops.get_num_threads() // workers))
    size, shown = max(1, min(MOST_IN_BATCH, len(jobs) // (AHEAD * workers))), 0.0
    pending = deque[Future[list[Attempt[Outcome]]]]()

    def finish_oldest() -> Iterator[Outcome | Failure]:
        nonlocal shown
        oldest, is_done = pending.popleft(), False
        while not is_done:
            is_done = not wait([oldest], REDRAW_SECONDS).not_done
            before, shown = shown, worker.progress.get_obj().value
            advance(shown - before)
        for outcome, messages in oldest.result():
            for message in messages:
                warnings.warn(message, stacklevel=1)
            yield outcome

    with _pool_of(worker, workers) as pool:
        for start in range(0, len(jobs), size):
            pending.append(pool.submit(worker.run, jobs[start : start + size]))
            if len(pending) > AHEAD * workers:
                yield from finish_oldest()
        while pending:
            yield from finish_oldest()


@contextlib.contextmanager
def _pool_of(worker: Worker[Job, Outcome], workers: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(workers, initializer=worker.start)
    try:
        yield pool
    except BrokenProcessPool:
        raise FileError(
            "a worker was killed, perhaps for lack of memory. Pass --skip-existing to resume, and "
            "--jobs 1 to see at which file."
        ) from None
    finally:
        worker.stopped.value = True
        pool.shutdown(cancel_futures=True)
