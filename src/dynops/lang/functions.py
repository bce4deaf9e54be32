"""The markers that make Python objects usable inside a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class Static:
    """A hashable compile-time constant. Kernels read its attributes; its methods are generators."""


class _Function(Static):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__wrapped__, self.__doc__ = function, function.__doc__

    def __repr__(self) -> str:
        return self.function.__qualname__


class Generator(_Function):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Inline(_Function):
    pass


def generator(function: F) -> F:
    """Let kernels call a Python function that emits code. It must emit the same code each time."""
    return cast(F, Generator(function))


def inline(function: F) -> F:
    """Let kernels call a helper that is written, like them, in Numba's subset of Python."""
    return cast(F, Inline(function))
