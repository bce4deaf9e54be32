"""Functions that are compiled from their source, such as `@inline` helpers, and that source."""

import linecache
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

_SOURCES = weakref.WeakKeyDictionary[Callable[..., object], list[str]]()


def source_of(function: Callable[..., object]) -> str:
    """The text of a function's whole file, as it was when first asked for.

    The file may be in a folder, a zip or a notebook.
    """
    if function not in _SOURCES:
        linecache.checkcache(file := function.__code__.co_filename)
        _SOURCES[function] = linecache.getlines(file, function.__globals__)
    return "".join(_SOURCES[function])


class Traced:
    """A function that is compiled from its source, which is read before its file can change."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = self.__wrapped__ = function
        source_of(function)


def inline(function: F) -> F:
    """Mark a helper that is traced as a kernel is, so that it may loop and branch at run time."""
    return cast(F, Traced(function))
