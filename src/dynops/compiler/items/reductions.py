"""NumPy's reductions, running totals and sorting, on traced arrays."""

import functools
import itertools
import math
import operator

import numpy as np
from numpy.typing import DTypeLike

from dynops.compiler.items import graph
from dynops.compiler.items.control import scan
from dynops.compiler.items.products import contracted
from dynops.compiler.items.recording import refuse, running_trace
from dynops.compiler.items.stand_ins import STAND_INS, implements, xp
from dynops.compiler.items.traced import Dynamic, Length, Traced, as_traced
from dynops.compiler.items.ufuncs import inexact, joined, where

Axes = int | tuple[int, ...] | None

MOST_UNROLLED = 8  # a running total over more elements is a scan


def named_axes(a: Traced, axis: Axes) -> tuple[int, ...]:
    """The axes that an `axis=` names, counted from 0."""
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
    axes, dynamic = named_axes(a, axis), a.dynamic
    if function != "add" and any(a.ids.shape[each] == 0 for each in axes):
        raise ValueError(f"{a!r} is empty, so it has no {function}.")
    node = graph.reduce(function, [a.node()], axes)
    if dynamic and dynamic.position in axes:
        if function != "add":
            running_trace().nonempty.add(dynamic.axis.name)
        node, dynamic = graph.total(function, [node], dynamic.axis), None
    found = Traced.of(node, None, dynamic)
    return found if keepdims else _squeezed(found, axes)


def _squeezed(a: Traced, axes: tuple[int, ...]) -> Traced:
    """An array without some axes of length 1. With none left, it is a scalar."""
    dynamic = a.dynamic
    if dynamic:
        dynamic = Dynamic(dynamic.axis, dynamic.position - sum(n < dynamic.position for n in axes))
    return Traced(np.squeeze(np.asarray(a.ids), axes)[()], a.dtype, dynamic)


def _for_sums(a: object, dtype: DTypeLike | None) -> Traced:
    """An array in the dtype that NumPy would sum it in."""
    array = as_traced(a)
    return array.astype(dtype or np.zeros(1, array.dtype).sum().dtype, copy=False)


