"""NumPy's functions that make arrays or only move their elements, on traced arrays.

NumPy does the moving itself, on the elements' ids.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NoReturn, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike

from dynops.compiler.items.graph import Shape
from dynops.compiler.items.promotion import aligned, result_type
from dynops.compiler.items.recording import check_size, checked_dtype, refuse, refuse_function
from dynops.compiler.items.stand_ins import STAND_INS, implements, xp
from dynops.compiler.items.traced import Dynamic, Length, Traced, as_traced, is_traced
from dynops.core.dtypes import Array

Move = Callable[..., Array]
Lengths = SupportsIndex | Sequence[SupportsIndex]  # a shape as NumPy takes it

# These move whole axes, so they can take an array with a dynamic axis.
OF_AXES = """transpose swapaxes moveaxis matrix_transpose squeeze expand_dims diagonal copy
    atleast_1d atleast_2d atleast_3d"""
OF_ELEMENTS = """diag diagflat tril triu flip fliplr flipud roll rot90 tile repeat delete split
    array_split hsplit vsplit unstack"""
JOINS = "stack concatenate vstack hstack dstack column_stack block"
OF_SHAPES = "diag_indices_from tril_indices_from triu_indices_from ndim iscomplexobj isrealobj"
PROBE = 0.5  # added to the ids of a second step, which no element has


def _diagonal_shape(v: Array, k: int = 0) -> Shape:
    return (v.size + abs(k),) * 2


def _repeated_shape(a: Array, repeats: Array, axis: int | None = None) -> Shape:
    return (math.ceil(a.size * np.mean(repeats, dtype=float)) if np.size(repeats) else 0,)


def _padded_shape(array: Array, pad_width: Array, mode: str) -> Shape:
    return (*map(int, array.shape + np.broadcast_to(pad_width, (array.ndim, 2)).sum(1, float)),)


def _split_shape(ary: Array, indices_or_sections: Array, axis: int = 0) -> Shape:
    return () if np.ndim(indices_or_sections) else (int(indices_or_sections),)


# The functions whose result can be any size, each with a shape of that size from its arguments.
# The size is checked first, since NumPy would fill the memory with ids.
GROWING: dict[object, Callable[..., Shape]] = {
    np.tile: lambda A, reps: (A.size, *map(int, np.ravel(reps))),
    np.repeat: _repeated_shape,
    np.pad: _padded_shape,
    np.diag: lambda v, k=0: _diagonal_shape(v, k) if v.ndim == 1 else (),
    np.diagflat: _diagonal_shape,
    np.tril: lambda m, k=0: m.shape * (2 if m.ndim == 1 else 1),
    np.triu: lambda m, k=0: m.shape * (2 if m.ndim == 1 else 1),
    np.array_split: _split_shape,
    np.eye: lambda N, M=None, *_, **__: (N, N if M is None else M),
    np.identity: lambda n, *_, **__: (n, n),
}


def refuse_dynamic(name: str) -> NoReturn:
    """Refuse what would take a dynamic axis apart."""
    refuse(
        f"the axis {name} is dynamic, so it can be summed or scanned over, but not indexed, cut or "
        "joined. Pass the slices as arguments, or leave the axis out of dynamic=."
    )


def moved(move: Move, arrays: Sequence[Traced]) -> Traced:
    """Apply `move(steps, *ids)` to arrays of one dtype, where a dynamic axis has that many steps.

    A second run, with two steps, shows where the dynamic axis goes and that it stays whole.
    """
    dtype, one = arrays[0].dtype, move(1, *(array.ids for array in arrays))
    if not (axes := [array.dynamic.axis for array in arrays if array.dynamic]):
        return Traced(one, dtype)

    def doubled(ids: Array, dynamic: Dynamic | None) -> Array:
        return np.concatenate([ids, ids + PROBE], dynamic.position) if dynamic else ids

    try:
        two = move(2, *(doubled(array.ids, array.dynamic) for array in arrays))
    except (ValueError, IndexError):
        refuse_dynamic(axes[0].name)
    for dynamic in (Dynamic(axes[0], n) for n, length in enumerate(one.shape) if length == 1):
        if len({*axes}) == 1 and np.array_equal(doubled(one, dynamic), two):
            return Traced(one, dtype, dynamic)
    refuse_dynamic(axes[0].name)


def _moving(function: Move, a: Traced, /, *arguments: object, **keywords: object) -> object:
    """Move the elements of one array."""
    if is_traced([*arguments, *keywords.values()]):
        refuse(f"only the first argument of np.{function.__name__} may depend on the item.")
    if not a.dynamic:
        if function in GROWING:
            check_size(GROWING[function](a.ids, *arguments, **keywords))
        found = function(a.ids, *arguments, **keywords)
        return [*map(a.with_ids, found)] if isinstance(found, list | tuple) else a.with_ids(found)
    if function.__name__ not in OF_AXES.split():
        refuse_dynamic(a.dynamic.axis.name)
    if function is np.squeeze and not (arguments or keywords):
        arguments = (tuple(n for n, length in enumerate(a.lengths) if length == 1),)
    return moved(lambda _, ids: function(ids, *arguments, **keywords), [a])


def _joining(
    function: Move,
    given: Iterable[object],
    /,
    *arguments: object,
    dtype: DTypeLike | None = None,
    **keywords: object,
) -> Traced:
    """Join some arrays. As in NumPy, a Python number among them has its full precision."""

    def leaves(part: object) -> list[object]:
        return [x for each in part for x in leaves(each)] if type(part) is list else [part]

    def rebuilt(part: object, ids: Iterator[Array]) -> object:
        return [rebuilt(each, ids) for each in part] if type(part) is list else next(ids)

    nested = given if function is np.block else [*map(as_traced, given)]
    arrays = [*map(as_traced, leaves(nested))]
    check_size((sum(x.ids.size for x in arrays),))
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else dtype
    return moved(
        lambda _, *ids: function(rebuilt(nested, iter(ids)), *arguments, **keywords),
        [array.astype(dtype, copy=False) for array in arrays],
    )


def _asking(function: Move, a: Traced, /, *arguments: object, **keywords: object) -> object:
    """Answer a question that depends on no value."""
    if function.__name__.endswith("_from") and a.dynamic:
        refuse_dynamic(a.dynamic.axis.name)
    return function(a.ids, *arguments, **keywords)


for _names, _stand_in in (
    (f"{OF_AXES} {OF_ELEMENTS}", _moving),
    (JOINS, _joining),
    (OF_SHAPES, _asking),
):
    for _function in filter(None, map(vars(np).get, _names.split())):  # some are new in NumPy 2
        implements(_function)(functools.partial(_stand_in, _function))


def _read_shape(shape: Lengths, steps: int = 1) -> tuple[list[int], Dynamic | None]:
    """A shape's lengths, with so many steps for its dynamic axis, and that axis if it has one."""
    given = cast(Sequence[SupportsIndex], shape if np.iterable(shape) else [shape])
    axes = [Dynamic(x.axis, n) for n, x in enumerate(given) if isinstance(x, Length)]
    if len(axes) > 1:
        refuse("this array would have two dynamic axes. Leave one out of dynamic=.")
    lengths = [steps if isinstance(x, Length) else operator.index(x) for x in given]
    return lengths, axes[0] if axes else None


