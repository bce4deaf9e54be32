"""NumPy's functions of single elements, on traced arrays.

Each is one of the graph's own functions, or is written here in terms of those. `complexes.py` has
the rules for complex numbers.
"""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from dynops.compiler.items import graph
from dynops.compiler.items.promotion import aligned, result_type
from dynops.compiler.items.recording import checked_dtype, refuse, running_trace
from dynops.compiler.items.stand_ins import STAND_INS, Rule, implements, xp
from dynops.compiler.items.traced import WEAK_TYPES, Traced, as_traced
from dynops.core.dtypes import DType, complex_dtype, part_dtype
from dynops.core.errors import InvalidValueError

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
    """Make an item fail, as NumPy would raise, if any element of a mask is set."""
    running_trace().fail_if(mask, InvalidValueError, words)


def constant_of(x: Traced) -> float | None:
    """A real scalar's number, if it is a constant."""
    value = None if x.is_complex or x.ndim else graph.value_of(x.node())
    return None if value is None else value.item()


def converted(x: Traced, dtype: DType) -> Traced:
    """Convert an operand. As in NumPy, a Python integer must fit."""
    if x.is_weak and dtype.kind in "iu" and x.dtype.kind in "iu" and dtype != x.dtype:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        if (value := constant_of(x)) is None:
            fail_if((x < least) | (x > most), f"has a Python integer that does not fit in {dtype}")
        elif not least <= value <= most:
            raise OverflowError(f"the Python integer {value} does not fit in {dtype}.")
    return x.astype(dtype, copy=False)


def inexact(a: object) -> Traced:
    """An array of floats or complex numbers. Integers become float64, and nothing stays weak."""
    array = as_traced(a)
    return array.astype(array.dtype if array.dtype.kind in "fc" else float, copy=False)


def _apply(ufunc: np.ufunc, *operands: object, dtype: DTypeLike | None = None) -> Traced:
    """Call a ufunc: find its dtypes by NumPy's rules, and then its rule."""
    name, arrays = ufunc.__name__, [*map(as_traced, operands)]
    if name.startswith("logical_"):
        arrays = [x.astype(bool, copy=False) for x in arrays]
    if name in COMPARISONS and all(x.dtype.kind in "iu" for x in arrays):
        return _compare_integers(name, *arrays)
    has_strong = not all(x.is_weak for x in arrays)
    given = [
        WEAK_TYPES[x.dtype.kind] if x.is_weak and has_strong and x.dtype != bool else x.dtype
        for x in arrays
    ]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),)
    *dtypes, result = map(checked_dtype, ufunc.resolve_dtypes((*given, None), signature=signature))
    if any(own.kind == "c" for own in dtypes):
        rule = COMPLEX.get(name) or refuse(
            f"np.{name} takes no complex numbers here. Write it with np.exp, np.log and np.sqrt, "
            "or use their abs() or .real."
        )
        if any(x.is_complex for x in arrays):  # a real one stays real, which halves the arithmetic
            dtypes = [
                t if x.is_complex else part_dtype(t) for x, t in zip(arrays, dtypes, strict=True)
            ]
    else:
        rule = BY_KIND.get((name, dtypes[0].kind)) or _real_rule(name)
    found = rule(*map(converted, arrays, dtypes)).astype(result, copy=False)
    return found.with_ids(found.ids.copy()[()])  # a rule may give its own operand


def _real_rule(name: str) -> Rule:
    """A ufunc's rule for real operands: the one written here, or else the graph's function."""
    return REAL.get(name) or functools.partial(primitive, name)


def _compare_integers(name: str, a: Traced, b: Traced) -> Traced:
    """Compare exactly, whatever the integers' dtypes, and even if a Python integer does not fit."""

    def compare(dtype: DTypeLike, name: str = name) -> Traced:
        return _real_rule(name)(a.astype(dtype), b.astype(dtype))

    own, value = result_type(a, b), constant_of(a if a.is_weak else b)
    if own.kind != "f" and value is not None and np.iinfo(own).min <= value <= np.iinfo(own).max:
        return compare(own)
    if (wide := np.result_type(a.dtype, b.dtype)).kind != "f":
        return compare(wide)
    # Only floats hold both uint64 and int64. Numbers that are equal as floats are not negative.
    return where(compare(wide, "equal"), compare(np.uint64), compare(wide))


def _power(x: Traced, y: Traced) -> Traced:
    """A real power. A small constant exponent takes a root, a quotient or products."""
    exponent = constant_of(y)
    if x.dtype.kind == "i" and (exponent is None or exponent < 0):
        fail_if(y < 0, "raises an integer to a negative power")
    elif exponent == 0.5:
        return xp.sqrt(x)
    elif exponent == -1:
        return 1 / x
    elif exponent is not None and exponent in range(MOST_MULTIPLIED + 1):
        return whole_power(x, int(exponent))
    return primitive("power", x, y)


def whole_power(x: Traced, exponent: int) -> Traced:
    """A power by repeated squaring."""
    if exponent < 2:
        return x if exponent else xp.ones_like(x)
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _log_of_sum(a: Traced, b: Traced) -> Traced:
    # Equal infinities have no difference. Choosing by `where` keeps the derivative right at a tie.
    larger, smaller = where(a > b, a, b), where(a > b, b, a)
    return larger + xp.log1p(xp.exp(where(xp.isinf(a) & (a == b), 0, smaller - larger)))


