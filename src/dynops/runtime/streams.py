"""`Stream` and `Event`: work that runs in order while the caller goes on.

A stream's jobs are run by whoever holds its turn. That is its own thread, or a caller who comes
to synchronise before that thread has woken, and so saves two hand-offs.

At its first launch on a GPU, a stream gets a GPU queue, which is a CUDA stream. A job for the GPU
puts its kernels there, and a job for the host first waits until that queue is empty.
"""

from __future__ import annotations

import atexit
import contextlib
import queue
import threading
import time
import warnings
import weakref
from collections import deque
from types import TracebackType
from typing import Any, NoReturn, Self

from dynops.core.errors import InvalidTypeError, InvalidValueError, StreamError
from dynops.core.forking import in_forked_child
from dynops.runtime.backend import Backend
from dynops.runtime.dynamo import never_compiled
from dynops.runtime.queues import Check, GpuQueue, Marker, Work

IDLE_SECONDS = 2  # a stream's thread then ends; the next launch starts another
# A caller who synchronised this soon after a launch probably will again. Waking the stream's thread
# would then only take a core from the kernel, so it is left to look for work by itself, this often.
PROMPT_SECONDS, LOOK_SECONDS = 200e-6, 2e-3
POLL_SECONDS = 0.05  # how soon a wait notices that it is cancelled


class _Handle:
    """An object that stands for work in this process, so its only copy is itself."""

    @classmethod
    def _checked(cls, name: str, value: object) -> Self:
        """The argument `name`, which must be of this class."""
        if not isinstance(value, cls):
            raise InvalidTypeError(f"{name}={value!r} must be a dynops.{cls.__name__}.")
        return value

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            f"a dynops.{type(self).__name__} stands for work in this process, and cannot be "
            "pickled or deep-copied. Make a new stream where one is needed."
        )


class Event(_Handle):
    """A point in a stream's work. `plan.launch` and `stream.record` make them."""

    def __init__(self, _stream: Stream | None = None, _result: object = None) -> None:
        if _stream is None:
            raise InvalidTypeError("Event: make one with stream.record() or plan.launch().")
        self._stream, self._result = _stream, _result
        self._is_cancelled = False
        self._failure: BaseException | None = None
        self._time: float | None = None  # when the host reached it
        self._marker: Marker | None = None  # if the stream has a GPU queue
        self._only_enqueues = False  # whether its job need not wait for the GPU's earlier work
        self._gate = threading.Lock()
        self._gate.acquire()

    def query(self) -> bool:
        """Whether the stream has reached it. This never waits and never raises."""
        return self._is_issued() and (self._marker is None or self._marker.query())

    def _is_issued(self) -> bool:
        """Whether the host has done its part. A GPU may still be working."""
        return self._time is not None

    def synchronize(self) -> None:
        """Wait for it. Raises if its work failed or was skipped."""
        self._stream._reach(self)
        if self._marker:
            self._marker.synchronize()
        if self._failure:
            self._stream._reported = self._failure
            raise self._failure

    def result(self) -> Any:
        """Wait for a launch, and return what `plan.run` would have."""
        self.synchronize()
        return self._result

    def elapsed_time(self, end: Event) -> float:
        """Milliseconds from this event to a later one. It waits for both."""
        for event in (self, Event._checked("elapsed_time: end", end)):
            event.synchronize()
        assert self._time is not None
        assert end._time is not None
        if end._marker:
            return end._marker.milliseconds_since(self._marker or self._time)
        if self._marker:
            return -self._marker.milliseconds_since(end._time)
        return 1e3 * (end._time - self._time)

    def _finish(self, failure: BaseException | None) -> None:
        """Mark the event as reached by the host, and wake those who wait for it."""
        if self._time is None:
            self._failure, self._time = failure, time.perf_counter()
            self._gate.release()

    def _wait(self, check: Check | None = None) -> None:
        """Wait for the host's part, and call `check` now and then."""
        while self._time is None:
            if check:
                check()
            if self._gate.acquire(timeout=POLL_SECONDS):
                self._gate.release()

    def _check_cancelled(self) -> None:
        if self._is_cancelled:
            raise StreamError("the stream's work was cancelled before it was done.")


