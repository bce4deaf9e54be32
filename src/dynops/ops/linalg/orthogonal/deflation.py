"""Real matrices of 2 x 2 and 3 x 3, diagonalised with no iteration.

Closed forms lose half their digits where two values nearly meet. But the largest or the smallest
always lies as far from the others as their spread allows, and its vector is well determined. So
only that one comes from a formula. A rotation splits it off, and leaves a smaller matrix.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dynops.compiler import Value, maths
from dynops.compiler.arithmetic import invert
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, where
from dynops.ops.linalg.orthogonal.rotations import negligible
from dynops.ops.linalg.orthogonal.scaling import scale_of

Vector = Sequence[Scalar]
Columns = Sequence[Vector]

ROOT_DEGREES = {4: 8, 8: 19}  # of the polynomial that gives a cubic's root, by the dtype's size


class Diagonalised(NamedTuple):
    """A matrix's values, in no order and of either sign, with one basis or a left and a right."""

    values: Vector
    bases: Sequence[Columns]

    def stored(self, code: Code, has_bases: bool) -> tuple[Matrix, list[Matrix]]:
        """The values and perhaps the bases, as matrices that loops can index."""
        n, dtype = len(self.values), self.values[0].dtype
        values, bases = code.matrix((n,), dtype), self.bases if has_bases else ()
        matrices = [code.by_columns((n, n), dtype) for _ in bases]
        for j in range(n):
            values[j] = self.values[j]
            for matrix, basis in zip(matrices, bases, strict=True):
                for i in range(n):
                    matrix[i, j] = basis[j][i]
        return values, matrices


def is_direct(a: Matrix) -> bool:
    """Whether this module can diagonalise a matrix."""
    return a.dtype.kind == "f" and a.shape in ((2, 2), (3, 3))


def columns_of(a: Matrix) -> Columns:
    return [[a[i, j] for i in range(a.shape[0])] for j in range(a.shape[1])]


def _dot(x: Vector, y: Vector) -> Scalar:
    first, *others = (a * b for a, b in zip(x, y, strict=True))
    return sum(others, first).rounded()


def _cross(x: Vector, y: Vector) -> Vector:
    return [x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)]


def _product(a: Columns, b: Columns) -> Columns:
    return [[_dot(row, column) for row in zip(*a, strict=True)] for column in b]


def _are_largest(numbers: Vector) -> list[Value]:
    """For each number but the first, whether it is larger in size than all before it."""
    masks, top = [], numbers[0].size()
    for number in numbers[1:]:
        masks.append(number.size() > top)
        top = where(masks[-1], number.size(), Scalar(top)).real
    return masks


def _chosen(masks: Sequence[Value], vectors: Columns) -> Vector:
    """The vector at the place of the largest number, given the masks of `_are_largest`."""
    found = vectors[0]
    for mask, vector in zip(masks, vectors[1:], strict=True):
        found = [where(mask, new, old) for new, old in zip(vector, found, strict=True)]
    return found


def _rotation_to(direction: Vector) -> Columns:
    """An orthogonal matrix whose first column lies along a vector, whose length may be 0.

    It turns the nearest axis there, so it mixes no large rows into small ones needlessly.
    """
    n, masks, one = len(direction), _are_largest(direction), direction[0].like(1)
    first, *rest = _chosen(masks, [[*direction[k:], *direction[:k]] for k in range(n)])
    first += maths.copysign(negligible(one.dtype), first.real)
    length = maths.copysign(maths.sqrt(_dot([first, *rest], [first, *rest]).real), first.real)
    # The sine, and the tangent of half the angle, each split among the other axes.
    factors = 1 / length, 1 / (first.real + length)
    sines, tangents = ([x.scaled(factor) for x in rest] for factor in factors)
    turned = [[one - _dot(sines, tangents), *sines]]
    for j, tangent in enumerate(tangents):
        others = (one - s * tangent if i == j else -s * tangent for i, s in enumerate(sines))
        turned.append([-sines[j], *(x.rounded() for x in others)])
    return [_chosen(masks, [[*x[n - k :], *x[: n - k]] for k in range(n)]) for x in turned]


def _largest_root(half: float) -> float:
    """The largest root of x^3 - 3 x = 2 half."""
    return 2 * math.cos(math.acos(half) / 3)