@implements(np.reshape)
def reshape(a: Traced, shape: Lengths, order: Literal["C", "F"] = "C") -> Traced:
    if order not in ("C", "F"):
        refuse(f"order={order!r} depends on the layout in memory. Use 'C' or 'F'.")
    found = moved(lambda steps, ids: np.reshape(ids, _read_shape(shape, steps)[0], order), [a])
    if (dynamic := _read_shape(shape)[1]) and dynamic != found.dynamic:
        refuse_dynamic(dynamic.axis.name)
    return found


@implements(np.ravel)
def ravel(a: Traced, order: Literal["C", "F"] = "C") -> Traced:
    is_view = a.ids.flags.f_contiguous if order == "F" else a.ids.flags.c_contiguous
    return reshape(a if is_view else a.copy(), -1, order)


@implements(np.broadcast_to)
def broadcast_to(array: object, shape: Lengths) -> Traced:
    source, target = as_traced(array), zeros(shape, bool)
    if source.dynamic and aligned([source, target])[1] != target.dynamic:
        refuse_dynamic(source.dynamic.axis.name)
    aligned([source, target])  # which refuses a fixed length in a dynamic axis's place
    return Traced(np.broadcast_to(source.ids, target.ids.shape), source.dtype, target.dynamic)


@implements(np.pad)
def pad(array: Traced, pad_width: object, mode: str = "constant") -> object:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse_function(f"np.pad with mode={mode!r}")
    return _moving(np.pad, array, pad_width, mode)


