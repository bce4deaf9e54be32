"""NumPy's functions that make arrays or only move their elements, on traced arrays.

NumPy does the moving itself, on the elements' ids.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from dynops.compiler.items.traced import (
    FUNCTIONS,
    Dynamic,
    Length,
    Traced,
    aligned,
    as_traced,
    check_size,
    checked_dtype,
    implements,
    is_traced,
    refuse,
    result_type,
)
from dynops.compiler.items.ufuncs import converted, fail_if
from dynops.core.dtypes import Array

# Those of the first lines move whole axes, so they can take an array with a dynamic axis.
OF_AXES = """transpose swapaxes moveaxis matrix_transpose squeeze expand_dims diagonal ravel copy
    atleast_1d atleast_2d atleast_3d unstack"""
OF_ELEMENTS = """diag diagflat tril triu flip fliplr flipud roll rot90 tile repeat delete split
    array_split hsplit vsplit"""
JOINS = "stack concatenate vstack hstack dstack column_stack block"
PROBE = 0.5  # added to the ids of a second step, which no element has


def _refuse_dynamic(name: str) -> NoReturn:
    refuse(
        f"the axis {name} is dynamic, so it can be summed or scanned over, but not indexed, cut or "
        "joined. Pass the slices as arguments, or leave the axis out of dynamic=."
    )


def moved(move: Callable[..., Any], arrays: Sequence[Traced]) -> Any:
    """Apply `move(steps, *ids)` to arrays of one dtype, where a dynamic axis has that many steps.

    A second run, with two steps, shows where the dynamic axis goes and that it stays whole.
    """
    dtype, found = arrays[0].dtype, move(1, *(array.ids for array in arrays))
    if not (axes := {array.dynamic.axis for array in arrays if array.dynamic}):
        if isinstance(found, list | tuple):
            return type(found)(Traced(each, dtype) for each in found)
        return Traced(found, dtype)
    axis = axes.pop()

    def doubled(ids: Array, dynamic: Dynamic | None) -> Array:
        return np.concatenate([ids, ids + PROBE], dynamic.position) if dynamic else ids

    def placed(one: Array, two: Array) -> Traced:
        differing = [n for n in range(one.ndim) if one.shape[n] != two.shape[n : n + 1][0]]
        dynamic = Dynamic(axis, differing[0]) if len(differing) == 1 else None
        if axes or not dynamic or one.shape[dynamic.position] != 1:
            _refuse_dynamic(axis.name)
        if not np.array_equal(doubled(one, dynamic), two):
            _refuse_dynamic(axis.name)
        return Traced(one, dtype, dynamic)

    try:
        again = move(2, *(doubled(array.ids, array.dynamic) for array in arrays))
        if isinstance(found, list | tuple):
            return type(found)(placed(*pair) for pair in zip(found, again, strict=True))
        return placed(found, again)
    except (ValueError, IndexError):
        _refuse_dynamic(axis.name)


def _moving(function: Callable[..., Any], a: Traced, *arguments: object, **keywords: object) -> Any:
    if a.dynamic and function.__name__ not in OF_AXES.split():
        _refuse_dynamic(a.dynamic.axis.name)
    if function is np.squeeze and a.dynamic and not (arguments or keywords):
        ones = (n for n, length in enumerate(a.ids.shape) if length == 1)
        arguments = (tuple(n for n in ones if n != a.dynamic.position),)
    return moved(lambda _, ids: function(ids, *arguments, **keywords), [a])


def _leaves(nested: object) -> Iterator[object]:
    return (x for each in nested for x in _leaves(each)) if type(nested) is list else iter([nested])


def _joining(
    function: Callable[..., Any], given: Any, *arguments: object, dtype: object = None, **rest: Any
) -> Any:
    nested = given if function is np.block else [*map(as_traced, given)]
    arrays = [*map(as_traced, _leaves(nested))]
    # As in NumPy, a Python number in a list has its full precision, except in `concatenate`.
    dtype = checked_dtype(dtype or np.result_type(*(array.dtype for array in arrays)))

    def join(_: int, *ids: Array) -> Array:
        remaining = iter(ids)

        def rebuilt(part: object) -> object:
            return [*map(rebuilt, part)] if type(part) is list else next(remaining)

        found: Array = function(rebuilt(nested), *arguments, **rest)
        return found

    return moved(join, [array.astype(dtype, copy=False) for array in arrays])


for _names, _stand_in in (OF_AXES + " " + OF_ELEMENTS, _moving), (JOINS, _joining):
    for _function in filter(None, map(vars(np).get, _names.split())):  # some are new in NumPy 2
        FUNCTIONS[_function] = functools.partial(_stand_in, _function)


def _lengths(shape: object, steps: int) -> list[int]:
    """A shape in which a dynamic axis has so many steps."""
    lengths = shape if type(shape) in (tuple, list) else [shape]
    return [steps if isinstance(n, Length) else operator.index(n) for n in lengths]  # type: ignore[attr-defined]


@implements(np.reshape)
def reshape(a: Traced, shape: object, order: Any = "C") -> Any:
    return moved(lambda steps, ids: np.reshape(ids, _lengths(shape, steps), order), [a])


@implements(np.broadcast_to)
def broadcast_to(array: object, shape: Any) -> Traced:
    (lifted, target), dynamic = aligned([as_traced(array), zeros(shape, bool)])
    return Traced(np.broadcast_to(lifted.ids, target.ids.shape), lifted.dtype, dynamic)


@implements(np.append)
def append(arr: object, values: object, axis: int | None = None) -> Any:
    both = [as_traced(each) for each in (arr, values)]
    return np.concatenate([each.ravel() for each in both] if axis is None else both, axis or 0)


@implements(np.take)
def take(a: Traced, indices: object, axis: int | None = None) -> Traced:
    return a.ravel()[indices] if axis is None else a[(*[slice(None)] * (axis % a.ndim), indices)]  # type: ignore[no-any-return]


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * (axis % a.ndim)
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


# Making arrays. NumPy brings `np.zeros(shape, like=x)` here, without the `like`.


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: object = None, order: str = "C") -> Traced:
    dtype, lengths = checked_dtype(dtype), _lengths(shape, 1)
    check_size(tuple(lengths))
    given = enumerate(shape if type(shape) in (tuple, list) else [shape])
    axes = [Dynamic(length.axis, n) for n, length in given if isinstance(length, Length)]
    if len(axes) > 1:
        refuse("this array would have two dynamic axes, but it can have only one.")
    ids = np.zeros(lengths, complex if dtype.kind == "c" else float)
    return Traced(ids, dtype, axes[0] if axes else None)


@implements(np.full)
def full(shape: object, fill_value: object, dtype: object = None, order: str = "C") -> Traced:
    made = zeros(shape, dtype or as_traced(fill_value).dtype)
    made[...] = fill_value
    return made


@implements(np.full_like)
def full_like(
    a: Traced, fill_value: object, dtype: object = None, *, shape: object = None
) -> Traced:
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


@implements(np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
def array(given: object, dtype: object = None) -> Traced:
    found = as_traced(given)
    return Traced(np.array(found.ids), found.dtype, found.dynamic).astype(dtype or found.dtype)


def _constant(function: Callable[..., Array]) -> Callable[..., Traced]:
    return lambda *arguments, **keywords: array(function(*arguments, **keywords))


FUNCTIONS.update({function: _constant(function) for function in (np.eye, np.identity, np.arange)})
implements(np.ones)(lambda shape, dtype=None, order="C": full(shape, 1, dtype or float))
implements(np.ones_like)(lambda a, *rest, **keywords: full_like(a, 1, *rest, **keywords))
implements(np.zeros_like, np.empty_like)(lambda a, *rest, **own: full_like(a, 0, *rest, **own))
implements(vars(np).get("astype"))(Traced.astype)
implements(np.real)(operator.attrgetter("real"))
implements(np.imag)(operator.attrgetter("imag"))
implements(np.shape)(operator.attrgetter("shape"))
implements(np.ndim)(operator.attrgetter("ndim"))
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
implements(np.iscomplexobj)(operator.attrgetter("is_complex"))
implements(np.isrealobj)(lambda a: not a.is_complex)
implements(np.result_type)(
    lambda *given: result_type(
        *(np.zeros((), x) if isinstance(x, np.dtype | type | str) else x for x in given)
    )
)


# Indexing.


def _check_dynamic_is_whole(a: Traced, key: tuple[Any, ...]) -> None:
    """Refuse a key that has anything but `:` for the dynamic axis."""
    if not a.dynamic:
        return
    spans = [np.ndim(x) if np.asarray(x).dtype == bool else int(x is not None) for x in key]
    spans = [a.ndim - sum(spans) + 1 if x is ... else n for x, n in zip(key, spans, strict=True)]
    by_axis = [x for x, span in zip(key, spans, strict=True) for _ in range(span)]
    for own in by_axis[a.dynamic.position :][:1]:
        if not (own is ... or (isinstance(own, slice) and own == slice(None))):
            _refuse_dynamic(a.dynamic.axis.name)


def _as_tuple(key: object) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _choices(a: Traced, key: tuple[Any, ...]) -> Iterator[tuple[Traced, tuple[Any, ...]]]:
    """For each value that a key's first traced index can have: a mask, and the key with it."""
    place = next(n for n, each in enumerate(key) if is_traced(each))
    index, later = as_traced(key[place]), key[place:]
    if index.dtype.kind not in "iu":
        refuse(
            "indexing by a mask gives each item another shape. Use np.where(mask, a, b); for a sum "
            "of the chosen, np.where(mask, a, 0).sum()."
        )
    is_from_end = any(each is ... for each in key[:place])
    axis = sum(each is not None for each in (later if is_from_end else key[:place]))
    length = a.ids.shape[-axis if is_from_end else axis]
    fail_if((index < -length) | (index >= length), "has an index out of bounds")
    for value in range(length):
        yield (index == value) | (index == value - length), (*key[:place], value, *later[1:])