def _isolated_of_three(a: Columns) -> tuple[Vector, Value]:
    """An eigenvector for the value that lies furthest out, and whether that is the largest."""
    # Shifted and scaled, the matrix has the characteristic equation x^3 - 3 x = its determinant.
    gaps = [a[i][i] - a[i - 1][i - 1] for i in range(3)]
    diagonal = [((gaps[i] - gaps[i - 2]) * (1 / 3)).rounded() for i in range(3)]
    off = [a[i - 2][i - 1] for i in range(3)]  # each lies outside the row and the column i
    floor = off[0].like(negligible(off[0].dtype) ** 2)
    square = floor + _dot(diagonal, diagonal) * (1 / 6) + _dot(off, off) * (1 / 3)
    scale = 1 / maths.sqrt(square.real)
    diagonal, off = ([x.scaled(scale) for x in each] for each in (diagonal, off))

    def adjugate(diagonal: Vector) -> Columns:
        own = [diagonal[i - 2] * diagonal[i - 1] - off[i] * off[i] for i in range(3)]
        other = [off[i - 2] * off[i - 1] - diagonal[i] * off[i] for i in range(3)]
        return [[own[i] if i == j else other[3 - i - j] for i in range(3)] for j in range(3)]

    determinant = _dot([diagonal[0], off[2], off[1]], adjugate(diagonal)[0])
    degree = ROOT_DEGREES[determinant.dtype.itemsize]
    root = maths.approximate(_largest_root, determinant.size() * 0.5, 0, degree)
    # With that root taken off, every column of the adjugate lies along the eigenvector.
    columns = adjugate([x - maths.copysign(root, determinant.real) for x in diagonal])
    longest = _chosen(_are_largest([columns[i][i] for i in range(3)]), columns)
    return longest, invert(maths.signbit(determinant.real))


def _largest_of_two(code: Code, a: Columns) -> Vector:
    """An eigenvector for the larger value."""
    parts = [((a[0][0] - a[1][1]) * 0.5).rounded(), a[0][1]]
    scale = scale_of(code, parts[0].dtype, parts).there
    half_gap, off = (x.scaled(scale) for x in parts)
    long = Scalar(half_gap.size() + maths.sqrt((half_gap * half_gap + off * off).real))
    return _chosen([half_gap.real < 0], [[long, off], [off, long]])


def _symmetric(left: Columns, right: Columns) -> Columns:
    """The inner products of two sets of vectors, where those are known to be symmetric."""
    n = len(left)
    lower = {(i, j): _dot(left[i], right[j]) for i in range(n) for j in range(i + 1)}
    return [[lower[max(i, j), min(i, j)] for i in range(n)] for j in range(n)]


def _joined(first: Scalar, outer: Sequence[Columns], rest: Diagonalised) -> Diagonalised:
    """Put a value that some bases have split off before those of the matrix that they left."""
    pairs = zip(outer, rest.bases, strict=True)
    bases = [[basis[0], *_product(basis[1:], inner)] for basis, inner in pairs]
    return Diagonalised([first, *rest.values], bases)


def eigenvalues(code: Code, a: Columns) -> Diagonalised:
    """Diagonalise a symmetric matrix whose entries are at most about 1."""
    if len(a) == 1:
        return Diagonalised(a[0], [[[a[0][0].like(1)]]])
    basis = _rotation_to(_isolated_of_three(a)[0] if len(a) == 3 else _largest_of_two(code, a))
    first, *others = _product(a, basis)
    rest = eigenvalues(code, _symmetric(basis[1:], others))
    return _joined(_dot(basis[0], first), [basis], rest)


def singular_values(code: Code, a: Columns) -> Diagonalised:
    """Diagonalise a square matrix. Its Gram matrix gives only a vector, and never a value."""
    if len(a) == 1:
        return Diagonalised(a[0], [[[a[0][0].like(1)]]] * 2)
    scale = scale_of(code, a[0][0].dtype, (x for column in a for x in column))
    a = [[x.scaled(scale.there) for x in column] for column in a]
    if len(a) == 3:
        direction, is_largest = _isolated_of_three(_symmetric(a, a))
        images = _product(a, right := _rotation_to(direction))
        # The image for the smallest value may be all rounding, but then the other two are long.
        left = _rotation_to(_chosen([is_largest], [_cross(*images[1:]), images[0]]))
    else:
        images = _product(a, right := _rotation_to(_largest_of_two(code, _symmetric(a, a))))
        left = _rotation_to(images[0])
    rest = singular_values(code, [[_dot(u, image) for u in left[1:]] for image in images[1:]])
    values, bases = _joined(_dot(left[0], images[0]), [left, right], rest)
    return Diagonalised([x.scaled(scale.back) for x in values], bases)
