"""Householder reflections, H = I - tau v v'. As in LAPACK, H' x is real and v[0] is 1."""

from collections.abc import Sequence

from dynops.compiler import maths, simd
from dynops.compiler.flow import Index
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, binade, where
from dynops.compiler.values import select
from dynops.core.dtypes import part_dtype, parts


class Reflections:
    """The reflections that clear a matrix's columns below one of its diagonals.

    Each vector is kept in the place of the entries that it has cleared.
    """

    def __init__(self, code: Code, matrix: Matrix, offset: int = 0) -> None:
        """`offset` is 0 for the main diagonal, and 1 for the one below it."""
        self._code, self._matrix, self._offset = code, matrix, offset
        self._length, columns = matrix.shape
        # A last entry has none below it, but if it is complex it must still be made real.
        self.count = max(0, min(columns, self._length - offset - 2 + parts(matrix.dtype)))
        self.taus = code.matrix((self.count,), matrix.dtype)

    def clear(self, k: Index) -> None:
        """Make reflection k, and apply it to column k alone."""
        code, x, top = self._code, self._matrix.column(k), k + self._offset
        below = code.largest(part_dtype(x.dtype), top + 1, self._length, lambda i: x[i].size())
        # What is left of a column may be so small that its squares would vanish.
        exponent = binade(simd.maximum(x[top].size(), below))
        scale = maths.power_of_two(-exponent)
        first = x[top].scaled(scale)

        def with_square(totals: Sequence[Scalar], i: Index) -> list[Scalar]:
            total = totals[0]
            for part in x[i].scaled(scale).parts:
                total += Scalar(part) * part
            return [total]

        (square,) = code.sums([Scalar(first.squared())], top + 1, self._length, with_square)
        norm = maths.sqrt(square.real)
        beta = select(first.real < 0, norm, -norm)  # this sign avoids cancellation
        pivot, is_clear = first - beta, sum(map(abs, first.parts[1:]), below) == 0
        reciprocal = pivot.conj() / pivot.squared() if pivot.parts[1:] else pivot.like(1) / pivot
        reciprocal = where(is_clear, 0, reciprocal)
        for i in code.range(top + 1, self._length):
            x[i] = x[i].scaled(scale) * reciprocal
        self.taus[k] = where(is_clear, 0, -pivot / beta)
        x[top] = select(is_clear, x[top].real, beta * maths.power_of_two(exponent))

    def _reflect(
        self, k: Index, tau: Scalar, target: Matrix, first: Index, is_conjugated: bool = False
    ) -> None:
        """Multiply a matrix's columns, from `first` on, by I - tau v v', for the vector k."""
        code, top = self._code, k + self._offset

        def v(i: Index) -> Scalar:
            return self._matrix[i, k].conj() if is_conjugated else self._matrix[i, k]

        def reflect(columns: Sequence[Matrix]) -> None:
            def with_terms(dots: Sequence[Scalar], i: Index) -> list[Scalar]:
                weight = v(i).conj()
                return [dot + weight * x[i] for dot, x in zip(dots, columns, strict=True)]

            dots = code.sums([x[top] for x in columns], top + 1, self._length, with_terms)
            steps = [(x, (tau * dot).rounded()) for x, dot in zip(columns, dots, strict=True)]
            for x, step in steps:
                x[top] -= step
            for i in code.range(top + 1, self._length):
                weight = v(i)
                for x, step in steps:
                    x[i] -= weight * step

        for block in code.blocks(first, target.shape[1]):
            reflect([*map(target.column, block)])

    def apply_adjoint(self, k: Index, target: Matrix, first: Index) -> None:
        """Multiply a matrix's columns, from `first` on, by the adjoint of reflection k."""
        self._reflect(k, self.taus[k].conj(), target, first)

    def apply_on_right(self, k: Index, target: Matrix, first: Index) -> None:
        """Multiply a matrix's rows, from `first` on, by reflection k."""
        self._reflect(k, self.taus[k], target.T, first, is_conjugated=True)

    def apply_all(self, target: Matrix, *, is_diagonal: bool = False) -> None:
        """Multiply a matrix by the product of the reflections. A diagonal one takes less work."""
        for k in self._code.range(self.count - 1, -1, -1):
            self._reflect(k, self.taus[k], target, k if is_diagonal else 0)

    def applied_to(self, basis: Matrix, columns: int) -> Matrix:
        """The product of the reflections and a real basis, which an identity's columns extend."""
        code, n = self._code, basis.shape[0]
        product = code.identity((self._length, columns), self._matrix.dtype)
        for j, i in code.each((n, n)):
            product[i, j] = basis[i, j]
        self.apply_all(product)
        return product
