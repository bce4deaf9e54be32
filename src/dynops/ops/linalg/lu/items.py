"""The LU inside a vectorized function, for solutions and determinants.

It is the elimination of the lanes strategy, with the same weights (see `cpu/weights.py`). An item
whose pivots leave the safe range, or grow, needs the fallback: scaled, in float64, and with
complete pivoting. No factors are kept, since the right-hand sides are eliminated with the matrix.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler import Value, maths, simd
from dynops.compiler.arithmetic import invert
from dynops.compiler.flow import Index, Variable, any_lane, only_if
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, binade, shifted, where
from dynops.compiler.values import INT64, select
from dynops.core.dtypes import DType, part_dtype
from dynops.ops.linalg.lu import thresholds

NO_ENTRY = -(1 << 20)  # the exponent of a zero
LIFT_BINADES = 200  # a subnormal float64 is lifted by so many to find its exponent


def cost(a: Sequence[int], b: Sequence[int] = (0, 0)) -> int:
    """The instructions of an unrolled elimination, given its operands' shapes."""
    return a[0] ** 2 * (a[0] + 2 * b[1] + 10)


def _row_weights(code: Code, a: Matrix) -> tuple[Matrix, Value]:
    """The weight of each row as a pivot, and the matrix's largest magnitude."""
    n, real = a.shape[0], part_dtype(a.dtype)
    integer, fraction_bits, bias = maths.layout_of(real)
    sizes = code.filled((n,), real, lambda i: code.largest(real, 0, n, lambda j: a[i, j].size()))
    largest = code.largest(real, 0, n, lambda i: sizes[i].real)
    least = code.fold(largest, 0, n, lambda low, i: simd.minimum(sizes[i].real, low))
    weights = code.filled((n,), real, lambda _: code.number(1, real))

    def loosening(j: Index) -> Value:
        """The logarithm of the factor by which the weights raise a column's largest entry."""
        plain = code.largest(real, 0, n, lambda i: a[i, j].size())
        heavy = code.largest(real, 0, n, lambda i: a[i, j].size() * weights[i].real)
        return (heavy.view(integer) - plain.view(integer)) >> (fraction_bits - thresholds.LOG_BITS)

    with only_if(any_lane(is_uneven := least * thresholds.EVEN_RATIO < largest)):
        gain = Variable(code.number(0, integer))
        for i in code.range(n):
            binades = (largest.view(integer) - sizes[i].real.view(integer)) >> fraction_bits
            lift = select(is_uneven, binades - thresholds.SLACK_BINADES, 0)
            lift = simd.clip(lift, 0, bias - thresholds.HEADROOM_BINADES)
            weights[i] = maths.power_of_two(lift)
            gain.value += lift << thresholds.LOG_BITS
        does_harm = code.fold(gain.value, 0, n, lambda rest, j: rest - loosening(j)) < 0
        for i in code.range(n):
            weights[i] = where(does_harm, 1, weights[i])
    return weights, largest


def _exchange_rows(code: Code, w: Matrix, k: Index, chosen: Value) -> None:
    """Exchange row k with the one that each lane chose, from column k on."""
    for j in code.range(k, w.shape[1]):
        code.exchange(w.column(j), k, chosen)


def _eliminate_below(code: Code, w: Matrix, k: Index) -> None:
    """Subtract multiples of row k from the rows below it."""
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


def _side_by_side(code: Code, matrices: Sequence[Matrix], dtype: DType) -> Matrix:
    """Copy a square matrix, and its right-hand sides if it has any, into one matrix."""
    n = matrices[0].shape[0]
    w = code.matrix((n, sum(x.shape[1] for x in matrices)), dtype)
    for offset, source in zip((0, n), matrices, strict=False):
        for i, j in code.each(source.shape):
            w[i, j + offset] = source[i, j].astype(dtype)
    return w


class Eliminated(NamedTuple):
    """A matrix and its right-hand sides after the elimination."""

    w: Matrix  # with U in its upper triangle
    is_odd: Value  # whether there was an odd number of exchanges


