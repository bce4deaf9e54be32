"""Indexing traced arrays, and assigning to them.

NumPy applies a constant key to the elements' ids. A traced index, which differs between items,
tries every value that it can have, and chooses among the outcomes with `where`.
"""

import operator
import weakref
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from dynops.compiler.items.moves import moved, refuse_dynamic
from dynops.compiler.items.promotion import aligned, result_type
from dynops.compiler.items.recording import check_size, refuse, running_trace
from dynops.compiler.items.stand_ins import implements
from dynops.compiler.items.traced import MAKE_IT_TRACED, Traced, as_traced, is_traced
from dynops.compiler.items.ufuncs import converted, fail_if, where

Key = tuple[Any, ...]  # whatever NumPy takes as an index, and traced arrays
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


def _read_key(given: object) -> Key:
    key = given if isinstance(given, tuple) else (given,)
    return tuple(as_traced(part) if is_traced(part) else part for part in key)


def _axes(a: Traced, key: Key) -> list[range]:
    """The axes that each part of a key indexes."""

    def span(part: object) -> int:
        if part is None or part is ...:
            return 0
        is_mask = not isinstance(part, slice | Traced) and np.asarray(part).dtype == bool
        return np.asarray(part).ndim if is_mask else 1

    spans, axes = [*map(span, key)], [range(0)]
    if sum(spans) > a.ndim:
        raise IndexError(f"{a!r} has only {a.ndim} axes, but gets {sum(spans)} indices.")
    for part, count in zip(key, spans, strict=True):
        first = axes[-1].stop
        axes.append(range(first, first + (a.ndim - sum(spans) if part is ... else count)))
    return axes[1:]


def _choices(a: Traced, key: Key) -> Iterator[tuple[Traced, Key]]:
    """For each value of a key's first traced index: where it has that value, and the key with it.

    Each mask broadcasts against what the key picks.
    """
    place = next(n for n, part in enumerate(key) if isinstance(part, Traced))
    index, axis = key[place], _axes(a, key)[place].start
    length, index = a.ids.shape[axis], index.astype(np.result_type(index.dtype, np.int32))
    index = where(index < 0, index + length, index)
    if index.ndim:
        if dynamic := index.dynamic or a.dynamic:
            refuse_dynamic(dynamic.axis.name)
        # NumPy shows which element of the index picks each element of the result.
        numbers = np.arange(index.size)
        others = [np.zeros(x.shape, int) if isinstance(x, Traced) else x for x in key]
        others[place] = numbers.reshape(index.shape)
        shape = (*a.shape[:axis], index.size, *a.shape[axis + 1 :])
        table = np.broadcast_to(numbers.reshape(-1, *[1] * (a.ndim - axis - 1)), shape)
        index = index.ravel()[table[tuple(others)]]
    for value in range(length):
        part = np.full(key[place].shape, value) if key[place].ndim else value
        yield index == value, (*key[:place], part, *key[place + 1 :])


def _check_indices(a: Traced, key: Key) -> None:
    """Refuse a key that cannot be traced, and make an item fail if its index is out of bounds."""
    if any(isinstance(part, Traced) and part.dtype.kind not in "iu" for part in key):
        refuse(
            "an index must be an integer, since a mask gives each item another shape. Use "
            "np.where(mask, a, b); for a sum of the chosen, np.where(mask, a, 0).sum()."
        )
    for part, axes in zip(key, _axes(a, key), strict=True):
        is_whole = part is ... or (isinstance(part, slice) and part == slice(None))
        if a.dynamic and a.dynamic.position in axes and not is_whole:
            refuse_dynamic(a.dynamic.axis.name)
        if isinstance(part, Traced):
            if not (length := a.ids.shape[axes.start]):
                raise IndexError(f"{a!r} is empty, so it cannot be indexed.")
            fail_if((part < -length) | (part >= length), "has an index out of bounds")


def _check_picked_size(a: Traced, key: Key) -> None:
    """Refuse arrays of indices that would pick too much, before NumPy fills the memory with it."""
    tables = {n: np.asarray(x) for n, x in enumerate(key) if isinstance(x, np.ndarray | list)}
    tables = {n: x for n, x in tables.items() if x.dtype.kind in "iu"}
    has_mask = any(getattr(x, "dtype", None) == np.dtype(bool) for x in key)
    if tables and a.ids.size and not has_mask:  # a mask's picks broadcast with the others'
        one_pick = a.ids[tuple(0 if n in tables else x for n, x in enumerate(key))]
        check_size((one_pick.size, *np.broadcast_shapes(*(x.shape for x in tables.values()))))


def _picked(a: Traced, key: Key) -> Traced:
    """What a key picks. With a traced index, that is a choice among all that it could pick."""
    if not is_traced(key):
        _check_picked_size(a, key)
        return moved(lambda _, ids: ids[key], [a])
    found = as_traced(np.array(np.nan if a.dtype.kind in "fc" else 0, a.dtype))  # if out of bounds
    for mask, chosen in _choices(a, key):
        found = where(mask, _picked(a, chosen), found)
    return found.copy()


