"""Elementwise functions and conversions: in NumPy, for the simulator, and as vector code."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from dynops.compiler import arithmetic, maths, powers, simd, trigonometry
from dynops.compiler.floats import decode, encode
from dynops.compiler.places import Misuse
from dynops.compiler.values import BOOL, INT64, Value, select
from dynops.core.dtypes import HALVES, Array, DType, name_of

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
SPLITTER = 2.0**27 + 1  # Veltkamp's constant, which splits a float64 into two halves


@functools.cache
def widened(stored: DType) -> DType:
    """The dtype that elements have once they are loaded."""
    return FLOAT32 if name_of(stored) in HALVES else stored.newbyteorder("=")


@dataclass(frozen=True, eq=False)
class Function:
    """An elementwise function, with its rule for dtypes and a version for each machine."""

    name: str
    on_arrays: Callable[..., Any]
    on_values: Callable[..., Value]
    # What the arguments must be. "floats" converts integers to floats, "numbers" and "integers"
    # convert bools to int64, and "bits" and "integers" refuse floats.
    domain: Literal["any", "numbers", "floats", "bits", "integers"] = "numbers"
    result: DType | None = None  # the result's dtype, if it is not that of the arguments

    @functools.lru_cache(4096, typed=True)  # noqa: B019  (functions last as long as the process)
    def argument_dtypes(self, *given: DType | float) -> list[DType]:
        """The dtype to convert each argument to, given their dtypes or Python numbers."""
        if self is WHERE:
            return [BOOL, *[np.result_type(*given[1:])] * 2]
        common = np.result_type(*given)
        if self in COMPARISONS and common.kind in "iu" and int in map(type, given):
            common = common if common.itemsize == 8 else INT64  # the number may not fit
        elif self.domain == "floats" and common.kind != "f":
            is_short = common.itemsize < 4 and any(isinstance(each, np.dtype) for each in given)
            common = FLOAT32 if is_short else FLOAT64
        elif self.domain in ("numbers", "integers") and common == BOOL:
            common = INT64
        elif self.domain in ("bits", "integers") and common.kind == "f":
            raise Misuse(f"{self.name} needs integers or conditions, but got {common} values.")
        return [common] * len(given)


def convert(value: Value, stored: DType) -> Value:
    """Round to a dtype, and widen again. Floats become integers by truncating and saturating."""
    if name_of(stored) in HALVES:
        return decode(to_bits(value, stored), stored).astype(FLOAT32)
    return arithmetic.cast(value, stored)


def bits_dtype(stored: DType) -> DType:
    """The unsigned integer dtype of the same size."""
    return np.dtype(f"u{stored.itemsize}")


def from_bits(bits: Value, stored: DType) -> Value:
    """Convert elements' stored bits to the values that a kernel computes with."""
    if not stored.isnative:
        bits = bits.call("llvm.bswap")
    if name_of(stored) in HALVES:
        return decode(bits, stored).astype(FLOAT32)
    return bits != 0 if stored == BOOL else bits.view(widened(stored))


def to_bits(value: Value, stored: DType) -> Value:
    """Round values to a dtype, and return the bits to store."""
    if name_of(stored) in HALVES:
        number = value if value.dtype.kind == "f" else value.astype(FLOAT64)
        return encode(number, stored).view(np.uint16)
    converted = arithmetic.cast(value, stored)
    return converted.astype(np.uint8) if stored == BOOL else converted.view(bits_dtype(stored))


def convert_array(array: object, stored: DType) -> Array:
    """Do to a NumPy array what `convert` does to a value."""
    array = np.asarray(array)
    if array.dtype.kind != "f" or stored.kind not in "iu":
        return np.asarray(np.asarray(array, stored), widened(stored))
    limits = np.iinfo(stored)
    inside = np.nan_to_num(array).astype(stored)
    low, high = stored.type(limits.min), stored.type(limits.max)
    return np.asarray(np.select([array >= limits.max, array <= limits.min], [high, low], inside))


@functools.cache
def rounding_to(stored: DType) -> Function:
    """The function that casts to a dtype."""
    on_arrays = functools.partial(convert_array, stored=stored)
    on_values = functools.partial(convert, stored=stored)
    return Function(f"cast to {stored}", on_arrays, on_values, "any", widened(stored))


def _operator(name: str, symbol: str, *rest: Any) -> Function:
    return Function(symbol, getattr(operator, name), getattr(operator, name), *rest)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's TwoSum: the rounded sum, and what the rounding lost."""
    total = a + b
    return total, (a - (total - (total - a))) + (b - (total - a))


def _fma(a: Array, b: Array, c: Array) -> Array:
    """Emulate a fused multiply-add in float64, by Dekker's exact product of split factors."""
    x, y = (np.asarray(factor, np.float64) for factor in (a, b))
    x_high, y_high = ((scaled := f * SPLITTER) - (scaled - f) for f in (x, y))
    x_low, y_low = x - x_high, y - y_high
    total, lost = two_sum(product := x * y, np.asarray(c, np.float64))
    lost += x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total).astype(a.dtype)


def _power(x: Value, y: Value) -> Value:
    shortcut = powers.shortcut_for(y)
    return shortcut(x) if shortcut else arithmetic.power(x, y)


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


ADD, SUBTRACT, MULTIPLY = _operator("add", "+"), _operator("sub", "-"), _operator("mul", "*")
DIVIDE, NEGATE = _operator("truediv", "/", "floats"), _operator("neg", "-")
FLOOR_DIVIDE = Function("//", operator.floordiv, arithmetic.floor_divide)
AND, OR = _operator("and_", "&", "bits"), _operator("or_", "|", "bits")
XOR = _operator("xor", "^", "bits")
INVERT = Function("~", operator.invert, arithmetic.invert, "bits")
SHIFT_LEFT = Function("<<", operator.lshift, arithmetic.left_shift, "integers")
SHIFT_RIGHT = Function(">>", operator.rshift, arithmetic.right_shift, "integers")
COMPARISONS = [_operator(name, name, "any", BOOL) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
EQUAL, NOT_EQUAL = COMPARISONS[-2:]

WHERE = Function("where", np.where, select, "any")
ABSOLUTE = Function("abs", np.abs, abs)
MINIMUM = Function("minimum", np.minimum, arithmetic.minimum, "any")
MAXIMUM = Function("maximum", np.maximum, arithmetic.maximum, "any")
FMA = Function("fma", _fma, simd.fma, "floats")
FLOOR = Function("floor", np.floor, maths.floor, "floats")
ROUND = Function("round", np.rint, maths.rint, "floats")
SQRT = Function("sqrt", np.sqrt, maths.sqrt, "floats")
EXP = Function("exp", np.exp, maths.exp, "floats")
LOG = Function("log", np.log, maths.log, "floats")
TANH = Function("tanh", np.tanh, maths.tanh, "floats")
ERF = Function("erf", _erf, maths.erf, "floats")
POWER = Function("**", np.power, _power)
MODULO = Function("%", operator.mod, arithmetic.remainder)
SIN = Function("sin", np.sin, trigonometry.sin, "floats")
COS = Function("cos", np.cos, trigonometry.cos, "floats")


def _marker(name: str) -> Function:
    """A function that only marks a kind of expression, which the machines take apart themselves."""

    def refuse(*_: object) -> NoReturn:
        raise Misuse(f"a {name} value cannot be used here.")

    return Function(name, refuse, refuse)


COMPLEX = _marker("complex")  # its arguments are the real and the imaginary part
GATHER = _marker("gathered")  # its arguments are a view, and an offset in bytes for each element
