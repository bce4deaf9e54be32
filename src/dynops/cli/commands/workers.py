"""Converting many recordings at once, with their outcomes in order.

The workers are processes: a short file spends half its time in Python, which threads would share,
and a decoder that crashes takes only its own file along. Each has its own pipe and shares no lock,
so the end of one never leaves another waiting.
"""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Generic, NamedTuple, TypeVar

import dynops
from dynops.cli.io.terminal import REDRAW_SECONDS, Advance
from dynops.cli.signals import on_termination, unwind
from dynops.core.errors import Error, FileError

AHEAD = 4  # jobs that a worker holds, so that it need not wait for the next
GRACE_SECONDS = 2  # for a worker to remove its partial files, before it is killed

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")
Failure = Error | MemoryError


class Attempt(NamedTuple, Generic[Outcome]):
    """What a worker sends back for one job."""

    outcome: Outcome | Failure
    warnings: list[Warning | str]


def _attempt(
    work: Callable[[Job, Advance], Outcome], job: Job, advance: Advance
) -> Outcome | Failure:
    """Do one job, and return its error instead of raising it."""
    try:
        return work(job, advance)
    except (Error, MemoryError) as error:
        return error
    except OSError as error:
        return FileError(f"cannot convert it: {error}.")
    except Exception as error:  # a decoder may raise anything
        logging.getLogger("dynops").debug("the cause of the next error", exc_info=True)
        return FileError(f"cannot convert it: {type(error).__name__}: {error}")


class _Shared(ctypes.Structure):
    """The memory through which a worker reports progress and is told to stop."""

    _fields_ = (("progress", ctypes.c_double), ("is_stopped", ctypes.c_bool))


def _serve(
    work: Callable[[Job, Advance], Outcome], threads: int, pipe: Connection, shared: _Shared
) -> None:
    """Run a worker: do each job that arrives on the pipe, until None arrives."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and stops them
    on_termination(unwind)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    dynops.set_num_threads(threads)
    logging.getLogger("dynops.compile").setLevel(logging.WARNING)  # or each repeats the notices

    def advance(amount: float) -> None:
        if shared.is_stopped:
            raise SystemExit
        shared.progress += amount

    with contextlib.suppress(EOFError, ConnectionError):
        while (job := pipe.recv()) is not None and not shared.is_stopped:
            with warnings.catch_warnings(record=True) as caught:
                outcome = _attempt(work, job, advance)
            pipe.send(Attempt(outcome, [each.message for each in caught]))


def _end_with_parent() -> None:
    """End this worker as soon as the command has ended, even if that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Worker(Generic[Job, Outcome]):
    """The command's side of a worker."""

    def __init__(self, work: Callable[[Job, Advance], Outcome], threads: int) -> None:
        self.held = deque[int]()  # the numbers of the jobs that it has been sent, oldest first
        self.shared, self.shown = multiprocessing.RawValue(_Shared), 0.0
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.Process(
            target=_serve, args=(work, threads, theirs, self.shared), daemon=True
        )
        with theirs:
            self.process.start()

    def send(self, job: Job | None) -> None:
        with contextlib.suppress(OSError):  # its death is seen when its answer is read
            self.pipe.send(job)

    def failure(self) -> FileError:
        """The error for the job that this worker was doing when it died."""
        self.process.join(GRACE_SECONDS)
        code = self.process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return FileError(
            f"its worker was killed ({cause}): a decoder may have crashed, or memory run out."
        )


def _stop(workers: Sequence[_Worker[Job, Outcome]]) -> None:
    """End the workers within `GRACE_SECONDS`, whatever they are doing."""
    try:
        for worker in workers:
            worker.shared.is_stopped = True
            worker.send(None)
            if worker.held and os.name == "posix":  # on Windows it could not clean up
                worker.process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join(GRACE_SECONDS)
            worker.pipe.close()


@contextlib.contextmanager
def in_order(
    work: Callable[[Job, Advance], Outcome], jobs: Sequence[Job], count: int, advance: Advance
) -> Iterator[Iterator[Outcome | Failure]]:
    """Give the jobs' outcomes in order. `count` workers do them, or with 0 this process."""
    if not count:
        yield (_attempt(work, job, advance) for job in jobs)
        return
    threads = max(1, dynops.get_num_threads() // count)
    workers, waiting = list[_Worker[Job, Outcome]](), deque(range(len(jobs)))
    finished: dict[int, Attempt[Outcome]] = {}

    def hand_out() -> None:
        """Start any missing workers, and top up each worker's jobs."""
        while waiting and len(workers) < count:
            workers.append(_Worker(work, threads))
        # The last jobs go out one at a time, so that none waits behind a long one.
        for worker in workers:
            while waiting and len(worker.held) < min(AHEAD, 1 + len(waiting) // (AHEAD * count)):
                worker.held.append(waiting.popleft())
                worker.send(jobs[worker.held[-1]])

    def collect() -> None:
        """Wait briefly for outcomes. A dead worker's job fails, and its other jobs wait again."""
        ready = wait([worker.pipe for worker in workers], REDRAW_SECONDS)
        for worker in [*workers]:
            before, worker.shown = worker.shown, worker.shared.progress
            advance(worker.shown - before)
            if worker.pipe not in ready:
                continue
            try:
                attempt = worker.pipe.recv()
            except (EOFError, OSError):
                if worker.held:
                    finished[worker.held.popleft()] = Attempt(worker.failure(), [])
                waiting.extendleft(reversed(worker.held))
                _stop([worker])
                workers.remove(worker)
            else:
                finished[worker.held.popleft()] = attempt

    def outcomes() -> Iterator[Outcome | Failure]:
        for number in range(len(jobs)):
            while number not in finished:
                hand_out()
                collect()
            outcome, messages = finished.pop(number)
            for message in messages:
                warnings.warn(message, stacklevel=1)
            yield outcome

    try:
        yield outcomes()
    finally:
        _stop(workers)
