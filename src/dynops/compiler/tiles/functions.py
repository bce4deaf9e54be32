"""The elementwise functions: each in NumPy, for the simulator, and as vector code."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from dynops.compiler import maths, simd
from dynops.compiler.floats import decode, encode
from dynops.compiler.places import Misuse
from dynops.compiler.values import (
    BOOL,
    INT64,
    Value,
    emit,
    intrinsic,
    lift,
    llvm_type,
    select,
    type_suffix,
)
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
    if stored == BOOL:
        return value if value.dtype == BOOL else value != 0
    if name_of(stored) in HALVES:
        return decode(to_half(value, stored), stored).astype(FLOAT32)
    if value.dtype.kind != "f" or stored.kind == "f":
        return value.astype(stored)
    name = f"llvm.fpto{'s' if stored.kind == 'i' else 'u'}i.sat"
    name += f".{type_suffix(stored, value.lanes)}.{type_suffix(value.dtype, value.lanes)}"
    return Value(intrinsic(name, llvm_type(stored, value.lanes), value.ir), stored)


def to_half(value: Value, stored: DType) -> Value:
    """Round a value to float16 or bfloat16, and return its 16 bits."""
    return encode(value if value.dtype.kind == "f" else value.astype(FLOAT64), stored).view("u2")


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


def _extreme(pick: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make a minimum or maximum let through a NaN on either side, as NumPy's do."""
    return lambda a, b: select(a != a, a, pick(a, b))


def _floor_divide(a: Value, b: Value) -> Value:
    """Divide and round down, as NumPy does."""
    if a.dtype.kind != "f":
        return a // b
    rest = Value(emit().frem(a.ir, b.ir), a.dtype)
    nearly = (a - rest) / b - _has_other_sign(rest, b).astype(a.dtype)
    below = nearly.call("llvm.floor")
    quotient = select(nearly - below > 0.5, below + 1, below)
    return select(b == 0, a / b, select(nearly == 0, _zero_like(a / b), quotient))


def _modulo(a: Value, b: Value) -> Value:
    """The remainder, with the sign of `b` as in Python. An integer modulo 0 is 0."""
    if a.dtype.kind != "f":
        return select(b == 0, 0, a % b)
    rest = Value(emit().frem(a.ir, b.ir), a.dtype)
    return select(rest == 0, _zero_like(b), select(_has_other_sign(rest, b), rest + b, rest))


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    differs: Value = (rest != 0) & ((rest < 0) ^ (divisor < 0))
    return differs


def _zero_like(signed: Value) -> Value:
    """A zero with the sign of a value."""
    return lift(0, signed.dtype, signed.lanes).call("llvm.copysign", signed)


def _power(base: Value, exponent: Value) -> Value:
    """Raise to a power. Integers use repeated squaring."""
    if base.dtype.kind == "f":
        return base.call("llvm.pow", exponent)
    result = select((exponent < 0) & (abs(base) != 1), 0, lift(1, base.dtype, base.lanes))
    for bit in range(8 * base.dtype.itemsize):  # a constant exponent leaves only what it needs
        result, base = select((exponent >> bit) & 1 != 0, result * base, result), base * base
    return result


def _shift(direction: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make a shift safe for any count. One that is out of range shifts every bit out.

    LLVM leaves a shift by the whole width undefined, so that is done in two steps.
    """

    def apply(a: Value, count: Value) -> Value:
        most = 8 * a.dtype.itemsize - 1
        is_whole = (count < 0) | (count > most)
        once = direction(a, select(is_whole, most, count))
        return direction(once, is_whole.astype(a.dtype))

    return apply


def _llvm(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.call(f"llvm.{name}", *others)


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


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


ADD, SUBTRACT, MULTIPLY = _operator("add", "+"), _operator("sub", "-"), _operator("mul", "*")
DIVIDE, NEGATE = _operator("truediv", "/", "floats"), _operator("neg", "-")
FLOOR_DIVIDE = Function("//", operator.floordiv, _floor_divide)
AND, OR = _operator("and_", "&", "bits"), _operator("or_", "|", "bits")
XOR = _operator("xor", "^", "bits")
INVERT = Function("~", operator.invert, lambda x: Value(emit().not_(x.ir), x.dtype), "bits")
SHIFT_LEFT = Function("<<", operator.lshift, _shift(operator.lshift), "integers")
SHIFT_RIGHT = Function(">>", operator.rshift, _shift(operator.rshift), "integers")
COMPARISONS = [_operator(name, name, "any", BOOL) for name in ("lt", "le", "gt", "ge", "eq", "ne")]

WHERE = Function("where", np.where, select, "any")
ABSOLUTE = Function("abs", np.abs, abs)
MINIMUM = Function("minimum", np.minimum, _extreme(simd.minimum), "any")
MAXIMUM = Function("maximum", np.maximum, _extreme(simd.maximum), "any")
FMA = Function("fma", _fma, simd.fma, "floats")
FLOOR = Function("floor", np.floor, _llvm("floor"), "floats")
ROUND = Function("round", np.rint, _llvm("roundeven"), "floats")
SQRT = Function("sqrt", np.sqrt, maths.sqrt, "floats")
EXP = Function("exp", np.exp, maths.exp, "floats")
LOG = Function("log", np.log, maths.log, "floats")
TANH = Function("tanh", np.tanh, maths.tanh, "floats")
ERF = Function("erf", _erf, maths.erf, "floats")
# For floats, these call the C library lane by lane.
POWER = Function("**", np.power, _power)
MODULO = Function("%", operator.mod, _modulo)
SIN = Function("sin", np.sin, _llvm("sin"), "floats")
COS = Function("cos", np.cos, _llvm("cos"), "floats")


def _marker(name: str) -> Function:
    """A function that only marks a kind of expression, which the machines take apart themselves."""

    def refuse(*_: object) -> NoReturn:
        raise Misuse(f"a {name} value cannot be used here.")

    return Function(name, refuse, refuse)


COMPLEX = _marker("complex")  # its arguments are the real and the imaginary part
GATHER = _marker("gathered")  # its arguments are a view, and an offset in bytes for each element
