"""The implicit QR algorithm on a real band of two diagonals, by Givens rotations.

Every lane takes every sweep. One that has converged is rotated by the identity, which changes no
number, so its results do not depend on the others.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynops.compiler import Value, maths, simd
from dynops.compiler.arithmetic import invert
from dynops.compiler.flow import Index, Variable, any_lane, repeating
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, where
from dynops.compiler.values import INT64, lift, select
from dynops.core.dtypes import DType

# The limit for one value is so many sweeps, and more for each row. Two or three in all are usual.
MOST_SWEEPS, MORE_FOR_A_ROW = 40, 4
# For so many sweeps an entry must become negligible beside its neighbours, which keeps the digits
# of small values. After that it is enough to be negligible beside the whole matrix, and by an ever
# wider margin: between equal values, each sweep's own rounding may put back what it has removed.
STRICT_SWEEPS = 12
# A longer band takes so many rotations that errors in their lengths would add up. It mends them.
MOST_PLAIN_ROWS = 24


def roundoff(dtype: DType) -> float:
    """The unit roundoff: the largest relative error of one rounding."""
    return float(np.finfo(dtype).eps) / 2


def negligible(dtype: DType) -> float:
    """A size that counts as 0 in a scaled matrix. Its square is still far from underflow."""
    return roundoff(dtype) ** 2


class Rotation(NamedTuple):
    """A Givens rotation, by its cosine, which is not negative, and its sine."""

    c: Scalar
    s: Scalar

    def apply(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        return self.s * y + self.c * x, self.c * y - self.s * x

    def apply_to_columns(self, code: Code, bases: Sequence[Matrix], j: Index) -> None:
        """Rotate the columns j and j + 1 of some matrices."""
        # Rutishauser's form uses no cosine, whose rounding near 1 would stretch the columns.
        s, tangent = self.s, self.s / (self.c + 1)  # of half the angle
        for basis in bases:
            for i in code.range(basis.shape[0]):
                x, y = basis[i, j], basis[i, j + 1]
                basis[i, j], basis[i, j + 1] = x + s * (y - tangent * x), y - s * (x + tangent * y)


class Band(NamedTuple):
    """A symmetric tridiagonal matrix, or an upper bidiagonal one."""

    d: Matrix  # the diagonal
    e: Matrix  # e[i] joins d[i - 1] to d[i]. The first and the last are outside the matrix

    @classmethod
    def of(cls, code: Code, w: Matrix) -> "Band":
        """Take a matrix's diagonal and the one above it. They must be real."""
        n, zero = w.shape[1], Scalar(w[0, 0].real).like(0)
        e = code.filled((n + 1,), zero.dtype, lambda _: zero)
        for i in code.range(1, n):
            e[i] = w[i - 1, i].real
        return cls(code.filled((n,), zero.dtype, lambda i: w[i, i].real), e)

    def rotation(self, f: Scalar, g: Scalar, is_active: Value) -> tuple[Rotation, Scalar]:
        """The rotation that takes (f, g) to (r, 0), and r. An inactive lane gets the identity."""
        square = (f * f + g * g).real
        length, is_negative = maths.sqrt(square), f.real < 0
        turns = is_active & (square > negligible(square.dtype) ** 2 / 16)
        c, s = Scalar(f.size()) / length, where(is_negative, -g, g) / length
        if self.d.shape[0] > MOST_PLAIN_ROWS:
            shortfall = (f.like(1) - c * c - s * s).real * 0.5
            c, s = c + c * shortfall, s + s * shortfall
        rotation = Rotation(where(turns, c, f.like(1)), where(turns, s, f.like(0)))
        return rotation, where(turns, select(is_negative, -length, length), f)

    def starts_block(self, code: Code, i: Index, bulge: Scalar) -> Value:
        """Whether nothing joins row i to those above, so that a sweep must start again there."""
        if isinstance(i, int) and not i:
            return code.mask(True)
        found: Value = self.e[i].size() + bulge.size() <= negligible(bulge.dtype)
        return found


# Takes one QR step on a band's rows up to an index, in the lanes of a mask, and rotates some bases.
# Its last argument counts the earlier steps on those rows.
Sweep = Callable[[Code, Band, Sequence[Matrix], Index, Value, Value], None]


def diagonalise(code: Code, band: Band, bases: Sequence[Matrix], sweep: Sweep) -> Value:
    """Clear a band's second diagonal from the bottom up. Returns the lanes in which that fails."""
    (d, e), has_failed = band, Variable(code.mask(False))
    n, most = d.shape[0], MOST_SWEEPS + MORE_FOR_A_ROW * d.shape[0]
    # Each sweep adds its own rounding, so a long band gains nothing from a closer tolerance.
    u = roundoff(d.dtype) * max(1, n**0.5 / 2)

    def is_joined(i: Index, tolerance: Value, floor: Value) -> Value:
        found: Value = e[i].size() > (d[i - 1].size() + d[i].size()) * tolerance + floor
        return found

    for last in code.range(n - 1, 0, -1):
        sweeps = Variable(lift(0, INT64))
        with repeating() as go_on_if:
            slack = simd.maximum(sweeps.value - STRICT_SWEEPS, 0).astype(d.dtype) * u
            bounds = [code.number(slack + least, d.dtype) for least in (u, negligible(d.dtype))]
            is_active = is_joined(last, *bounds)
            go_on_if(any_lane(is_active) & (sweeps.value < most))
            for i in code.range(1, last):
                e[i] = where(is_joined(i, *bounds) | invert(is_active), e[i], e[i].like(0))
            sweep(code, band, bases, last, is_active, sweeps.value)
            sweeps.value += 1
        has_failed.value |= is_active
    return has_failed.value


def sort(
    code: Code, values: Matrix, bases: Sequence[Matrix], *, is_descending: bool
) -> list[Matrix]:
    """Sort some real values by selection. Returns some bases with their columns in that order."""
    n, integer = values.shape[0], maths.layout_of(values.dtype).integer
    order = code.filled((n,), integer, lambda i: code.number(i, integer))
    for k in code.range(n - 1):
        best, chosen = Variable(values[k].real), Variable(code.number(k, integer))
        for i in code.range(k + 1, n):
            value = values[i].real
            is_better = value > best.value if is_descending else value < best.value
            best.value = select(is_better, value, best.value)
            chosen.value = select(is_better, code.number(i, integer), chosen.value)
        code.exchange(values, k, chosen.value)
        code.exchange(order, k, chosen.value)
    return [_in_order(code, basis, order) for basis in bases]


def _in_order(code: Code, basis: Matrix, order: Matrix) -> Matrix:
    """A matrix whose column j is, in each lane, the column `order[j]` of a basis."""
    n, made = basis.shape[0], code.by_columns(basis.shape, basis.dtype)
    for j in code.range(n):
        for rows in code.blocks(0, n):
            found = [Variable(basis[i, 0].real) for i in rows]
            for k in code.range(1, n):
                is_chosen = order[j].real == code.number(k, order.dtype)
                for i, entry in zip(rows, found, strict=True):
                    entry.value = select(is_chosen, basis[i, k].real, entry.value)
            for i, entry in zip(rows, found, strict=True):
                # Adding 0 turns -0 into 0, whose sign may depend on the sweeps of other lanes.
                made[i, j] = entry.value + 0
    return made
