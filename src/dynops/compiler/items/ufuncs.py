"""NumPy's functions of single elements, on traced arrays.

Each is one of the graph's own functions, or is written here in terms of those.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.traced import (
    FUNCTIONS,
    WEAK_TYPES,
    Traced,
    aligned,
    as_traced,
    checked_dtype,
    current_trace,
    implements,
    refuse,
    result_type,
)
from dynops.core.dtypes import DType, complex_dtype, part_dtype
from dynops.core.errors import InvalidValueError

Rule = Callable[..., Any]

PRIMITIVES = """add subtract multiply divide negative absolute minimum maximum remainder fmod
    floor_divide power less less_equal equal not_equal bitwise_and bitwise_or bitwise_xor invert
    left_shift right_shift exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos
    arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot floor ceil trunc rint copysign
    signbit"""
COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
MOST_MULTIPLIED = 4  # a whole power up to this is a product, which errs no more than `power`


def primitive(function: str, *operands: Traced) -> Traced:
    """Apply one of the graph's functions to real arrays that have the right dtypes."""
    arrays, dynamic = aligned(operands)
    return Traced.of(graph.apply(function, *(array.node() for array in arrays)), None, dynamic)


def joined(real: Traced, imag: Traced) -> Traced:
    """The complex array with these parts."""
    (real, imag), dynamic = aligned([real, imag])
    return Traced(real.ids + 1j * imag.ids, complex_dtype(real.dtype), dynamic)


def fail_if(mask: Traced, words: str) -> None:
    if trace := current_trace():
        trace.fail_if(mask, InvalidValueError, words)


def converted(x: Traced, dtype: DType) -> Traced:
    """Convert an operand. As in NumPy, a Python integer must fit."""
    if x.is_weak and dtype.kind in "iu" and x.dtype.kind == "i" and dtype != x.dtype:
        least, most = np.iinfo(dtype).min, min(np.iinfo(dtype).max, np.iinfo(x.dtype).max)
        if (value := graph.value_of(x.node())) is None:
            fail_if((x < least) | (x > most), f"has a Python integer that does not fit in {dtype}")
        elif not least <= value <= most:
            raise OverflowError(f"the Python integer {value} does not fit in {dtype}.")
    return x.astype(dtype, copy=False)


def constant_of(x: Traced) -> float | None:
    """The number that a real array holds everywhere, if it is a constant."""
    value = None if x.is_complex or x.ids.size != 1 else graph.value_of(x.node())
    return None if value is None else value.item()


def _apply(ufunc: np.ufunc, *operands: object, dtype: object = None) -> Traced:
    """Call a ufunc: find its dtypes by NumPy's rules, and then its rule."""
    name, arrays = ufunc.__name__, [*map(as_traced, operands)]
    if name.startswith("logical_"):
        arrays = [x.astype(bool, copy=False) for x in arrays]
    given = [WEAK_TYPES[x.dtype.kind] if x.is_weak else x.dtype for x in arrays]
    if name in COMPARISONS and all(x.dtype.kind in "iu" for x in arrays):
        given = [np.result_type(*(x.dtype for x in arrays))] * 2
    elif all(x.is_weak for x in arrays):
        given = [x.dtype for x in arrays]
    wanted = {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)} if dtype else {}  # type: ignore[call-overload]
    *dtypes, result = map(checked_dtype, ufunc.resolve_dtypes((*given, None), **wanted))
    if any(own.kind == "c" for own in dtypes):
        if name not in COMPLEX:
            refuse(f"np.{name} takes no complex numbers here. Apply it to .real and .imag.")
        # A real operand stays real, which halves the arithmetic.
        dtypes = [t if x.is_complex else part_dtype(t) for x, t in zip(arrays, dtypes, strict=True)]
        rule = COMPLEX[name]
    else:
        rule = BY_KIND.get((name, dtypes[0].kind)) or REAL.get(name)
    arrays = [*map(converted, arrays, dtypes)]
    found: Traced = rule(*arrays) if rule else primitive(name, *arrays)
    return found.astype(result)


