"""What the family's operators share inside a vectorized function."""

from collections.abc import Callable

import numpy as np

from dynops.compiler.items.traced import as_traced, current_trace
from dynops.core.dtypes import Array
from dynops.core.errors import LinAlgError

FLAG = (), np.dtype(bool)  # the form of a routine's result that says whether it failed


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def fail_if(mask: Array, words: str, check: bool) -> None:
    """Make an item fail, if this call and the whole function are both checked."""
    if check and (trace := current_trace()):
        trace.fail_if(as_traced(mask), LinAlgError, words)


def by_columns(solve: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Solve for a matrix of columns. A vector is one column, and dynamic columns go one by one."""
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if isinstance(as_traced(b).lengths[-1], str):
        return solve(a[..., None, :, :], b.swapaxes(-1, -2)[..., None])[..., 0].swapaxes(-1, -2)
    return solve(a, b)
