"""NumPy's reductions, running totals, sorting and norms, on traced arrays."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.control import scan
from dynops.compiler.items.products import contracted
from dynops.compiler.items.traced import (
    FUNCTIONS,
    Dynamic,
    Length,
    Traced,
    as_traced,
    checked_dtype,
    current_trace,
    implements,
    refuse,
)
from dynops.compiler.items.ufuncs import joined

Axes = int | tuple[int, ...] | None

MOST_UNROLLED = 8  # a running total over more elements is a scan


def _axes(a: Traced, axis: Axes) -> tuple[int, ...]:
    given = range(a.ndim) if axis is None else np.atleast_1d(axis).tolist()
    if not all(-a.ndim <= each < a.ndim for each in given):
        raise ValueError(f"{a!r} has no axis {axis}.")
    return tuple(each % a.ndim for each in given)


def _reduced(function: str, a: Traced, axis: Axes, keepdims: bool) -> Traced:
    """Reduce by "add", "minimum" or "maximum", in the array's own dtype."""
    if a.is_complex:
        if function != "add":
            refuse("complex numbers have no order here. Use their abs() or .real.")
        return joined(*(_reduced(function, part, axis, keepdims) for part in (a.real, a.imag)))
    axes, dynamic = _axes(a, axis), a.dynamic
    if function != "add" and any(a.ids.shape[each] == 0 for each in axes):
        raise ValueError(f"{a!r} is empty, so it has no {function}.")
    node = graph.reduce(function, [a.node()], axes)
    if dynamic and dynamic.position in axes:
        if function != "add" and (trace := current_trace()):
            trace.nonempty.add(dynamic.axis.name)
        node, dynamic = graph.total(function, [node], dynamic.axis), None
    found = Traced.of(node, None, dynamic)
    return found if keepdims else _squeezed(found, axes)


def _squeezed(a: Traced, axes: tuple[int, ...]) -> Traced:
    dynamic = a.dynamic
    if dynamic:
        dynamic = Dynamic(dynamic.axis, dynamic.position - sum(n < dynamic.position for n in axes))
    return Traced(np.squeeze(np.asarray(a.ids), axes)[()], a.dtype, dynamic)


def _for_sums(a: object, dtype: object) -> Traced:
    """An array in the dtype that NumPy would sum it in."""
    array = as_traced(a)
    return array.astype(checked_dtype(dtype or np.zeros(1, array.dtype).sum().dtype), copy=False)


@implements(np.sum)
def total(a: object, axis: Axes = None, dtype: object = None, *, keepdims: bool = False) -> Traced:
    array = _for_sums(a, dtype)
    return _reduced("maximum" if array.dtype == bool else "add", array, axis, keepdims)


def _extreme(function: str, of: Callable[[Traced], Traced] = lambda a: a) -> Callable[..., Traced]:
    def reduction(a: object, axis: Axes = None, *, keepdims: bool = False) -> Traced:
        return _reduced(function, of(as_traced(a)), axis, keepdims)

    return reduction


