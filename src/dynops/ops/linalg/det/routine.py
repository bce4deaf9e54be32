"""The determinant of one item's matrix, from its LU, as a two-part mantissa and an exponent."""

import math
from collections.abc import Sequence

from dynops.compiler import Value, maths, simd
from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, binade, shifted, where
from dynops.compiler.values import select
from dynops.core.dtypes import part_dtype
from dynops.ops.linalg.lu.items import Eliminated, eliminate, eliminate_carefully, special


def _product_of_pivots(code: Code, eliminated: Eliminated) -> tuple[Scalar, Value, Value, Value]:
    """A determinant as its sign, a mantissa in two parts, and an exponent."""
    w, real = eliminated.w, part_dtype(eliminated.w.dtype)
    one, exponent = code.number(1, real), Variable(code.number(0, maths.layout_of(real).integer))
    sign = code.cell(where(eliminated.is_odd, -1, Scalar(one)).astype(w.dtype))
    high, low = Variable(one), Variable(code.number(0, real))
    for k in code.range(w.shape[0]):
        if len((pivot := w[k, k]).parts) == 2:
            exponent.value += (scale := binade(pivot.size()))
            pivot = pivot.scaled(maths.power_of_two(-scale))
            size = maths.sqrt(pivot.squared())
            sign[()] *= pivot / size
        else:
            size, sign[()] = abs(pivot.real), where(pivot.real < 0, -sign[()], sign[()])
        mantissa, own = maths.split(size)
        product = high.value * mantissa
        error = simd.fma(low.value, mantissa, simd.fma(high.value, mantissa, -product))
        half = select(product >= 2, 0.5, one)
        high.value, low.value = product * half, error * half
        exponent.value += own + (product >= 2).astype(own.dtype)
    return sign[()], high.value, low.value, exponent.value


def _outcome(sign: Scalar, high: Value, low: Value, exponent: Value) -> list[Scalar]:
    """A determinant's sign, the logarithm of its modulus, and its value."""
    if len(sign.parts) == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        sign = Scalar(*(part + 0 for part in (sign / maths.sqrt(sign.squared())).parts))
    modulus = shifted(Scalar(high + low), exponent).real
    value = Scalar(*(select(part == 0, 0, part * modulus) for part in sign.parts))
    return [sign, Scalar(maths.scaled_log(high, exponent, low / high)), value]


def _determinant_carefully(code: Code, a: Matrix) -> Sequence[Matrix]:
    """The fallback of `determinant`, for pivots that are out of range, zero or not finite."""
    n, (eliminated, rows, columns, _) = a.shape[0], eliminate_carefully(code, a)
    sign, high, low, exponent = _product_of_pivots(code, eliminated)
    exponent = code.fold(exponent, 0, n, lambda total, i: total + rows[i].real + columns[i].real)
    sign, log, value = _outcome(sign, high, low, exponent)
    # Zero, infinite and NaN pivots show in a plain product of what stands for each.
    one = code.number(1, high.dtype)
    kind = code.fold(one, 0, n, lambda total, k: total * special(eliminated.w[k, k]))
    sign = where(kind == 0, 0, where(kind != kind, sign * math.nan, sign))
    log = where(kind == 1, log, Scalar(select(kind == 0, -math.inf, kind)))
    found = sign, log, where(kind == 1, value, sign * kind)
    dtypes = a.dtype, part_dtype(a.dtype), a.dtype
    return [code.cell(x.astype(dtype)) for x, dtype in zip(found, dtypes, strict=True)]


def determinant(code: Code, a: Matrix) -> Sequence[Matrix]:
    """The sign of a determinant, the logarithm of its modulus, and its value."""
    eliminated, needs_fallback = eliminate(code, a)
    results = [*map(code.cell, _outcome(*_product_of_pivots(code, eliminated)))]
    code.fall_back(needs_fallback, results, _determinant_carefully, a)
    return results