@implements(operator.getitem)
def getitem(a: Traced, given: object) -> Any:
    if not is_traced(key := _as_tuple(given)):
        _check_dynamic_is_whole(a, key)
        return moved(lambda _, ids: ids[key], [a])
    if any(is_traced(each) and np.ndim(each) for each in key) and not _is_mask(key):
        return _gathered(a, key)
    (_, first), *others = _choices(a, key)
    found = a[first]
    for mask, other in others:
        found = np.where(mask, a[other], found)
    return found


def _is_mask(key: tuple[Any, ...]) -> bool:
    return any(isinstance(each, Traced) and each.dtype == bool for each in key)


def _gathered(a: Traced, key: tuple[Any, ...]) -> Any:
    """Index by a traced array of integers, one of its elements at a time."""
    place = next(n for n, each in enumerate(key) if is_traced(each))
    if not all(isinstance(each, slice) for each in key[:place] + key[place + 1 :]):
        refuse("a traced array of indices can be joined only with slices. Index in two steps.")
    indices = as_traced(key[place])
    return np.stack([a[(*key[:place], each, *key[place + 1 :])] for each in indices], place)


@implements(operator.setitem)
def setitem(a: Traced, given: object, value: object) -> None:
    if not isinstance(a.ids, np.ndarray):
        raise TypeError("a scalar cannot be assigned to.")
    if not a.ids.flags.writeable:
        refuse(
            "this writes to an argument, to a read-only view, or in a loop's step to an array that "
            "the step did not make. Write to a .copy() of it."
        )
    key, new = _as_tuple(given), converted(as_traced(value), a.dtype)
    if len(key) == 1 and _is_mask(key) and new.ndim == 0:
        a[...] = np.where(key[0][(..., *[None] * (a.ndim - key[0].ndim))], new, a)
    elif is_traced(key):
        if any(is_traced(each) and np.ndim(each) for each in key) and not _is_mask(key):
            refuse("an assignment takes one traced index at a time. Use np.where, or a loop.")
        new = new.copy()
        for mask, chosen in _choices(a, key):
            a[chosen] = np.where(mask, new, a[chosen])
    else:
        if a.dynamic or new.dynamic:
            (target, new), dynamic = aligned([a[key], new])
            if dynamic != target.dynamic:
                refuse(f"{new!r} is assigned to {target!r}, which lacks its dynamic axis.")
        new.nodes()  # to refuse an array from another trace
        a.ids[key] = new.ids


@implements(np.fill_diagonal)
def fill_diagonal(a: Traced, val: object) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val
