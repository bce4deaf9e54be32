"""The arithmetic that the tile language offers beyond Python's operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.machine import Reduction, machine
from dynops.compiler.tiles.operands import Elements, Expression, Tile, Vector, apply, show, where
from dynops.compiler.tiles.views import View, as_view, check_target
from dynops.core.dtypes import INTEGERS, REALS, DType, as_dtype, name_of

DTYPES = (*REALS, *INTEGERS, "bool")
SUM_METHODS = ("plain", "pairwise", "compensated")


def element_type(dtype: object) -> DType:
    found = as_dtype(dtype)
    if name_of(found) not in DTYPES:
        raise Misuse(f"the tile language has no dtype {found}. It has {', '.join(DTYPES)}.")
    return found if found.isnative else found.newbyteorder("=")


def cast(x: Elements, dtype: object) -> Any:
    """Round to a dtype. A float becomes an integer by truncating; NaN gives 0."""
    return apply(f.rounding_to(element_type(dtype)), x)


def _elementwise(function: f.Function) -> Callable[[Elements], Any]:
    def applied(x: Elements) -> Any:
        return apply(function, x)

    applied.__name__ = applied.__qualname__ = function.name
    return applied


exp, log, sqrt, tanh, erf = map(_elementwise, (f.EXP, f.LOG, f.SQRT, f.TANH, f.ERF))
sin, cos, floor = map(_elementwise, (f.SIN, f.COS, f.FLOOR))


def sigmoid(x: Elements) -> Any:
    return 1 / (1 + exp(-x))


def round(x: Elements) -> Any:
    """To the nearest whole number, with ties to even. The result is still a float."""
    return apply(f.ROUND, x)


def minimum(a: Elements, b: Elements) -> Any:
    return apply(f.MINIMUM, a, b)


def maximum(a: Elements, b: Elements) -> Any:
    return apply(f.MAXIMUM, a, b)


def fma(a: Elements, b: Elements, c: Elements) -> Any:
    """`a * b + c`, rounded once where the CPU can."""
    return apply(f.FMA, a, b, c)


def sum(
    x: Elements,
    axis: int | None = None,
    *,
    out: View | None = None,
    dtype: object = None,
    method: str = "plain",
) -> Any:
    """Of all elements, as a number; or along one axis, into `out`.

    Every partial sum is rounded to `dtype`: by default float32 for halves, and int64 for integers.
    `method` is "plain", "pairwise" or "compensated".
    """
    if method not in SUM_METHODS:
        raise Misuse(f"sum: method={method!r} must be one of {', '.join(map(repr, SUM_METHODS))}.")
    own = widened(_reducible(x).dtype)
    chosen = element_type(dtype if dtype is not None else own if own.kind == "f" else np.int64)
    is_exact = widened(chosen).kind != "f"
    return _reduce(Reduction("plain" if is_exact else method, chosen), _reducible(x), axis, out)


def max(x: Elements, axis: int | None = None, *, out: View | None = None) -> Any:
    """As `sum`. A NaN comes through; no elements give the least value of the dtype."""
    return _reduce(Reduction("max", widened(_reducible(x).dtype)), _reducible(x), axis, out)


def min(x: Elements, axis: int | None = None, *, out: View | None = None) -> Any:
    return _reduce(Reduction("min", widened(_reducible(x).dtype)), _reducible(x), axis, out)


def identity(how: Reduction) -> Any:
    """The result for no elements."""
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


def _reduce(how: Reduction, x: Tile | Vector, axis: int | None, out: View | None) -> Any:
    if axis is None:
        result = machine().reduce(how, x)
        return result if out is None else as_view(out, "out").assign(result)
    if not (isinstance(x, Tile) and type(axis) is int and -x.ndim <= axis < x.ndim):
        raise Misuse(f"axis={axis!r} must be a constant, and one of the tile's axes.")
    if out is None:
        raise Misuse("a reduction along an axis needs a place for its result. Pass out=.")
    axis %= x.ndim
    rest = Expression(f.ADD, (), how.dtype, (*x.shape[:axis], *x.shape[axis + 1 :]))
    if as_view(out, "out").ndim != rest.ndim:
        raise Misuse(f"out has {out.ndim} axes, but the result has {rest.ndim}.")
    check_target(out, rest)
    return machine().reduce_along(how, x, axis, out)


def accumulate(total: View, x: Elements, *, error: View) -> None:
    """`total += x`, compensated: `error` carries what rounding has lost. Start both at 0."""
    for target in (as_view(total, "accumulate: total"), as_view(error, "accumulate: error")):
        check_target(target, total + x)
    corrected = x - error
    result = cast(total + corrected, total.dtype)
    lost = (result - total) - corrected
    machine().assign((total, result), (error, where(abs(lost) < math.inf, lost, 0)))


def gemm(a: View, b: View, total: View) -> None:
    """`total += a @ b`, with sums in float32, or in float64 if any of the three is."""
    for name, matrix in {"a": a, "b": b, "total": total}.items():
        if as_view(matrix, f"gemm: {name}").ndim != 2 or name_of(matrix.dtype) not in REALS:
            raise Misuse(f"gemm: {matrix.memory.name} must have two axes and a float dtype.")
    check_target(total)
    (m, k), (depth, n), (rows, columns) = a.shape, b.shape, total.shape
    pair = show(a.shape)
    machine().require(
        (m == rows) & (k == depth) & (n == columns),
        f"gemm: shapes {pair} @ {pair} do not give {pair}.",
        *(m, k, depth, n, rows, columns),
    )
    machine().gemm(a, b, total)


def gemm_dtype(*matrices: View) -> DType:
    return np.result_type(*(widened(matrix.dtype) for matrix in matrices))