def _power(x: Traced, y: Traced) -> Traced:
    exponent = constant_of(y) if y.ndim == 0 else None
    if x.dtype.kind == "i" and (exponent is None or exponent < 0):
        fail_if(y < 0, "raises an integer to a negative power")
    elif exponent == 0.5:
        return np.sqrt(x)  # type: ignore[no-any-return]
    elif exponent == -1:
        return 1 / x
    elif exponent in range(MOST_MULTIPLIED + 1):
        return _whole_power(x, int(exponent))
    return primitive("power", x, y)


def _whole_power(x: Traced, exponent: int) -> Traced:
    if exponent < 2:
        return x if exponent else np.ones_like(x)  # type: ignore[return-value]
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _log_of_sum(a: Traced, b: Traced) -> Any:
    # Equal infinities have no difference. Choosing by `where` keeps the derivative right at a tie.
    larger, smaller = np.where(a > b, a, b), np.where(a > b, b, a)
    return larger + np.log1p(np.exp(np.where(np.isinf(a) & (a == b), 0, smaller - larger)))


def _same(x: Traced) -> Traced:
    return x


REAL: dict[str, Rule] = {
    "positive": _same,
    "conjugate": _same,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "power": _power,
    "float_power": _power,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "sign": lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, (np.sign(x) + 1) / 2),
    "fmin": lambda a, b: np.where((a <= b) | (b != b), a, b),
    "fmax": lambda a, b: np.where((a >= b) | (b != b), a, b),
    "logaddexp": _log_of_sum,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
BY_KIND: dict[tuple[str, str], Rule] = {
    ("add", "b"): operator.or_,
    ("multiply", "b"): operator.and_,
    **{("absolute", kind): _same for kind in "bu"},
    **{(name, kind): _same for name in ("floor", "ceil", "trunc") for kind in "biu"},
}


def _complex_product(a: Traced, b: Traced) -> Traced:
    if not (a.is_complex and b.is_complex):
        a, b = (a, b) if a.is_complex else (b, a)
        return joined(a.real * b, a.imag * b)
    return joined(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _complex_quotient(a: Traced, b: Traced) -> Traced:
    """Divide by Smith's method, which squares nothing."""
    if not b.is_complex:
        return joined(a.real / b, a.imag / b)
    is_wide = abs(b.real) >= abs(b.imag)
    # Otherwise both numbers are first turned by a right angle.
    x, y = np.where(is_wide, a.real, a.imag), np.where(is_wide, a.imag, -a.real)
    large, small = np.where(is_wide, b.real, b.imag), np.where(is_wide, b.imag, -b.real)
    ratio = small / np.where(large == 0, 1, large)
    size = large + small * ratio
    return joined((x + y * ratio) / size, (y - x * ratio) / size)


def _complex_root(z: Traced) -> Traced:
    x, y, is_right = z.real, z.imag, z.real >= 0
    larger = np.sqrt(np.where(is_right, x, -x) / 2 + abs(z) / 2)
    smaller = y / np.where(larger == 0, 1, 2 * larger)
    return joined(
        np.where(is_right, larger, abs(smaller)),
        np.where(is_right, smaller, np.copysign(larger, y)),
    )


def _complex_power(z: Traced, w: Traced) -> Any:
    exponent = constant_of(w) if w.ndim == 0 else None
    if exponent == 0.5:
        return np.sqrt(z)
    if exponent in range(-100, 101):  # as far as NumPy multiplies
        return _whole_power(z, int(exponent)) if exponent >= 0 else 1 / z ** -int(exponent)
    z = z.astype(complex_dtype(part_dtype(z.dtype)))
    is_zero = (z == 0) & (w.real >= 0)
    return np.where(is_zero, w == 0, np.exp(w * np.log(np.where(is_zero, 1, z))))


def _complex_tanh(z: Traced) -> Traced:
    """Kahan's formula. Far from the imaginary axis, the real part is 1 to the last digit."""
    sinh, tan = np.sinh(np.clip(z.real, -20, 20)), np.tan(z.imag)
    secant_squared = 1 + tan * tan
    size = 1 + secant_squared * sinh * sinh
    return joined(secant_squared * sinh * np.sqrt(1 + sinh * sinh) / size, tan / size)


def _by_parts(function: Rule) -> Rule:
    return lambda *arrays: joined(
        function(*(x.real for x in arrays)), function(*(x.imag for x in arrays))
    )


def _turned(z: Traced) -> Traced:
    return joined(-z.imag, z.real)


COMPLEX: dict[str, Rule] = {
    **{name: _by_parts(getattr(np, name)) for name in ("add", "subtract", "negative", "rint")},
    **{name: REAL[name] for name in ("positive", "square", "reciprocal")},
    "multiply": _complex_product,
    "divide": _complex_quotient,
    "conjugate": lambda z: joined(z.real, -z.imag),
    "absolute": lambda z: np.hypot(z.real, z.imag),
    "sign": lambda z: z / np.where(z == 0, 1, abs(z)),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: ~(a == b),
    "isnan": lambda z: z != z,
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
    "sqrt": _complex_root,
    "power": _complex_power,
    "exp": lambda z: np.exp(z.real) * joined(np.cos(z.imag), np.sin(z.imag)),
    "log": lambda z: joined(np.log(abs(z)), np.arctan2(z.imag, z.real)),
    "log2": lambda z: np.log(z) / math.log(2),
    "log10": lambda z: np.log(z) / math.log(10),
    "sinh": lambda z: joined(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag)),
    "cosh": lambda z: joined(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag)),
    "tanh": _complex_tanh,
    "sin": lambda z: -_turned(np.sinh(_turned(z))),
    "cos": lambda z: np.cosh(_turned(z)),
    "tan": lambda z: -_turned(np.tanh(_turned(z))),
}


