"""Every error that dynops raises, each with a status code and a matching built-in base."""

import sys
import warnings
from decimal import Decimal

import numpy as np


class Error(Exception):
    """The root of all dynops errors. `status` says which kind of failure it was."""

    status: int = 561000


class MissingArgumentError(Error, TypeError):
    """A required input or attribute is absent or None."""

    status = 161001


class InvalidTypeError(Error, TypeError):
    """An argument has the wrong dtype or Python type."""

    status = 161002


class InvalidValueError(Error, ValueError):
    """An argument has the wrong layout, shape or value."""

    status = 161002


class DeviceLimitError(InvalidValueError):
    """A call is valid, but beyond a stated limit of this kind of device."""


class BeyondReferenceError(InvalidValueError):
    """A vectorized function raises in NumPy, so there is no result to compare its kernel's with."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite. `index` is its place in the batch."""

    status = 161002
    index: tuple[int, ...] = ()


class FileError(Error, OSError):
    """A file cannot be read or written."""

    status = 161002


class OutOfMemoryError(Error, MemoryError):
    """A request needs more memory than there is."""

    status = 361001


class CompileError(Error, RuntimeError):
    """A kernel cannot be compiled or loaded."""


class KernelError(Error, RuntimeError):
    """A kernel broke a rule while it ran, such as staying within an array."""


class StreamError(Error, RuntimeError):
    """Launched work will never be done."""


def warn(message: str) -> None:
    """Warn of a call that probably means something else, and point at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "dynops":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def show_bytes(nbytes: int) -> str:
    """A size as people read it, for messages: `1.5 MiB`."""
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(nbytes.bit_length() - 1, 0) // 10, len(units) - 1)
    if power == 0:
        return f"{nbytes} B"
    return f"{Decimal(nbytes) / 1024**power:.1f} {units[power]}"  # too large for a float, at worst


def show_count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 tile" or "2 tiles"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
