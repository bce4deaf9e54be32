"""What the family's operators share inside a vectorized function."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import TypeVar, cast

import numpy as np

from dynops.compiler.items.control import repeat
from dynops.compiler.items.recording import current_trace, running_trace
from dynops.compiler.items.routines import Routine
from dynops.compiler.items.traced import as_traced
from dynops.compiler.items.ufuncs import primitive
from dynops.core.dtypes import Array, DType
from dynops.core.errors import LinAlgError

T = TypeVar("T")
Arrays = Sequence[Array]
Cotangents = Sequence[Array | None]  # with None for a cotangent that is zero

FLAG = (), np.dtype(bool)  # the form of a routine's result that says whether it failed


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def fail_if(mask: Array, words: str, check: bool) -> None:
    """Make an item fail, if this call and the whole function are both checked."""
    if check and (trace := current_trace()):
        trace.fail_if(as_traced(mask), LinAlgError, words)


def sizes_of(a: Array) -> Array:
    """A cheap bound on each entry's modulus."""
    return abs(a.real) + abs(a.imag) if np.iscomplexobj(a) else abs(a)


def normaliser(sizes: Array) -> Array:
    """The powers of two that take magnitudes to between 1 and 2, as far as they can."""
    return cast(Array, primitive("reciprocal_binade", as_traced(sizes)))


def only_if_any(mask: Array, compute: Callable[[Array], T], a: Array, otherwise: T) -> T:
    """Compute some arrays from `a`, but only for an item that has a mask set somewhere.

    This is a loop of at most one step. It carries `a`, or the work would be moved out of it.
    """
    if any(node.axis for node in as_traced(mask).nodes()):  # a loop's carry can be no sequence
        return compute(a)

    def step(carry: tuple[object, Array, T]) -> tuple[object, Array, T]:
        return False, carry[1], compute(carry[1])

    first: tuple[object, Array, T] = mask.any(), a, otherwise
    return repeat(running_trace(), itemgetter(0), step, first, 1)[1][2]


def by_columns(solve: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Solve for a matrix of columns. A vector is one column, and dynamic columns go one by one."""
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if isinstance(as_traced(b).lengths[-1], str):
        return solve(a[..., None, :, :], b.swapaxes(-1, -2)[..., None])[..., 0].swapaxes(-1, -2)
    return solve(a, b)


def solved(
    routine: Routine, dtype: DType, a: Array, b: Array, check: bool, **settings: Hashable
) -> Array:
    """Solve a x = b by a routine that gives x, and whether `a` is singular."""

    def for_columns(a: Array, columns: Array) -> Array:
        if 0 in columns.shape[-2:]:
            return (a @ columns).astype(dtype)
        operands = [x.astype(dtype, copy=False) for x in (a, columns)]
        x, is_singular = routine(operands, [(columns.shape[-2:], dtype), FLAG], **settings)
        fail_if(is_singular, "has a singular matrix", check)
        return x

    return by_columns(for_columns, a, b)