def _outer(ufunc: np.ufunc, a: object, b: object) -> Any:
    return ufunc(as_traced(a)[(..., *[None] * as_traced(b).ndim)], b)


for _ufunc in (getattr(np, name) for name in (*PRIMITIVES.split(), *REAL)):
    FUNCTIONS[_ufunc] = functools.partial(_apply, _ufunc)
    FUNCTIONS[_ufunc, "outer"] = functools.partial(_outer, _ufunc)


@implements(np.where)
def where(condition: object, *choices: object) -> Traced:
    if not choices:
        refuse(
            "np.where with one argument gives each item another shape. Use np.where(mask, a, b)."
        )
    mask, dtype = as_traced(condition).astype(bool, copy=False), result_type(*choices)
    a, b = (converted(as_traced(choice), dtype) for choice in choices)
    if dtype.kind == "c":
        return joined(where(mask, a.real, b.real), where(mask, a.imag, b.imag))
    return primitive("where", mask, a, b)


@implements(np.select)
def select(condlist: list[object], choicelist: list[object], default: object = 0) -> object:
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = where(condition, choice, default)
    return default


@implements(np.clip)
def clip(
    a: Any, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Any:
    for limit, function in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        a = a if limit is None else FUNCTIONS[function](a, limit)
    return as_traced(a).copy()


@implements(np.round, np.around)
def rounded(a: Traced, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu":
        return a.copy() if decimals >= 0 else rounded(a / 1, decimals).astype(a.dtype)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@implements(np.angle)
def angle(z: Traced, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return np.rad2deg(radians) if deg else radians


@implements(np.sinc)
def sinc(x: Traced) -> Any:
    """Near 0 it is its series, so that its derivatives are right there too."""
    y = math.pi * x
    is_small = abs(y) < np.finfo(y.dtype).eps ** (1 / 6)
    safe = np.where(is_small, 1, y)
    return np.where(is_small, 1 - y * y / 6 * (1 - y * y / 20), np.sin(safe) / safe)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@implements(np.nan_to_num)
def nan_to_num(
    x: Traced, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    if x.dtype.kind != "f":
        each = functools.partial(nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return _by_parts(each)(x) if x.is_complex else x.copy()
    largest = float(np.finfo(x.dtype).max)
    ends = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select([x != x, x == math.inf, x == -math.inf], [nan, *ends], x)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    return functools.reduce(lambda total, term: total * x + term, as_traced(p), np.zeros_like(x))