def _same(x: Traced) -> Traced:
    return x


# A rule gets its operands in the dtypes of NumPy's loop. These are by the ufuncs' names.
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
    "sign": lambda x: where(x != x, x, (x > 0).astype(x.dtype) - (x < 0)),
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, (xp.sign(x) + 1) / 2),
    "fmin": lambda a, b: where((a <= b) | (b != b), a, b),
    "fmax": lambda a, b: where((a >= b) | (b != b), a, b),
    "logaddexp": _log_of_sum,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
# The exceptions for booleans and integers, by the dtype's kind.
BY_KIND: dict[tuple[str, str], Rule] = {
    ("add", "b"): operator.or_,
    ("multiply", "b"): operator.and_,
    **{("absolute", kind): _same for kind in "bu"},
    **{(name, kind): _same for name in ("floor", "ceil", "trunc") for kind in "biu"},
}
COMPLEX: dict[str, Rule] = {}  # `complexes.py` fills this in


# Whether a Python number stays weak in a ufunc's `outer`, as it does in NumPy 2.6 and not in 2.4.
OUTER_KEEPS_WEAK = np.multiply.outer(np.float32(1), 1.0).dtype == np.float32


def _outer(ufunc: np.ufunc, a: object, b: object) -> Traced:
    """A ufunc's `outer` method."""
    left, right = as_traced(a), as_traced(b)
    if OUTER_KEEPS_WEAK and (left.is_weak or right.is_weak):
        return _apply(ufunc, left, right)
    left, right = left.astype(left.dtype), right.astype(right.dtype)  # which are never weak
    return _apply(ufunc, left[(..., *[None] * right.ndim)], right)


for _ufunc in (getattr(np, name) for name in (*PRIMITIVES.split(), *REAL)):
    STAND_INS[_ufunc] = functools.partial(_apply, _ufunc)
    STAND_INS[_ufunc, "outer"] = functools.partial(_outer, _ufunc)


def where(condition: object, x: object, y: object) -> Traced:
    """Choose between elements. Unlike `np.where`, it gives a scalar for scalars."""
    mask, choices = as_traced(condition).astype(bool, copy=False), (as_traced(x), as_traced(y))
    dtype = result_type(*choices)
    a, b = (converted(choice, dtype) for choice in choices)
    if dtype.kind == "c":
        return joined(where(mask, a.real, b.real), where(mask, a.imag, b.imag))
    return primitive("where", mask, a, b)


@implements(np.where)
def _where(condition: object, *choices: object) -> Traced:
    if not choices:
        refuse("np.where(mask) gives each item another shape. Use np.where(mask, a, b).")
    found = where(condition, *choices)
    return found.with_ids(np.asarray(found.ids))


@implements(np.select)
def select(condlist: Sequence[object], choicelist: Sequence[object], default: object = 0) -> Traced:
    found = converted(as_traced(default), result_type(*map(as_traced, (*choicelist, default))))
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        found = where(condition, choice, found)
    return found


@implements(np.clip)
def clip(
    a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Traced:
    least, most = min if a_min is None else a_min, max if a_max is None else a_max
    found = as_traced(a).copy()
    found = found if least is None else xp.maximum(found, least)
    return found if most is None else xp.minimum(found, most)


@implements(np.round, np.around)
def rounded(a: Traced, decimals: int = 0) -> Traced:
    if a.dtype.kind in "iu":
        return a.copy() if decimals >= 0 else rounded(a / 1, decimals).astype(a.dtype)
    if decimals == 0:
        return xp.rint(a)
    scale = 10.0 ** abs(decimals)
    return xp.rint(a * scale) / scale if decimals > 0 else xp.rint(a / scale) * scale


@implements(np.angle)
def angle(z: Traced, deg: bool = False) -> Traced:
    radians = xp.arctan2(z.imag, z.real)
    return xp.rad2deg(radians) if deg else radians


@implements(np.sinc)
def sinc(x: Traced) -> Traced:
    """sin(pi x) / (pi x). Near 0 it is its series, so that its derivatives are right there too."""
    y = math.pi * x
    is_small = abs(y) < float(np.finfo(y.dtype).eps) ** (1 / 6)
    near, far = where(is_small, y, 0), where(is_small, 1, y)
    return where(is_small, 1 - near * near / 6 * (1 - near * near / 20), xp.sin(far) / far)


@implements(np.isclose)
def isclose(a: object, b: object, rtol: float = 1e-5, atol: float = 1e-8) -> Traced:
    x, y = as_traced(a), as_traced(b)
    y = y if y.is_weak else inexact(y)
    return (abs(x - y * 1.0) <= atol + rtol * abs(y)) & xp.isfinite(y) | (x == y)


@implements(np.nan_to_num)
def nan_to_num(
    x: Traced, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Traced:
    if x.is_complex:
        each = functools.partial(nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return joined(each(x.real), each(x.imag))
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    ends = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select([x != x, x == math.inf, x == -math.inf], [nan, *ends], x).astype(x.dtype)


@implements(np.polyval)
def polyval(p: object, x: object) -> Traced:
    points = as_traced(x)
    return functools.reduce(lambda y, term: y * points + term, as_traced(p), xp.zeros_like(points))