@implements(np.append)
def append(arr: object, values: object, axis: int | None = None) -> Traced:
    return xp.concatenate([arr, values], axis)


# Making arrays. NumPy brings `np.zeros(shape, like=x)` here, without the `like`.


@implements(np.zeros, np.empty)
def zeros(shape: Lengths, dtype: DTypeLike | None = None) -> Traced:
    dtype, (lengths, dynamic) = checked_dtype(dtype), _read_shape(shape)
    check_size(tuple(lengths))
    return Traced(np.zeros(lengths, complex if dtype.kind == "c" else float), dtype, dynamic)


@implements(np.full)
def full(
    shape: Lengths, fill_value: object, dtype: DTypeLike | None = None, order: str = "C"
) -> Traced:
    made = zeros(shape, dtype or as_traced(fill_value).dtype)
    made[...] = fill_value
    return made


@implements(np.ones)
def ones(shape: Lengths, dtype: DTypeLike | None = None, order: str = "C") -> Traced:
    return full(shape, 1, dtype or float)


@implements(np.full_like)
def full_like(
    a: Traced, fill_value: object, dtype: DTypeLike | None = None, *, shape: Lengths | None = None
) -> Traced:
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


@implements(np.asarray, np.asanyarray)
def asarray(a: object, dtype: DTypeLike | None = None) -> Traced:
    found = as_traced(a)
    found = found.astype(dtype or found.dtype, copy=False)
    return found.with_ids(np.asarray(found.ids))


@implements(np.arange)
def arange(*limits: object, dtype: DTypeLike | None = None) -> Traced:
    if len(limits) == 1 and isinstance(limits[0], Length):
        return asarray(ones(limits[0], int).cumsum() - 1, dtype)
    if is_traced(limits):
        refuse("this np.arange gives each item another length. Write start + step * np.arange(n).")
    start, stop, step = cast(
        Sequence[float], (0, *limits, 1) if len(limits) == 1 else (*limits, 1)
    )[:3]
    check_size((math.ceil((stop - start) / step),))
    return asarray(cast(Move, np.arange)(*limits), dtype)


def _constant(function: Move, *arguments: object, **keywords: object) -> Traced:
    check_size(GROWING[function](*arguments, **keywords))
    return as_traced(function(*arguments, **keywords))


def _result_type(*given: object) -> object:
    dtypes = np.dtype | type | str
    return result_type(*(zeros((), x) if isinstance(x, dtypes) else as_traced(x) for x in given))


STAND_INS.update({x: functools.partial(_constant, x) for x in (np.eye, np.identity)})
implements(np.array)(lambda object, dtype=None: asarray(object, dtype).copy())
implements(np.ones_like)(lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape))
implements(np.zeros_like, np.empty_like)(
    lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape)
)
implements(vars(np).get("astype"))(Traced.astype)
implements(np.real)(operator.attrgetter("real"))
implements(np.imag)(operator.attrgetter("imag"))
implements(np.shape)(operator.attrgetter("shape"))
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
implements(np.result_type)(_result_type)