@implements(np.sum)
def total(
    a: object, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Traced:
    array = _for_sums(a, dtype)
    if array.dtype == bool:
        return any_of(array, axis, keepdims=keepdims)
    return _reduced("add", array, axis, keepdims)


@implements(np.min, np.amin)
def least(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return _reduced("minimum", a, axis, keepdims)


@implements(np.max, np.amax)
def greatest(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return _reduced("maximum", a, axis, keepdims)


@implements(np.ptp)
def spread(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return greatest(a, axis, keepdims=keepdims) - least(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return total(a.astype(bool), axis, keepdims=keepdims)


@implements(np.any)
def any_of(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    if a.dynamic or not a.ids.size:  # an empty array has no maximum
        return count_nonzero(a, axis, keepdims=keepdims) > 0
    return greatest(a.astype(bool), axis, keepdims=keepdims)


@implements(np.all)
def all_of(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return ~any_of(xp.logical_not(a), axis, keepdims=keepdims)


@implements(np.allclose)
def allclose(a: object, b: object, rtol: float = 1e-5, atol: float = 1e-8) -> Traced:
    return xp.isclose(a, b, rtol, atol).all()


def _count(a: Traced, axis: Axes) -> int:
    """How many elements a reduction combines. Over a dynamic axis, that is traced."""
    return math.prod(a.shape[each] for each in named_axes(a, axis))


@implements(np.mean)
def mean(
    a: Traced, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Traced:
    sums = total(a if dtype else inexact(a), axis, dtype, keepdims=keepdims)
    return (sums / _count(a, axis)).astype(sums.dtype, copy=False)


@implements(np.average)
def average(
    a: object, axis: Axes = None, weights: object = None, *, keepdims: bool = False
) -> Traced:
    if weights is None:
        return mean(as_traced(a), axis, keepdims=keepdims)
    dtype = np.result_type(inexact(a).dtype, as_traced(weights).dtype)
    x, w = as_traced(a).astype(dtype), as_traced(weights).astype(dtype)
    if w.lengths != x.lengths:
        if not isinstance(axis, int | np.integer) or w.lengths != (x.lengths[axis],):
            raise ValueError(f"the weights {w!r} match neither {x!r} nor its axis {axis}.")
        w = xp.expand_dims(w, [n for n in range(x.ndim) if n not in named_axes(x, axis)])
    return total(x * w, axis, keepdims=keepdims) / total(w, axis, keepdims=keepdims)


def sum_of_squares(a: Traced, axis: Axes, keepdims: bool) -> Traced:
    """Sum the squared moduli as a product, which fuses its multiplications."""
    if a.is_complex:
        return sum_of_squares(a.real, axis, keepdims) + sum_of_squares(a.imag, axis, keepdims)
    labels, axes = range(a.ndim), named_axes(a, axis)
    found = contracted(a, labels, a, labels, [n for n in labels if n not in axes])
    return xp.expand_dims(found, axes) if keepdims else found


def root(x: Traced, degree: float = 2) -> Traced:
    """A root whose derivative at 0 is 0, as a norm's is in PyTorch."""
    return where(x == 0, 0, where(x == 0, 1, x) ** (1 / degree))


@implements(np.var)
def variance(a: Traced, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Traced:
    squares = sum_of_squares(a - mean(a, axis, keepdims=True), axis, keepdims)
    return squares / xp.maximum(_count(a, axis) - ddof, 0).astype(squares.dtype)


@implements(np.std)
def deviation(a: Traced, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Traced:
    return root(variance(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.cov)
def covariance(
    m: Traced, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Traced:
    rows = xp.atleast_2d(m if rowvar else m.T).astype(np.result_type(m.dtype, float))
    centred, ddof = rows - mean(rows, 1, keepdims=True), 1 - bias if ddof is None else ddof
    return (centred @ centred.T.conj() / xp.maximum(rows.shape[1] - ddof, 0)).squeeze()


def _needs_scan(steps: Traced) -> bool:
    """Whether a loop over an array's first axis is a scan, and not unrolled."""
    return steps.dynamic.position == 0 if steps.dynamic else len(steps) > MOST_UNROLLED


def _running(
    ufunc: np.ufunc, a: Traced, axis: int | None = None, dtype: DTypeLike | None = None
) -> Traced:
    """The running total, product or extreme along an axis."""
    a = _for_sums(a, dtype) if ufunc in (np.add, np.multiply) or dtype else a
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    steps, combine = xp.moveaxis(a, axis, 0), STAND_INS[ufunc]
    if not a.ids.size:
        return a.copy()
    if not _needs_scan(steps):
        return xp.stack([*itertools.accumulate(steps, combine)], axis)

    def step(carry: tuple[bool, Traced], x: Traced) -> tuple[tuple[bool, Traced], Traced]:
        is_first, so_far = carry
        so_far = where(is_first, x, combine(so_far, x))
        return (False, so_far), so_far

    _, found = scan(step, (True, xp.zeros(steps.shape[1:], a.dtype)), steps)
    return xp.moveaxis(found, 0, axis)


@implements(np.prod)
def product(
    a: Traced, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Traced:
    a, axes = _for_sums(a, dtype).copy(), named_axes(a, axis)
    for own in axes:
        steps = xp.moveaxis(a, own, 0)
        ones = xp.ones(steps.shape[1:], a.dtype)
        if _needs_scan(steps):
            found, _ = scan(lambda so_far, x: (so_far * x, None), ones, steps)
        else:
            found = functools.reduce(operator.mul, steps, ones)
        a = xp.expand_dims(found, own)
    return a if keepdims else _squeezed(a, axes)


implements(np.cumsum)(functools.partial(_running, np.add))
implements(np.cumprod)(functools.partial(_running, np.multiply))
for _ufunc, _name in {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_and: "all",
    np.logical_or: "any",
}.items():
    STAND_INS[_ufunc, "reduce"] = functools.partial(getattr(xp, _name), axis=0)
for _ufunc in np.add, np.multiply, np.minimum, np.maximum:
    STAND_INS[_ufunc, "accumulate"] = functools.partial(_running, _ufunc, axis=0)


@implements((np.logaddexp, "reduce"))
def log_of_sum(a: Traced, axis: Axes = 0, *, keepdims: bool = False) -> Traced:
    """The logarithm of a sum of exponentials, with the largest taken out so that none overflows."""
    peak = greatest(a := inexact(a), axis, keepdims=True)
    peak = where(xp.isfinite(peak), peak, 0)
    found = peak + xp.log(total(xp.exp(a - peak), axis, keepdims=True))
    return found if keepdims else _squeezed(found, named_axes(a, axis))


def _position(
    function: str, a: Traced, axis: int | None = None, *, keepdims: bool = False
) -> Traced:
    """The index of the first least or greatest element, or of the first NaN."""
    if axis is None:
        found = _position(function, a.ravel(), 0)
        return found.reshape([1] * a.ndim) if keepdims else found
    is_extreme, length = (a == _reduced(function, a, axis, True)) | (a != a), a.shape[axis]
    indices = xp.arange(length, dtype=np.int64 if isinstance(length, Length) else np.int32)
    indices = xp.expand_dims(indices, [n for n in range(a.ndim) if n != axis % a.ndim])
    chosen = where(is_extreme, indices, np.iinfo(indices.dtype).max)
    return least(chosen, axis, keepdims=keepdims).astype(np.intp)


implements(np.argmin)(functools.partial(_position, "minimum"))
implements(np.argmax)(functools.partial(_position, "maximum"))


def _sorted(
    gives_indices: bool,
    a: Traced,
    axis: int | None = -1,
    kind: object = None,
    *,
    stable: object = None,
) -> Traced:
    """Sort stably, by counting for each element those that come before it. NaNs go last."""
    row = xp.moveaxis(a.ravel() if axis is None else a, axis or 0, -1)
    if isinstance(length := row.lengths[-1], str):
        refuse(f"the axis {length} is dynamic, so it cannot be sorted. Leave it out of dynamic=.")
    own, other, index = row[..., :, None], row[..., None, :], np.arange(length, dtype=np.int32)
    is_tie = (other == own) | (other != other) & (own != own)
    is_before = where(is_tie, index < index[:, None], (other < own) | (own != own))
    is_there = is_before.sum(-1, np.int32)[..., None, :] == index[:, None]
    picked = as_traced(index.astype(np.intp)) if gives_indices else other
    nothing = np.array(-0.0).astype(picked.dtype)  # adding it keeps even the sign of a zero
    return xp.moveaxis(where(is_there, picked, nothing).sum(-1, picked.dtype), -1, axis or 0)


implements(np.sort)(functools.partial(_sorted, False))
implements(np.argsort)(functools.partial(_sorted, True))


@implements(np.median)
def median(a: Traced, axis: Axes = None) -> Traced:
    if isinstance(axis, tuple | list):
        a = xp.moveaxis(a, axis, range(len(axis)))
        a, axis = a.reshape(math.prod(a.shape[: len(axis)]), *a.shape[len(axis) :]), 0
    row = xp.moveaxis(xp.sort(a, axis), axis or 0, 0)
    middle = mean(row[(len(row) - 1) // 2 : len(row) // 2 + 1], 0)
    return where(row[-1] != row[-1], math.nan, middle)
