"""Signals end a command by an exception, so that a partial file is still removed."""

import os
import signal
import sys
import threading
from collections.abc import Callable

SIGNALLED = 128  # an exit code, less the signal's number
RESEND_SECONDS = 0.01


def unwind(code: int) -> None:
    if not isinstance(sys.exception(), SystemExit):  # a second signal must not cut cleaning short
        sys.exit(code)


def on_termination(end: Callable[[int], None]) -> None:
    """`end` is given the exit code."""
    sys.unraisablehook = _resend
    # Windows has no SIGHUP.
    for ending in (number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, lambda number, _: end(SIGNALLED + number))


def _resend(unraisable: "sys.UnraisableHookArgs") -> None:
    """A finaliser swallows the exception, so the signal must come again once it has returned."""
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