class Stream(_Handle):
    """Runs launches one after another. Different streams overlap.

    After a failure the stream skips its work, until `synchronize` has raised that failure.
    Leaving a `with` block synchronises; leaving it by an exception cancels what is pending.
    """

    # `__del__` reads these even in a stream that Dynamo made without `__init__`.
    _failure: BaseException | None = None
    _reported: BaseException | None = None  # the last failure that an event has raised

    def __init__(self) -> None:
        self._jobs: deque[tuple[Event, Work | None]] = deque()  # the first may be running
        self._reset_threading()
        _STREAMS.add(self)

    def _reset_threading(self) -> None:
        self._gpu_queue: GpuQueue | None = None
        self._latest: Marker | None = None  # a marker after everything in the GPU queue
        self._turn, self._starting = threading.RLock(), threading.RLock()
        self._doorbell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_thread = self._is_looking = self._is_prompt = False
        self._last_launch = 0.0

    def record(self) -> Event:
        """An event that follows all the work so far."""
        return submit(self, None)

    def wait(self, event: Event) -> None:
        """Make later work wait for an event, without waiting here. Its failure becomes ours."""

        def job(check: Check | None) -> None:
            event._wait(check)
            if event._failure:
                raise event._failure
            if event._marker and self._gpu_queue:
                self._gpu_queue.wait(event._marker)
            elif event._marker:
                event._marker.synchronize()

        Event._checked("Stream.wait: event", event)
        _append(self, job, None, only_enqueues=True)

    def query(self) -> bool:
        """Whether all the work so far is done."""
        is_issued = all(event._is_issued() for event in self._pending())
        return is_issued and (self._latest is None or self._latest.query())

    def synchronize(self) -> None:
        """Wait for all the work so far, and raise its first failure. Ctrl-C cancels the work."""
        for event in self._pending()[-1:]:
            self._reach(event)
        self._drain()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __enter__(self) -> Stream:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.synchronize() if kind is None else self._cancel()

    def __del__(self) -> None:
        self._warn_of_failure()

    def _warn_of_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure and failure is not self._reported:
            message = f"a dynops stream failed, and was never synchronised: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _pending(self) -> list[Event]:
        return [event for event, _ in self._jobs.copy()]

    def _drain(self) -> None:
        """Wait for the GPU queue, if there is one."""
        if self._latest:
            self._latest.synchronize()

    def _reach(self, event: Event) -> None:
        """Wait for an event. If no other thread is running the jobs, run them on this one."""
        try:
            if not event._is_issued() and self._turn.acquire(blocking=False):
                self._is_prompt = self._launched_within(PROMPT_SECONDS)
                self._run_until(event)
                self._turn.release()
            event._wait()
        except BaseException:  # Ctrl-C, at any point above
            self._cancel()
            raise

    def _cancel(self) -> None:
        """Cancel all pending work, and wait until nothing touches its buffers.

        That takes at most one slice of a step.
        """
        pending = self._pending()
        for event in pending:
            event._is_cancelled = True
        with contextlib.suppress(RuntimeError):
            self._turn.release()  # if this thread was interrupted while it had the turn
        for event in pending[-1:]:
            with self._turn:
                self._run_until(event)
        self._drain()  # a GPU cannot take back what it was given
        self._failure = None

    @never_compiled
    def _run_until(self, last: Event | None) -> None:
        """Run jobs up to an event, or all of them. The caller must hold the turn."""
        while self._jobs and not (last and last._is_issued()):
            self._run_first()

    def _run_first(self) -> None:
        """Run the first job. It leaves the queue only when done, so no interrupt can lose it."""
        event, job = self._jobs[0]
        try:
            if not (self._failure or event._is_issued()):
                event._check_cancelled()
                self._issue(event, job)
        except Exception as error:
            self._failure = error.with_traceback(None)  # its frames would keep the buffers alive
        del job
        self._jobs[0] = event, None
        event._finish(self._failure)
        self._jobs.popleft()

    def _issue(self, event: Event, job: Work | None) -> None:
        """Run a job, and mark its end in the GPU queue if there is one."""
        if job and not event._only_enqueues:
            self._drain()
        try:
            if job:
                job(event._check_cancelled)
        finally:
            if self._gpu_queue:
                self._latest = event._marker = self._gpu_queue.mark()

    def _look_for_work(self) -> None:
        """Poll while the caller does each job itself, so that a launch need wake nobody."""
        self._is_looking = True
        while self._is_prompt and (self._jobs or self._launched_within(POLL_SECONDS)):
            time.sleep(LOOK_SECONDS)
            # The caller may still come for one job, if that was launched just now.
            is_overdue = len(self._jobs) > self._launched_within(PROMPT_SECONDS)
            if is_overdue and self._turn.acquire(blocking=False):
                self._is_prompt = False
                self._turn.release()
        self._is_looking = False  # from here on a launch rings, so none is missed

    def _serve(self) -> None:
        """The main loop of the stream's thread, which ends after `IDLE_SECONDS` without work."""
        while True:
            self._look_for_work()
            with self._turn:
                self._run_until(None)
            if self._is_prompt and self._launched_within(POLL_SECONDS):
                continue
            try:
                self._doorbell.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                with self._starting:
                    if not self._jobs:
                        self._has_thread = False
                        return

    def _launched_within(self, seconds: float) -> bool:
        return time.perf_counter() - self._last_launch < seconds

    def _wake(self) -> None:
        """See that the stream's thread will find a new job, and start the thread if need be."""
        self._last_launch = time.perf_counter()
        if self._is_looking:
            return
        with self._starting:
            if self._has_thread:
                if self._doorbell.empty():
                    self._doorbell.put(None)
                return
            with contextlib.suppress(RuntimeError):  # no thread: whoever synchronises does the work
                threading.Thread(target=self._serve, name="dynops stream", daemon=True).start()
                self._has_thread = True