@implements(operator.getitem)
def getitem(a: Traced, given: object) -> Traced:
    """Index an array. Where NumPy would give a view at a traced index, `setitem` keeps one up."""
    key = _read_key(given)
    if a.dynamic or is_traced(key):
        _check_indices(a, key)
    found = _picked(a, key)
    if (
        is_traced(key)
        and found.ndim
        and not any(isinstance(x, np.ndarray | list | tuple) for x in key)
    ):
        if not a.ids.flags.writeable:
            return found.read_only()
        running_trace().views.append((weakref.ref(found.ids), a, key))
    return found


def _assign(a: Traced, key: Key, new: Traced) -> None:
    """Assign by a key. With a traced index, each place that it could name gets a `where`."""
    if is_traced(key):
        if any(isinstance(part, Traced) and part.ndim for part in key):
            refuse("an assignment takes one traced index at a time. Use np.where, or a loop.")
        for mask, chosen in _choices(a, key):
            _assign(a, chosen, where(mask, new, _picked(a, chosen)))
        return
    if a.dynamic or new.dynamic:
        (target, lifted), dynamic = aligned([_picked(a, key), new])
        if dynamic != target.dynamic:
            refuse(f"{lifted!r} is assigned to {target!r}, which lacks its dynamic axis.")
    a.ids[key] = new.ids


def _update_views(written: Traced) -> None:
    """Carry a write through the views at traced indices, whose ids are in truth copies."""
    pairs = ((reference(), base, key) for reference, base, key in running_trace().views)
    views = [
        (ids, base, key) for ids, base, key in pairs if ids is not None and ids.flags.writeable
    ]
    changed = [written.ids]
    for ids, base, key in reversed(views):  # up to the array that holds the elements
        if np.may_share_memory(ids, changed[-1]):
            _assign(base, key, Traced(ids, base.dtype, _picked(base, key).dynamic))
            changed.append(base.ids)
    for ids, base, key in views:  # and down to its views
        if any(np.may_share_memory(base.ids, each) for each in changed):
            ids[...] = _picked(base, key).ids
            changed.append(ids)


@implements(operator.setitem)
def setitem(a: Traced, given: object, value: object) -> None:
    """Assign to a part of an array. A traced mask can be the key for a scalar."""
    if not isinstance(a.ids, np.ndarray):
        raise TypeError("a scalar cannot be assigned to.")
    if not a.ids.flags.writeable:
        refuse(
            "this writes to an argument, to a read-only view, or in a loop's step to an array that "
            "the step did not make. Write to a .copy() of it, or a = a + b in place of a += b."
        )
    key, new = _read_key(given), as_traced(value)
    if new.is_complex and not a.is_complex:
        refuse(f"{new!r} is assigned to {a!r}, which has no imaginary part. Assign its .real.")
    new = converted(new, a.dtype).copy()
    if len(key) == 1 and isinstance(mask := key[0], Traced) and mask.dtype == bool and not new.ndim:
        if mask.lengths != a.lengths[: mask.ndim]:
            raise IndexError(f"the mask {mask!r} does not match {a!r}.")
        key, new = (...,), where(mask[(..., *[None] * (a.ndim - mask.ndim))], new, a)
    if a.dynamic or is_traced(key):
        _check_indices(a, key)
    _assign(a, key, new)
    _update_views(a)


@implements(np.copyto)
def copyto(dst: object, src: object, casting: Casting = "same_kind") -> None:
    """Assign to a whole array. A plain `np.full` of a traced value comes here."""
    if not isinstance(dst, Traced):
        refuse(f"an item's values are written to an ordinary array. {MAKE_IT_TRACED}")
    source = as_traced(src)
    dtype = result_type(dst, source) if source.is_weak else source.dtype
    if not np.can_cast(dtype, dst.dtype, casting):
        raise TypeError(f"{source!r} does not fit in {dst!r} with {casting=}. Use .astype first.")
    dst[...] = source


@implements(np.fill_diagonal)
def fill_diagonal(a: object, val: object) -> None:
    if not isinstance(a, Traced) or a.ndim < 2:
        raise ValueError("np.fill_diagonal needs a matrix.")
    a[(np.arange(min(a.shape)),) * a.ndim] = val


@implements(np.take)
def take(a: Traced, indices: object, axis: int | None = None) -> Traced:
    a, axis = (a.ravel(), 0) if axis is None else (a, range(a.ndim)[axis])
    given = as_traced(indices) if is_traced(indices) else np.asarray(indices)
    if given.dtype == bool:  # here they are 0 and 1, and no mask
        indices = given.astype(np.intp)
    return a[(*[slice(None)] * axis, indices)].copy()


@implements(np.diff)
def diff(a: Traced, n: int = 1, axis: int = -1) -> Traced:
    if n < 0:
        raise ValueError(f"np.diff has the order {n=}, but it must be at least 0.")
    before = (slice(None),) * range(a.ndim)[axis]
    for _ in range(min(n, a.ids.shape[axis])):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a
