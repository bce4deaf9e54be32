"""The arithmetic that the tile language offers beyond Python's operators."""

import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from dynops.compiler.places import Misuse
from dynops.compiler.tiles import functions as f
from dynops.compiler.tiles.complexes import Parts
from dynops.compiler.tiles.functions import widened
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import Elements, Tile, apply, complex_of, greater, parts_of
from dynops.compiler.tiles.selections import integer, shape_template
from dynops.compiler.tiles.views import Memory, View, as_view, check_target
from dynops.compiler.values import INT32, INT64
from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, DType, as_dtype, name_of, part_dtype

DTYPES = (*REALS, *COMPLEXES, *INTEGERS, "bool")


def element_type(dtype: object) -> DType:
    """A dtype in the native byte order. It must be one that the tile language has."""
    found = as_dtype(dtype)
    if name_of(found) not in DTYPES:
        raise Misuse(f"the tile language has no dtype {found}. It has {', '.join(DTYPES)}.")
    return found if found.isnative else found.newbyteorder("=")


def cast(x: Elements, dtype: object) -> Any:
    """Round to a dtype. A float becomes an integer by truncating; NaN gives 0."""
    chosen, parts = element_type(dtype), parts_of(x)
    if chosen.kind != "c":
        return apply(f.rounding_to(chosen), x)
    return complex_of(*(cast(p, part_dtype(chosen)) for p in (parts.real, parts.imag_or_zero)))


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
    """Round to the nearest whole number, with ties to even. The result is still a float."""
    return apply(f.ROUND, x)


def minimum(a: Elements, b: Elements) -> Any:
    return apply(f.MINIMUM, a, b)


def maximum(a: Elements, b: Elements) -> Any:
    return apply(f.MAXIMUM, a, b)


def fma(a: Elements, b: Elements, c: Elements) -> Any:
    """`a * b + c`, rounded once where the CPU can."""
    return apply(f.FMA, a, b, c)


def complex(real: Elements, imag: Elements) -> Elements:
    """Make a complex value from its two parts. Unlike `real + 1j * imag`, it computes nothing."""
    return complex_of(real, imag)


def arange(start: int, stop: int | None = None, step: int = 1, *, dtype: object = "int64") -> Tile:
    """The integers of `range`, as a tile that takes no memory."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (integer(bound, "arange") for bound in bounds)
    machine().require(step != 0, "arange: the step must not be zero.")
    chosen, length = element_type(dtype), greater(0, -((start - stop) // step))
    memory = Memory("arange", chosen if chosen == INT32 else INT64, "range")
    numbers = View(memory, start, (length,), (step,))
    return numbers if chosen == memory.dtype else typing.cast(Tile, cast(numbers, chosen))


def gemm(a: Tile, b: Tile, total: View, *, accumulate: bool = True) -> None:
    """`total += a @ b`, or without `accumulate`, `total = a @ b`.

    The sums are in float32, or in float64 if any of the three is. Those of 8-bit integers are
    exact, and go to an int32 total.
    """
    matrices = {"a": a, "b": b, "total": as_view(total, "gemm: total")}
    for name, matrix in matrices.items():
        if not isinstance(matrix, Tile) or matrix.ndim != 2:
            raise Misuse(f"gemm: {name} must be a tile with two axes.")
    names = [name_of(matrix.dtype) for matrix in matrices.values()]
    is_exact = {*names[:2]} <= {"int8", "uint8"} and names[2] == "int32"
    if not (is_exact or {*names} <= {*REALS, *COMPLEXES}) or type(accumulate) is not bool:
        raise Misuse(
            "gemm takes floats, or 8-bit integers with an int32 total, and a constant for "
            f"accumulate. It got {', '.join(names)} and {accumulate}."
        )
    # The number stands for the product: only whether it is complex matters.
    check_target(total, 1j if "c" in (a.dtype.kind, b.dtype.kind) else 0)
    (m, k), (depth, n), (rows, columns) = a.shape, b.shape, total.shape
    pair = shape_template(a.shape)
    machine().require(
        (m == rows) & (k == depth) & (n == columns),
        f"gemm: shapes {pair} @ {pair} do not give {pair}.",
        *(m, k, depth, n, rows, columns),
    )
    _multiply_parts(parts_of(a), parts_of(b), parts_of(total), accumulate)


def _multiply_parts(a: Parts, b: Parts, total: Parts, accumulate: bool) -> None:
    """Compute a real or complex matrix product as up to four real ones."""
    real = [(a.real, b.real), (None if a.imag is None else -a.imag, b.imag)]
    imag = [(a.real, b.imag), (a.imag, b.real)]
    for target, terms in zip(total, (real, imag), strict=True):
        present = [term for term in terms if term[0] is not None and term[1] is not None]
        for number, term in enumerate(present):
            machine().gemm(*term, target, accumulate or number > 0)
        if not (present or accumulate or target is None):
            as_view(target, "gemm: total").assign(0)


def gemm_dtype(*matrices: Tile) -> DType:
    """The float dtype in which a matrix product is summed.

    Integers use float32, which holds any sum of a chunk of 8-bit products exactly: 256 * 255 * 255
    < 2^24.
    """
    floats = (widened(matrix.dtype) for matrix in matrices)
    return np.result_type(np.float32, *(dtype for dtype in floats if dtype.kind == "f"))
