"""Processes that run functions, so that a crash or a hang costs one result and not the run."""

import contextlib
import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Failure(NamedTuple):
    reason: str
    is_fatal: bool = True  # whether the process can do no more work


OUT_OF_TIME = Failure("It did not end in time.")


def _serve(parent: Connection, check: Callable[[], object]) -> None:
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            job = parent.recv()
            try:
                parent.send(job())
            except Exception:
                reason, is_fatal = traceback.format_exc(-3, chain=False).rstrip(), True
                with contextlib.suppress(Exception):
                    check()
                    is_fatal = False
                parent.send(Failure(reason, is_fatal))


class Worker:
    """A process, which is started when it is needed and replaced when it is beyond use.

    After an error it calls `check`, which raises if the process should be replaced.
    """

    def __init__(self, check: Callable[[], object]) -> None:
        self._check, self._process = check, None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def run(self, job: Callable[[], T], deadline: float) -> T | Failure:
        """Run a job that can be pickled. The deadline is a reading of `time.monotonic`."""
        if time.monotonic() >= deadline:
            return OUT_OF_TIME
        if not self.is_running:
            self._start()
        try:
            self._pipe.send(job)
            is_done = self._pipe.poll(max(deadline - time.monotonic(), 0))
            result = self._pipe.recv() if is_done else OUT_OF_TIME
        except (EOFError, OSError):
            result = Failure("Its process crashed.")
        if isinstance(result, Failure) and result.is_fatal:
            self.stop()
        return result

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive `fork`
        self._pipe, other_end = context.Pipe()
        process = context.Process(target=_serve, args=(other_end, self._check), daemon=True)
        process.start()
        self._process = process
        other_end.close()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.join()
