"""Ending a command on a signal by raising an exception, so that a partial file is still removed."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

SIGNALLED = 128  # a signal's exit code is this plus its number
RESEND_SECONDS = 0.01


def _is_unwinding() -> bool:
    """Whether the command is cleaning up after a signal, which a second must not cut short."""
    error = sys.exception()
    while error and not isinstance(error, SystemExit | KeyboardInterrupt):
        error = error.__context__
    return error is not None


def unwind(code: int) -> None:
    """Exit with this code, unless the command is already cleaning up."""
    if not _is_unwinding():
        sys.exit(code)


def _interrupt(*_: object) -> None:
    if not _is_unwinding():
        raise KeyboardInterrupt


@contextlib.contextmanager
def interrupted_once() -> Iterator[None]:
    """Let Ctrl-C unwind the block only once. After the block it ends the process without a word."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # a background job ignores it
        return
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def on_termination(end: Callable[[int], None]) -> None:
    """Call `end` with the exit code when SIGTERM or SIGHUP arrives, unless that is ignored."""
    sys.unraisablehook = _resend
    # Windows has no SIGHUP.
    for ending in (number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, lambda number, _: end(SIGNALLED + number))


def _resend(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send a signal again, a moment later, if a finaliser has swallowed its exception."""
    match unraisable.exc_value:
        case KeyboardInterrupt():
            _send_soon(signal.SIGINT)
        case SystemExit(code=int(code)) if code > SIGNALLED:
            _send_soon(code - SIGNALLED)
        case _:
            sys.__unraisablehook__(unraisable)


def _send_soon(number: int) -> None:
    timer = threading.Timer(RESEND_SECONDS, os.kill, (os.getpid(), number))
    timer.daemon = True
    timer.start()
