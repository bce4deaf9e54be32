"""NumPy's ufuncs on complex traced arrays, in terms of their real and imaginary parts.

Where a rule has two operands, one of them may be real.
"""

import math

from dynops.compiler.items.stand_ins import Rule, xp
from dynops.compiler.items.traced import Traced
from dynops.compiler.items.ufuncs import COMPLEX, REAL, constant_of, joined, where, whole_power
from dynops.core.dtypes import complex_dtype, part_dtype

MOST_MULTIPLIED = 100  # NumPy multiplies out a whole power up to this
FLAT_TANH = 20  # from here on, tanh is 1 to the last digit


def _product(a: Traced, b: Traced) -> Traced:
    if not (a.is_complex and b.is_complex):
        a, b = (a, b) if a.is_complex else (b, a)
        return joined(a.real * b, a.imag * b)
    return joined(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _quotient(a: Traced, b: Traced) -> Traced:
    """Divide by Smith's method, which squares nothing."""
    if not b.is_complex:
        return joined(a.real / b, a.imag / b)
    is_wide = abs(b.real) >= abs(b.imag)
    # Otherwise both numbers are first turned by a right angle.
    x, y = where(is_wide, a.real, a.imag), where(is_wide, a.imag, -a.real)
    large, small = where(is_wide, b.real, b.imag), where(is_wide, b.imag, -b.real)
    ratio = small / where(large == 0, 1, large)
    size = where(large == 0, 0, large + small * ratio)  # NumPy ignores the sign of a zero
    return joined((x + y * ratio) / size, (y - x * ratio) / size)


def _root(z: Traced) -> Traced:
    """The square root. Its larger part is found first, so that nothing cancels."""
    x, y, is_right = z.real, z.imag, z.real >= 0
    larger = xp.sqrt(where(is_right, x, -x) / 2 + abs(z) / 2)
    smaller = y / where((larger == 0) | xp.isinf(y), 1, 2 * larger)
    real = where(is_right, larger, abs(smaller))
    return joined(real, where(is_right | xp.isinf(y), smaller, xp.copysign(larger, y)))


def _power(z: Traced, w: Traced) -> Traced:
    if (exponent := constant_of(w)) == 0.5:
        return xp.sqrt(z)
    if exponent is not None and abs(exponent) <= MOST_MULTIPLIED and exponent % 1 == 0:
        power = whole_power(z, abs(int(exponent)))
        return power if exponent >= 0 else 1 / power
    z = z.astype(complex_dtype(part_dtype(z.dtype)))
    is_zero = (z == 0) & ((w.real > 0) | (w == 0))
    return where(is_zero, w == 0, xp.exp(w * xp.log(where(is_zero, 1, z))))


def _waves(even: Traced, odd: Traced, angle: Traced) -> Traced:
    """even * cos(angle) + 1j * odd * sin(angle), which is real at the angle 0 even on overflow."""
    is_real = (angle == 0) & ~xp.isfinite(odd)
    return joined(even * xp.cos(angle), where(is_real, 1, odd) * xp.sin(angle))


def _tanh(z: Traced) -> Traced:
    """The hyperbolic tangent, by Kahan's formula."""
    sinh, tan = xp.sinh(z.real.clip(-FLAT_TANH, FLAT_TANH)), xp.tan(z.imag)
    secant_squared = 1 + tan * tan
    size = 1 + secant_squared * sinh * sinh
    return joined(secant_squared * sinh * xp.sqrt(1 + sinh * sinh) / size, tan / size)


def _by_parts(name: str) -> Rule:
    """The rule of a ufunc that treats real and imaginary parts apart."""

    def rule(*arrays: Traced) -> Traced:
        function = getattr(xp, name)
        return joined(function(*(x.real for x in arrays)), function(*(x.imag for x in arrays)))

    return rule


def _times_i(z: Traced) -> Traced:
    return joined(-z.imag, z.real)


COMPLEX.update(
    {name: _by_parts(name) for name in ("add", "subtract", "negative", "rint")},
    **{name: REAL[name] for name in ("positive", "square", "reciprocal", "isnan")},
    multiply=_product,
    divide=_quotient,
    conjugate=lambda z: joined(z.real, -z.imag),
    absolute=lambda z: xp.hypot(z.real, z.imag),
    sign=lambda z: z / where(z == 0, 1, abs(z)),
    equal=lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    not_equal=lambda a, b: ~(a == b),
    isinf=lambda z: xp.isinf(z.real) | xp.isinf(z.imag),
    isfinite=lambda z: xp.isfinite(z.real) & xp.isfinite(z.imag),
    sqrt=_root,
    power=_power,
    exp=lambda z: _waves(xp.exp(z.real), xp.exp(z.real), z.imag),
    log=lambda z: joined(xp.log(abs(z)), xp.arctan2(z.imag, z.real)),
    log2=lambda z: xp.log(z) / math.log(2),
    log10=lambda z: xp.log(z) / math.log(10),
    sinh=lambda z: _waves(xp.sinh(z.real), xp.cosh(z.real), z.imag),
    cosh=lambda z: _waves(xp.cosh(z.real), xp.sinh(z.real), z.imag),
    tanh=_tanh,
    sin=lambda z: -_times_i(xp.sinh(_times_i(z))),
    cos=lambda z: xp.cosh(_times_i(z)),
    tan=lambda z: -_times_i(xp.tanh(_times_i(z))),
)
