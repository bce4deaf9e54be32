"""The tile language's sums, extremes and prefix sums, as kernels call them.

These functions check their arguments and pass the work to the machine. The compiler's code for it
is in `reduction_codegen.py`.
"""

import math
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles.arithmetic import arange, cast, element_type
from dynops.compiler.tiles.flow import nest
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.machine import Reduction, machine
from dynops.compiler.tiles.operands import Elements, Tile, Vector, complex_of, where
from dynops.compiler.tiles.selections import joint_sides
from dynops.compiler.tiles.views import View, as_view, assign_together, check_target
from dynops.core.dtypes import DType, part_dtype

SUM_METHODS = ("plain", "pairwise", "compensated")


def sum(
    x: Elements,
    axis: int | None = None,
    *,
    out: View | None = None,
    dtype: object = None,
    method: str = "plain",
) -> Any:
    """Sum all the elements to a number, or sum along one axis into `out`.

    Every partial sum is rounded to `dtype`: by default float32 for halves, and int64 for integers.
    `method` is "plain", "pairwise" or "compensated".
    """
    if method not in SUM_METHODS:
        raise Misuse(f"sum: method={method!r} must be one of {', '.join(map(repr, SUM_METHODS))}.")
    chosen = _sum_dtype(x := _reducible(x), dtype)
    how = Reduction(method if widened(chosen).kind == "f" else "plain", chosen)
    if not (isinstance(x, Tile) and x.dtype.kind == "c"):
        return _reduce(how, x, axis, out)
    real, imag = (_reduce(how, part, axis, own) for part, own in _paired_parts(x, out))
    return complex_of(real, imag) if out is None else None


def cumsum(x: Tile, axis: int = -1, *, out: View, dtype: object = None) -> None:
    """Write the running sums along an axis to `out`, which may be `x`. `dtype` is as for `sum`."""
    axis, chosen = _checked_axis(x, axis), _sum_dtype(x, dtype)
    if as_view(out, "out").ndim != x.ndim:
        raise Misuse(f"out has {out.ndim} axes, but the result has {x.ndim}.")
    check_target(out, x)
    for part, own in _paired_parts(x, out) if x.dtype.kind == "c" else [(x, _real(out))]:
        machine().scan(chosen, part, axis, own)


def _sum_dtype(x: Tile | Vector, dtype: object) -> DType:
    """The real dtype that partial sums are rounded to."""
    own = widened(x.dtype)
    default = own if own.kind in "fc" else "int64"
    return part_dtype(element_type(default if dtype is None else dtype))


def _paired_parts(x: Tile, out: View | None) -> Iterator[tuple[Tile, View | None]]:
    """Pair the real and the imaginary part of `x` with those of `out`."""
    if out is not None:
        check_target(as_view(out, "out"), 1j)  # `out` must be able to hold a complex number
    pairs = zip(x.parts, (None, None) if out is None else out.parts, strict=True)
    return typing.cast(Iterator[tuple[Tile, View | None]], pairs)


def _real(out: View) -> View:
    """Check that `out` is a real view, and return it."""
    if as_view(out, "out").dtype.kind == "c":
        raise Misuse(f"the result is real, but {out.name} is complex. Pass its .real.")
    return out


def max(x: Elements, axis: int | None = None, *, out: View | None = None) -> Any:
    """The greatest element, or along one axis the greatest of each line, into `out`.

    A NaN comes through. No elements give the least value of the dtype.
    """
    x = _reducible(x)
    return _reduce(Reduction("max", widened(x.dtype)), x, axis, out)


def min(x: Elements, axis: int | None = None, *, out: View | None = None) -> Any:
    """The least element, or along one axis the least of each line, into `out`.

    A NaN comes through. No elements give the greatest value of the dtype.
    """
    x = _reducible(x)
    return _reduce(Reduction("min", widened(x.dtype)), x, axis, out)


def argmax(x: Tile, axis: int | None = None, *, out: View | None = None) -> int | None:
    """The index of the first greatest element, or of the first NaN. Without an axis, in C order."""
    return _first_extreme(max, x, axis, out)


def argmin(x: Tile, axis: int | None = None, *, out: View | None = None) -> int | None:
    """The index of the first least element, or of the first NaN. Without an axis, in C order."""
    return _first_extreme(min, x, axis, out)


def _first_extreme(
    extreme: Callable[[Tile], float], x: Tile, axis: int | None, out: View | None
) -> int | None:
    """Find the extreme, and then the least position at which it or a NaN occurs."""
    if not isinstance(x, Tile):
        raise Misuse(f"arg{extreme.__name__} takes a tile.")
    if axis is not None:
        axis, out = _checked_along(x, axis, out)
        for index in nest(out.shape):
            line = x[(*index[:axis], slice(None), *index[axis:])]
            out[index] = _first_extreme(extreme, line, None, None)
        return None
    machine().require(x.size > 0, f"arg{extreme.__name__}: the tile has no elements.")
    positions: Any = 0
    for own, length in enumerate(x.shape):
        positions = positions * length + arange(length)[(..., *[None] * (x.ndim - own - 1))]
    return typing.cast(int, min(where((x == extreme(x)) | (x != x), positions, x.size), out=out))


def identity(how: Reduction) -> Any:
    """The result of a reduction of no elements."""
    if how.method in SUM_METHODS:
        return 0
    ends: tuple[Any, Any] = (-math.inf, math.inf) if how.dtype.kind == "f" else (False, True)
    if how.dtype.kind in "iu":
        ends = np.iinfo(how.dtype).min, np.iinfo(how.dtype).max
    return ends[how.method == "min"]


def _reducible(x: Elements) -> Tile | Vector:
    if not isinstance(x, Tile | Vector):
        raise Misuse(
            "a reduction takes a tile or a vector. For two values, use maximum or minimum."
        )
    return x


def _checked_axis(x: object, axis: int) -> int:
    if not (isinstance(x, Tile) and type(axis) is int and -x.ndim <= axis < x.ndim):
        raise Misuse(f"axis={axis!r} must be a constant, and one of the tile's axes.")
    return axis % x.ndim


def _checked_along(x: Tile | Vector, axis: int, out: View | None) -> tuple[int, View]:
    """Check the axis and the `out` of a reduction. Returns both, with the axis counted from 0."""
    axis, shape = _checked_axis(x, axis), typing.cast(Tile, x).shape
    if out is None:
        raise Misuse("a reduction along an axis needs a place for its result. Pass out=.")
    rest = (*shape[:axis], *shape[axis + 1 :])
    if _real(out).ndim != len(rest):
        raise Misuse(f"out has {out.ndim} axes, but the result has {len(rest)}.")
    check_target(out)
    joint_sides(out.shape, rest)
    return axis, out


def _reduce(how: Reduction, x: Tile | Vector, axis: int | None, out: View | None) -> Any:
    if x.dtype.kind == "c":
        raise Misuse("complex values have no order. Use their .real, .imag or abs.")
    if axis is None:
        result = machine().reduce(how, x)
        return result if out is None else as_view(out, "out").assign(result)
    return machine().reduce_along(how, x, *_checked_along(x, axis, out))


def accumulate(total: View, x: Elements, *, error: View) -> None:
    """`total += x`, compensated: `error` carries what rounding has lost. Start both at 0."""
    for target in (as_view(total, "accumulate: total"), as_view(error, "accumulate: error")):
        check_target(target, total + x)
    corrected = x - error
    result = cast(total + corrected, total.dtype)
    lost = (result - total) - corrected
    assign_together((total, result), (error, where(abs(lost) < math.inf, lost, 0)))