def gpu_queue_of(stream: Stream, backend: Backend) -> GpuQueue | None:
    """The stream's queue on a back end's GPU, made on first use. For the CPU it is None."""
    if backend.kind == "cpu":
        return None
    with stream._starting:
        stream._gpu_queue = gpu_queue = stream._gpu_queue or backend.new_gpu_queue()
    if gpu_queue and gpu_queue.device != backend.name:
        raise InvalidValueError(
            f"this stream serves {gpu_queue.device}, but the plan is for {backend.name}. "
            "Use one stream for each GPU."
        )
    return gpu_queue


def submit(
    stream: Stream, job: Work | None, result: object = None, gpu_queue: GpuQueue | None = None
) -> Event:
    """Add a job to a stream, and return its event.

    The stream keeps the job, and all that it refers to, until it is done.
    """
    if job and gpu_queue:
        return _append(stream, gpu_queue.enqueuing(job), result, only_enqueues=True, is_quick=True)
    return _append(stream, job, result, is_quick=not job and bool(stream._gpu_queue))


def _append(
    stream: Stream,
    job: Work | None,
    result: object,
    *,
    only_enqueues: bool = False,
    is_quick: bool = False,
) -> Event:
    """Queue a job. The caller does a quick one itself, unless others are before it."""
    event = Event(stream, result)
    event._only_enqueues = only_enqueues
    stream._jobs.append((event, job))
    if is_quick and len(stream._jobs) == 1 and stream._turn.acquire(blocking=False):
        try:
            stream._run_until(event)
        finally:
            stream._turn.release()
    else:
        stream._wake()
    return event


_STREAMS: weakref.WeakSet[Stream] = weakref.WeakSet()


@atexit.register
def abandon_all() -> None:
    """Cancel every stream's work, because kernels must not outlive the memory that they write."""
    streams = [*_STREAMS]
    for stream in streams:
        stream._warn_of_failure()
    dropped = [event for stream in streams for event in stream._pending() if not event._is_issued()]
    for event in dropped:
        event._is_cancelled = True
    for stream in streams:
        stream._cancel()
    if any(event._failure for event in dropped):
        message = "dynops dropped work that was pending at exit. Synchronise each stream first."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _after_fork() -> None:
    """Fail all pending work in a child. It is the parent's, and its outputs may be half written."""
    for stream in _STREAMS:
        stream._reset_threading()
        for event in stream._pending():
            if not event._is_issued():
                stream._failure = StreamError(
                    "the process forked while this work was pending, so only the parent does it."
                )
                event._finish(stream._failure)
        stream._reported = stream._failure
        stream._jobs.clear()


in_forked_child(_after_fork)
