"""Finding the line of a user's source that is at fault, and putting it in a message."""

import linecache
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from dynops.compiler.reach import is_authors
from dynops.core.errors import KernelError


class SourceLine(NamedTuple):
    """A line in a source file."""

    file: str
    line: int

    def __str__(self) -> str:
        """Show the line as a traceback does, which editors can follow."""
        source = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}\n    {source}'.rstrip()


def _first_of_the_authors(frames: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    for frame, line in frames:
        if is_authors(frame.f_globals.get("__name__")):
            return SourceLine(frame.f_code.co_filename, line)
    return None


def calling_place() -> SourceLine | None:
    """The innermost of the author's lines that is running now."""
    return _first_of_the_authors(traceback.walk_stack(sys._getframe()))


def raising_place(error: BaseException) -> SourceLine | None:
    """The innermost of the author's lines that an exception passed through."""
    return _first_of_the_authors(reversed([*traceback.walk_tb(error.__traceback__)]))


def describe(error: BaseException) -> str:
    """An exception as text. A `Misuse` is a sentence already; others need their type's name."""
    return str(error) if isinstance(error, Misuse) else f"{type(error).__name__}: {error}"


def located(message: str, place: SourceLine | None) -> str:
    """A message with its source line below it, if that is known."""
    return f"{message}\n{place}" if place else message


class Misuse(KernelError):
    """The kernel breaks a rule of the language. Whoever runs the kernel adds the source line."""
