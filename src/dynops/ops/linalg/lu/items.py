"""The LU inside a vectorized function, as routines for solutions and determinants.

It is the elimination of the lanes strategy, with the same weights (see `cpu/weights.py`). An item
whose pivots leave the safe range, or grow, is done again: scaled, in float64, and with complete
pivoting. The factors are not kept, since each routine applies them as it goes.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler import Value, maths, simd
from dynops.compiler.flow import Index, any_lane, only_if
from dynops.compiler.items.scalars import (
    Code,
    Emit,
    Matrix,
    Scalar,
    binade,
    reciprocal_binade,
    where,
)
from dynops.compiler.values import select
from dynops.core.dtypes import DType, part_dtype

SLACK_BINADES, EVEN_RATIO, HEADROOM_BINADES, LOG_BITS = 2, 32, 16, 4
GROWTH_PER_ROW, RANGE_MARGIN = 16, 3
NO_ENTRY = -(1 << 20)  # the exponent of a line of zeros


def cost(a: Sequence[int], b: Sequence[int] = (0, 0)) -> int:
    """The instructions of an unrolled elimination, given its operands' shapes."""
    return a[0] ** 2 * (a[0] + 2 * b[1] + 10)


def _largest(code: Code, dtype: DType, count: int, size: Callable[[Index], Value]) -> Value:
    zero = Scalar(code.number(0, part_dtype(dtype)))
    return code.fold(zero, 0, count, lambda top, n: Scalar(simd.maximum(size(n), top.real))).real


def _row_weights(code: Code, a: Matrix) -> tuple[Matrix, Value]:
    """The weight of each row as a pivot, and the matrix's largest magnitude."""
    n, real = a.shape[0], part_dtype(a.dtype)
    integer, fraction_bits, bias = maths.layout_of(real)
    sizes = code.filled((n,), real, lambda i: _largest(code, real, n, lambda j: a[i, j].size()))
    largest = _largest(code, real, n, lambda i: sizes[i].real)
    least = code.fold(
        Scalar(largest), 0, n, lambda low, i: Scalar(simd.minimum(sizes[i].real, low.real))
    )
    weights, is_uneven = (
        code.filled((n,), real, lambda _: code.number(1, real)),
        least.real * EVEN_RATIO < largest,
    )
    with only_if(any_lane(is_uneven)):
        gain = code.variable(code.number(0, integer))
        for i in code.range(n):
            binades = (largest.view(integer) - sizes[i].real.view(integer)) >> fraction_bits
            lift = select(
                is_uneven, simd.clip(binades - SLACK_BINADES, 0, bias - HEADROOM_BINADES), 0
            )
            weights[i], gain[()] = maths.power_of_two(lift), gain[()].real + (lift << LOG_BITS)
        for j in code.range(n):
            plain = _largest(code, real, n, lambda i: a[i, j].size())  # noqa: B023
            heavy = _largest(code, real, n, lambda i: a[i, j].size() * weights[i].real)  # noqa: B023
            gain[()] = gain[()].real - (
                (heavy.view(integer) - plain.view(integer)) >> (fraction_bits - LOG_BITS)
            )
        for i in code.range(n):
            weights[i] = where(gain[()].real < 0, 1, weights[i])
    return weights, largest


def _exchange(
    code: Code,
    w: Matrix,
    k: Index,
    chosen: Value,
    *,
    row: Index | None = None,
    column: Index | None = None,
) -> None:
    """Exchange entry k of a vector, a row or a column with the later one that each lane chose."""

    def place(index: Index) -> tuple[Index, ...]:
        return tuple(each for each in (row, index, column) if each is not None)

    def step(found: Scalar, i: Index) -> Scalar:
        is_chosen, entry = chosen == code.number(i, chosen.dtype), w[place(i)]
        w[place(i)] = where(is_chosen, top, entry)
        return where(is_chosen, entry, found)

    top = w[place(k)]
    w[place(k)] = code.fold(top, k + 1, w.shape[0], step)