def eliminate(code: Code, a: Matrix, *sides: Matrix) -> tuple[Eliminated, Value]:
    """Eliminate with scaled partial pivoting. Also returns the lanes that need the fallback."""
    n, real = a.shape[0], part_dtype(a.dtype)
    integer, _, bias = maths.layout_of(real)
    w, (weights, largest) = _side_by_side(code, (a, *sides), a.dtype), _row_weights(code, a)
    above = Variable(code.number(0, real))
    for i in code.range(n):
        for j in code.range(i + 1, n):
            above.value += a[i, j].size()
    is_lower = above.value == 0  # pivoting would only harm such a matrix
    is_odd, is_safe = Variable(code.mask(False)), Variable(code.mask(True))
    edge = 2.0 ** (2 * (bias // 2 - thresholds.RANGE_MARGIN))  # of the safe squares
    for k in code.range(n):
        best = Variable(select(is_lower, math.inf, w[k, k].size() * weights[k].real))
        chosen = Variable(code.number(k, integer))
        for i in code.range(k + 1, n):
            size = w[i, k].size() * weights[i].real
            chosen.value = select(size > best.value, code.number(i, integer), chosen.value)
            best.value = simd.maximum(size, best.value)
        code.exchange(weights, k, chosen.value)
        _exchange_rows(code, w, k, chosen.value)
        is_odd.value ^= chosen.value != code.number(k, integer)
        has_not_grown = is_lower | (best.value <= largest * (n * thresholds.GROWTH_PER_ROW))
        square = w[k, k].squared()
        is_safe.value &= (square >= 1 / edge) & (square <= edge) & has_not_grown
        _eliminate_below(code, w, k)
    return Eliminated(w, is_odd.value), invert(is_safe.value)


def _exponent(x: Scalar) -> Value:
    """The exponent of a float64, even a subnormal one."""
    size = x.size()
    lift = (size < 1).astype(INT64) * LIFT_BINADES
    return select(size == 0, NO_ENTRY, binade(size * maths.power_of_two(lift)) - lift)


def special(pivot: Scalar) -> Value:
    """A pivot's magnitude if that is 0, infinite or NaN, and else 1."""
    size = sum(map(abs, pivot.parts[1:]), abs(pivot.real))
    return select((size > 0) & (size < math.inf), 1, size)


def _scale(code: Code, w: Matrix) -> tuple[Matrix, Matrix]:
    """Divide the rows and then the columns by powers of two, and return their exponents."""
    n, bias = w.shape[0], maths.layout_of(part_dtype(w.dtype)).bias

    def greatest(exponent: Callable[[Index], Value]) -> Value:
        lowest = code.number(NO_ENTRY, INT64)
        found = code.fold(lowest, 0, n, lambda top, i: simd.maximum(exponent(i), top))
        return select(found < NO_ENTRY // 2, 0, found)

    def of_column(j: Index) -> Value:
        def exponent(i: Index) -> Value:
            return _exponent(w[i, j]) - rows[i].real

        def lower(least: Value, i: Index) -> Value:
            return select(w[i, j].is_zero(), least, simd.minimum(exponent(i), least))

        top = greatest(exponent)
        kept = code.fold(top, 0, n, lower) + (bias - thresholds.ROOM_BELOW)
        of_sides = simd.clip(kept, top - (bias - thresholds.ROOM_ABOVE), top)
        return select(code.number(j, INT64) < n, top, of_sides)

    rows = code.filled((n,), INT64, lambda i: greatest(lambda j: _exponent(w[i, j])))
    columns = code.filled((w.shape[1],), INT64, of_column)
    for i, j in code.each(w.shape):
        w[i, j] = shifted(w[i, j], -rows[i].real - columns[j].real)
    return rows, columns


class Careful(NamedTuple):
    """The fallback's elimination, of a matrix whose lines were divided by powers of two."""

    eliminated: Eliminated
    rows: Matrix  # those powers' exponents
    columns: Matrix
    exchanges: Matrix  # the column that each step chose


def eliminate_carefully(code: Code, a: Matrix, *sides: Matrix) -> Careful:
    """Eliminate in float64, with complete pivoting."""
    n, w = a.shape[0], _side_by_side(code, (a, *sides), np.result_type(a.dtype, np.float64))
    rows, columns = _scale(code, w)
    is_odd, exchanges = Variable(code.mask(False)), code.matrix((n,), INT64)
    for k in code.range(n):
        best, row, column = (Variable(code.number(x, INT64)) for x in (-1, k, k))
        for i in code.range(k, n):
            for j in code.range(k, n):
                # As integers, magnitudes have their usual order, with NaN above them all.
                size = functools.reduce(simd.maximum, (abs(x).view(INT64) for x in w[i, j].parts))
                is_better = size > best.value
                for variable, value in (row, i), (column, j), (best, size):
                    variable.value = select(is_better, value, variable.value)
        exchanges[k] = column.value
        _exchange_rows(code, w, k, row.value)
        for i in code.range(n):
            code.exchange(w.row(i), k, column.value, n)
        is_odd.value ^= (row.value != k) ^ (column.value != k)
        pivot = w[k, k]
        w[k, k] = where(best.value == 0, 1, pivot)  # all that is left is zero, and stays so
        _eliminate_below(code, w, k)
        w[k, k] = pivot
    return Careful(Eliminated(w, is_odd.value), rows, columns, exchanges)


def _solve_carefully(code: Code, a: Matrix, b: Matrix) -> Sequence[Matrix]:
    """The fallback of `solve`. It alone can find that a matrix is singular."""
    n, ((w, _), _, columns, exchanges) = a.shape[0], eliminate_carefully(code, a, b)
    is_singular = special(w[n - 1, n - 1]) == 0
    _substitute_back(code, w)
    for k in code.range(n - 1, -1, -1):
        for j in code.range(n, w.shape[1]):
            code.exchange(w.column(j), k, exchanges[k].real)
    for i, j in code.each(b.shape):
        b[i, j] = shifted(w[i, j + n], columns[j + n].real - columns[i].real).astype(b.dtype)
    code.fill_with_nan(is_singular, b)
    return b, code.cell(is_singular)


def solve(code: Code, a: Matrix, b: Matrix) -> Sequence[Matrix]:
    """The solution of a x = b, and whether a is singular."""
    n, ((w, _), needs_fallback) = a.shape[0], eliminate(code, a, b)
    _substitute_back(code, w)
    results = code.filled(b.shape, a.dtype, lambda i, j: w[i, j + n]), code.cell(code.mask(False))
    code.fall_back(needs_fallback, results, _solve_carefully, a, b)
    return results