@implements(np.count_nonzero)
def count_nonzero(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return total(a.astype(bool), axis, keepdims=keepdims)


def _any(a: object, axis: Axes = None, *, keepdims: bool = False) -> Any:
    array = as_traced(a).astype(bool, copy=False)
    if array.dynamic or not array.ids.size:  # it may be empty
        return total(array, axis, keepdims=keepdims) > 0
    return _reduced("maximum", array, axis, keepdims)


implements(np.min, np.amin)(_extreme("minimum"))
implements(np.max, np.amax)(_extreme("maximum"))
implements(np.any)(_any)
implements(np.all)(lambda a, *rest, **keywords: ~_any(~a.astype(bool), *rest, **keywords))
implements(np.ptp)(lambda a, *rest, **own: a.max(*rest, **own) - a.min(*rest, **own))
implements(np.allclose)(lambda *arguments, **keywords: np.isclose(*arguments, **keywords).all())


def _count(a: Traced, axis: Axes) -> Any:
    return math.prod(a.shape[each] for each in _axes(a, axis))


def _inexact(a: Traced, dtype: object = None) -> Traced:
    return a.astype(dtype or (a.dtype if a.dtype.kind in "fc" else float), copy=False)


@implements(np.mean)
def mean(a: Traced, axis: Axes = None, dtype: object = None, *, keepdims: bool = False) -> Any:
    return total(_inexact(a, dtype), axis, keepdims=keepdims) / _count(a, axis)


@implements(np.average)
def average(a: Any, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = as_traced(a), as_traced(weights)
    if weights.ndim < a.ndim:
        weights = np.expand_dims(weights, [n for n in range(a.ndim) if n not in _axes(a, axis)])
    return total(a * weights, axis, keepdims=keepdims) / total(weights, axis, keepdims=keepdims)


def _sum_of_squares(a: Traced, axis: Axes, keepdims: bool) -> Any:
    if a.is_complex:
        return _sum_of_squares(a.real, axis, keepdims) + _sum_of_squares(a.imag, axis, keepdims)
    labels, axes = range(a.ndim), _axes(a, axis)
    found = contracted(a, labels, a, labels, [n for n in labels if n not in axes])
    return np.expand_dims(found, axes) if keepdims else found


@implements(np.var)
def variance(a: Traced, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    count = _count(a, axis) - ddof
    return _sum_of_squares(a - mean(a, axis, keepdims=True), axis, keepdims) / (count * (count > 0))


def _root(square: Traced) -> Any:
    """A square root whose derivative at 0 is 0, as a norm's is in PyTorch."""
    return np.where(square == 0, 0, np.sqrt(np.where(square == 0, 1, square)))


implements(np.std)(lambda *arguments, **keywords: _root(variance(*arguments, **keywords)))


@implements(np.linalg.norm)
def norm(x: Traced, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    x, axes = _inexact(x), _axes(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return _root(_sum_of_squares(x, axes, keepdims))
    if len(axes) == 1 and not isinstance(ord, str):
        if ord in (math.inf, -math.inf):
            return _reduced("maximum" if ord > 0 else "minimum", abs(x), axes, keepdims)
        if ord == 0:
            return total(x != 0, axes, x.real.dtype, keepdims=keepdims)
        return total(abs(x) ** ord, axes, keepdims=keepdims) ** (1 / ord)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        refuse(f"np.linalg.norm has no ord={ord!r} for {x!r} here.")
    sums = total(abs(x), axes[abs(ord) != 1], keepdims=True)
    return _reduced("maximum" if ord > 0 else "minimum", sums, axes, keepdims)


def _running(ufunc: np.ufunc, a: object, axis: int | None = None, dtype: object = None) -> Any:
    """The running total, product or extreme along an axis."""
    array = _for_sums(a, dtype) if ufunc in (np.add, np.multiply) else as_traced(a)
    if axis is None:
        array, axis = array.ravel(), 0
    steps = np.moveaxis(array, axis, 0)
    if not array.ids.size:
        return array.copy()
    if steps.dynamic and steps.dynamic.position:
        refuse("a running total across a dynamic axis is not supported. Use a loop.")

    def step(carry: tuple[Traced, Traced], x: Traced) -> tuple[object, object]:
        is_first, so_far = carry
        return (False, so_far := np.where(is_first, x, ufunc(so_far, x))), so_far

    if steps.dynamic or len(steps) > MOST_UNROLLED:
        found = scan(step, (True, np.zeros(steps.ids.shape[1:], array.dtype)), steps)[1]
    else:
        found = np.stack([*itertools.accumulate(steps, ufunc)])
    return np.moveaxis(found, 0, axis)


@implements(np.prod)
def product(a: object, axis: Axes = None, dtype: object = None, *, keepdims: bool = False) -> Any:
    array = _for_sums(a, dtype)
    for own in (axes := _axes(array, axis)):
        steps = np.moveaxis(array, own, 0)
        ones = np.ones(steps.shape[1:], array.dtype, like=array)
        if isinstance(steps.shape[0], Length) or (len(steps) > MOST_UNROLLED and not steps.dynamic):
            found = scan(lambda so_far, x: (so_far * x, None), ones, steps)[0]
        else:
            found = functools.reduce(operator.mul, steps, ones)
        array = np.expand_dims(found, own)
    return array if keepdims else _squeezed(array, axes)


implements(np.cumsum)(functools.partial(_running, np.add))
implements(np.cumprod)(functools.partial(_running, np.multiply))
REDUCTIONS = {np.add: np.sum, np.multiply: np.prod, np.minimum: np.min, np.maximum: np.max}
for _ufunc, _reduction in REDUCTIONS.items():
    FUNCTIONS[_ufunc, "reduce"] = functools.partial(FUNCTIONS[_reduction], axis=0)
    FUNCTIONS[_ufunc, "accumulate"] = functools.partial(_running, _ufunc, axis=0)


@implements((np.logaddexp, "reduce"))
def log_of_sum(a: Traced, axis: Axes = 0, *, keepdims: bool = False) -> Any:
    peak = a.max(axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    found = peak + np.log(total(np.exp(a - peak), axis, keepdims=True))
    return found if keepdims else _squeezed(found, _axes(a, axis))


def _indices(a: Traced, axis: int) -> Any:
    """Each element's index along an axis, in an array that broadcasts against `a`."""
    others = [n for n in range(a.ndim) if n != axis % a.ndim]
    if isinstance(length := a.shape[axis], Length):
        return np.expand_dims(np.ones(length, np.int64, like=a).cumsum() - 1, others)
    return np.expand_dims(np.arange(length, dtype=np.int32), others)


def _position(function: str, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first least or greatest element, or of the first NaN."""
    if axis is None:
        found = _position(function, a.ravel(), 0)
        return found.reshape([1] * a.ndim) if keepdims else found
    is_extreme, indices = (a == _reduced(function, a, axis, True)) | (a != a), _indices(a, axis)
    chosen = np.where(is_extreme, indices, np.iinfo(indices.dtype).max)
    return _reduced("minimum", chosen, axis, keepdims).astype(np.intp)


implements(np.argmin)(functools.partial(_position, "minimum"))
implements(np.argmax)(functools.partial(_position, "maximum"))


def _by_rank(a: Traced, axis: int | None, pick: Callable[[Traced], object]) -> Any:
    """Sort by counting, for each element, those that come before it. NaNs go last."""
    row = np.moveaxis(a.ravel() if axis is None else a, axis or 0, -1)
    own, other, index = row[..., :, None], row[..., None, :], np.arange(row.shape[-1])
    is_tie = (other == own) | (other != other) & (own != own)
    is_before = np.where(is_tie, index < index[:, None], (other < own) | (own != own))
    is_there = is_before.sum(-1, np.int32)[..., None, :] == index[:, None].astype(np.int32)
    picked = as_traced(pick(other))
    found = np.where(is_there, picked, np.array(-0.0).astype(picked.dtype)).sum(-1, picked.dtype)
    return np.moveaxis(found, -1, axis or 0)


@implements(np.sort)
def sort(a: Traced, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Any:
    return _by_rank(a, axis, lambda row: row)


@implements(np.argsort)
def argsort(a: Traced, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Any:
    return _by_rank(a, axis, lambda row: np.arange(row.shape[-1]))


@implements(np.median)
def median(a: Traced, axis: int | None = None) -> Any:
    row = np.moveaxis(sort(a, axis), axis or 0, 0)
    middle = mean(row[(len(row) - 1) // 2 : len(row) // 2 + 1], 0)
    return np.where(row[-1] != row[-1], math.nan, middle)