def _exchange_rows(code: Code, w: Matrix, k: Index, chosen: Value) -> None:
    for j in code.range(k, w.shape[1]):
        _exchange(code, w, k, chosen, column=j)


def _eliminate_below(code: Code, w: Matrix, k: Index) -> None:
    for i in code.range(k + 1, w.shape[0]):
        multiplier = w[i, k] / w[k, k]
        for j in code.range(k + 1, w.shape[1]):
            w[i, j] -= multiplier * w[k, j]


def _substitute_back(code: Code, w: Matrix) -> None:
    """Replace the columns after the triangle with the solution."""
    n, columns = w.shape
    for k in code.range(n - 1, -1, -1):
        for j in code.range(n, columns):
            w[k, j] /= w[k, k]
        for i in code.range(k):
            for j in code.range(n, columns):
                w[i, j] -= w[i, k] * w[k, j]


def _side_by_side(code: Code, a: Matrix, b: Matrix | None, dtype: DType) -> Matrix:
    n = a.shape[0]
    w = code.matrix((n, n + (b.shape[1] if b else 0)), dtype)
    for offset, source in [(0, a), (n, b)][: 1 + bool(b)]:
        for i, j in code.each(source.shape):  # type: ignore[union-attr]
            w[i, j + offset] = source[i, j].astype(dtype)  # type: ignore[index]
    return w


class Eliminated(NamedTuple):
    """A matrix and its right-hand sides after the elimination."""

    w: Matrix  # with U in its upper triangle
    is_odd: Value  # whether there was an odd number of exchanges


