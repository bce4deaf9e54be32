"""What the family's operators share inside a vectorized function."""

from collections.abc import Callable
from typing import Any

from dynops.compiler.items.traced import Traced, current_trace
from dynops.core.errors import LinAlgError


def adjoint(a: Traced) -> Any:
    return a.conj().mT


def fail_if(mask: Traced, words: str, check: bool) -> None:
    """Make an item fail, if this call and the whole function are both checked."""
    if check and (trace := current_trace()):
        trace.fail_if(mask, LinAlgError, words)


def by_columns(solve: Callable[[Traced], Traced], b: Traced) -> Traced:
    """Solve for a matrix of columns, or for a vector as one column."""
    return solve(b[:, None])[..., 0] if b.ndim == 1 else solve(b)
