"""Converting many recordings at once, with their outcomes in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import dynops
from dynops.core.errors import Error

AHEAD = 8  # jobs for each worker, so that one long file does not leave the others idle

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")
Advance = Callable[[float], None]


class _Abandoned(Exception):
    pass


def in_order(
    work: Callable[[Job, Advance], Outcome], jobs: Iterable[Job], workers: int, advance: Advance
) -> Generator[tuple[Job, Outcome | Error | MemoryError], None, None]:
    """When the caller stops, so does each worker, at its next call of `advance`."""
    stopped = threading.Event()

    def advance_or_stop(amount: float) -> None:
        if stopped.is_set():
            raise _Abandoned
        advance(amount)

    def attempt(job: Job) -> tuple[Job, Outcome | Error | MemoryError]:
        try:
            return job, work(job, advance_or_stop)
        except (Error, MemoryError) as error:
            return job, error

    if workers == 1:
        yield from map(attempt, jobs)
        return
    threads, pool = dynops.get_num_threads(), ThreadPoolExecutor(workers)
    pending = deque[Future[tuple[Job, Outcome | Error | MemoryError]]]()
    dynops.set_num_threads(max(1, threads // workers))
    try:
        for job in jobs:
            pending.append(pool.submit(attempt, job))
            if len(pending) > AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        dynops.set_num_threads(threads)