def eliminate(code: Code, a: Matrix, b: Matrix | None) -> tuple[Eliminated, Value]:
    """Eliminate with scaled partial pivoting. Also returns the lanes that need the fallback."""
    n, real = a.shape[0], part_dtype(a.dtype)
    integer, _, bias = maths.layout_of(real)
    w, (weights, largest) = _side_by_side(code, a, b, a.dtype), _row_weights(code, a)
    above = code.variable(code.number(0, real))
    for i in code.range(n):
        for j in code.range(i + 1, n):
            above[()] += a[i, j].size()
    is_lower = above[()].real == 0  # pivoting would only harm such a matrix
    is_odd, is_safe = (code.variable(code.number(value, np.dtype(bool))) for value in (False, True))
    for k in code.range(n):
        best = code.variable(select(is_lower, math.inf, w[k, k].size() * weights[k].real))
        chosen = code.variable(code.number(k, integer))
        for i in code.range(k + 1, n):
            size = w[i, k].size() * weights[i].real
            chosen[()] = select(size > best[()].real, code.number(i, integer), chosen[()].real)
            best[()] = simd.maximum(size, best[()].real)
        _exchange(code, weights, k, chosen[()].real)
        _exchange_rows(code, w, k, chosen[()].real)
        is_odd[()] = is_odd[()].real ^ (chosen[()].real != code.number(k, integer))
        square, edge = w[k, k].squared(), 2.0 ** (2 * (bias // 2 - RANGE_MARGIN))
        has_not_grown = is_lower | (best[()].real <= largest * (n * GROWTH_PER_ROW))
        is_safe[()] = is_safe[()].real & (square >= 1 / edge) & (square <= edge) & has_not_grown
        _eliminate_below(code, w, k)
    return Eliminated(w, is_odd[()].real), is_safe[()].real == False  # noqa: E712


def shifted(x: Scalar, exponent: Value) -> Scalar:
    """Multiply by 2^exponent, in steps, because that power may be out of range."""
    bias, rest = maths.layout_of(x.real.dtype).bias, exponent
    for _ in range(3):
        step = simd.clip(rest, 1 - bias, bias)
        x, rest = Scalar(*(x * maths.power_of_two(step)).parts), rest - step
    return x


def _exponent(x: Scalar) -> Value:
    """The exponent of a float64, even a subnormal one."""
    size, is_tiny = x.size(), x.size() < 2.0**-900
    found = binade(select(is_tiny, size * 2.0**200, size)) - is_tiny.astype(np.int64) * 200
    return select(size == 0, NO_ENTRY, found)


class Careful(NamedTuple):
    """The fallback's elimination, of a matrix whose rows and columns were divided by powers of two."""

    eliminated: Eliminated
    rows: Matrix  # those powers' exponents
    columns: Matrix
    exchanges: Matrix  # the column that each step chose


def eliminate_carefully(code: Code, a: Matrix, b: Matrix | None) -> Careful:
    """Eliminate in float64, with complete pivoting."""
    n, integer = a.shape[0], np.dtype(np.int64)
    w = _side_by_side(code, a, b, np.result_type(a.dtype, np.float64))

    def greatest(exponent: Callable[[Index], Value]) -> Value:
        lowest = Scalar(code.number(NO_ENTRY, integer))
        found = code.fold(
            lowest, 0, n, lambda top, i: Scalar(simd.maximum(exponent(i), top.real))
        ).real
        return select(found < NO_ENTRY // 2, 0, found)

    rows = code.filled((n,), integer, lambda i: greatest(lambda j: _exponent(w[i, j])))
    columns = code.filled(
        (w.shape[1],), integer, lambda j: greatest(lambda i: _exponent(w[i, j]) - rows[i].real)
    )
    for i, j in code.each(w.shape):
        w[i, j] = shifted(w[i, j], -rows[i].real - columns[j].real)
    is_odd, exchanges = (
        code.variable(code.number(False, np.dtype(bool))),
        code.matrix((n,), integer),
    )
    for k in code.range(n):
        best, row, column = (code.variable(code.number(x, integer)) for x in (-1, k, k))
        for i in code.range(k, n):
            for j in code.range(k, n):
                size = simd.maximum(
                    *(abs(part).view(integer) for part in (w[i, j].parts * 2)[:2])
                )  # NaN on top
                is_better = size > best[()].real
                for variable, value in (
                    (row, code.number(i, integer)),
                    (column, code.number(j, integer)),
                    (best, size),
                ):
                    variable[()] = select(is_better, value, variable[()].real)
        exchanges[k] = column[()]
        _exchange_rows(code, w, k, row[()].real)
        for i in code.range(n):
            _exchange(code, w, k, exchanges[k].real, row=i)
        is_odd[()] = is_odd[()].real ^ (row[()].real != k) ^ (exchanges[k].real != k)
        pivot = Scalar(*w[k, k].parts)
        w[k, k] = where(best[()].real == 0, 1, pivot)  # all that is left is zero, and stays so
        _eliminate_below(code, w, k)
        w[k, k] = pivot
    return Careful(Eliminated(w, is_odd[()].real), rows, columns, exchanges)


def _solve_carefully(code: Code, a: Matrix, b: Matrix) -> Sequence[Matrix]:
    n, ((w, _), _, columns, exchanges) = a.shape[0], eliminate_carefully(code, a, b)
    is_singular = _special(w[n - 1, n - 1]) == 0
    _substitute_back(code, w)
    for k in code.range(n - 1, -1, -1):
        for j in code.range(n, w.shape[1]):
            _exchange(code, w, k, exchanges[k].real, column=j)
    for i, j in code.each(b.shape):
        b[i, j] = shifted(w[i, j + n], columns[j + n].real - columns[i].real).astype(b.dtype)
    code.spoil(is_singular, b)
    return b, code.variable(is_singular)


def solve(code: Code, a: Matrix, b: Matrix) -> Sequence[Matrix]:
    """The solution of a x = b, and whether a is singular."""
    n, ((w, _), needs_fallback) = a.shape[0], eliminate(code, a, b)
    _substitute_back(code, w)
    x = code.filled(b.shape, a.dtype, lambda i, j: w[i, j + n])
    results = x, code.variable(code.number(False, np.dtype(bool)))
    _fall_back(code, needs_fallback, results, _solve_carefully, a, b)
    return results


def _fall_back(
    code: Code, mask: Value, results: Sequence[Matrix], careful: Emit, *operands: Matrix
) -> None:
    """Replace the results, in the lanes of a mask, with those of the careful code."""
    with only_if(any_lane(mask), is_rare=True):
        for result, found in zip(results, code.rolled_call(careful, *operands), strict=True):
            for index in code.each(result.shape):
                result[index] = where(mask, found[index], result[index])


def _product_of_pivots(code: Code, eliminated: Eliminated) -> tuple[Scalar, Value, Value, Value]:
    """A determinant as its sign, a mantissa in two parts, and an exponent."""
    w, real = eliminated.w, part_dtype(eliminated.w.dtype)
    one = Scalar(code.number(1, real))
    sign = code.variable(where(eliminated.is_odd, -1, one).astype(w.dtype))
    high, low, exponent = (
        code.variable(code.number(*x))
        for x in ((1, real), (0, real), (0, maths.layout_of(real).integer))
    )
    for k in code.range(w.shape[0]):
        pivot, scale = w[k, k], 0
        if len(pivot.parts) == 2:
            scale = binade(pivot.size())
            pivot = Scalar(*(pivot * reciprocal_binade(pivot.size())).parts)
            size = maths.sqrt(pivot.squared())
            sign[()] = sign[()] * (pivot / size)
        else:
            size, sign[()] = abs(pivot.real), where(pivot.real < 0, -sign[()], sign[()])
        (mantissa, own), before = maths.split(size), high[()].real
        product = before * mantissa
        error = simd.fma(low[()].real, mantissa, simd.fma(before, mantissa, -product))
        half = select(product >= 2, 0.5, one.real)
        high[()], low[()] = product * half, error * half
        exponent[()] = exponent[()].real + own + scale + (product >= 2).astype(own.dtype)
    return sign[()], high[()].real, low[()].real, exponent[()].real


def _outcome(sign: Scalar, high: Value, low: Value, exponent: Value) -> list[Scalar]:
    """A determinant's sign, the logarithm of its modulus, and its value."""
    if len(sign.parts) == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        sign = Scalar(*(part + 0 for part in (sign / maths.sqrt(sign.squared())).parts))
    modulus = shifted(Scalar(high + low), exponent).real
    value = Scalar(*(select(part == 0, 0, part * modulus) for part in sign.parts))
    return [sign, Scalar(maths.scaled_log(high, exponent, low / high)), value]


def _determinant_carefully(code: Code, a: Matrix) -> Sequence[Matrix]:
    n, (eliminated, rows, columns, _) = a.shape[0], eliminate_carefully(code, a, None)
    sign, high, low, exponent = _product_of_pivots(code, eliminated)
    exponent = code.fold(Scalar(exponent), 0, n, lambda total, i: total + rows[i] + columns[i]).real
    sign, log, value = _outcome(sign, high, low, exponent)
    # Zero, infinite and NaN pivots show in a plain product of what stands for each.
    one = Scalar(code.number(1, high.dtype))
    special = code.fold(one, 0, n, lambda total, k: total * _special(eliminated.w[k, k])).real
    sign = where(special == 0, 0, where(special != special, sign * math.nan, sign))
    log = where(special == 1, log, Scalar(select(special == 0, -math.inf, special)))
    found = sign, log, where(special == 1, value, sign * special)
    dtypes = a.dtype, part_dtype(a.dtype), a.dtype
    return [code.variable(x.astype(dtype)) for x, dtype in zip(found, dtypes, strict=True)]


def determinant(code: Code, a: Matrix) -> Sequence[Matrix]:
    """The sign of a determinant, the logarithm of its modulus, and its value."""
    eliminated, needs_fallback = eliminate(code, a, None)
    results = [*map(code.variable, _outcome(*_product_of_pivots(code, eliminated)))]
    _fall_back(code, needs_fallback, results, _determinant_carefully, a)
    return results


def _special(pivot: Scalar) -> Value:
    """A pivot's magnitude if that is 0, infinite or NaN, and else 1."""
    size = sum(map(abs, pivot.parts[1:]), abs(pivot.real))
    return select((size > 0) & (size < math.inf), 1, size)
