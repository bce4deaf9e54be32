"""Golub and Kahan's SVD: a bidiagonal form by reflections, and then implicit QR sweeps on it.

The smallest real matrices go by `deflation.py` instead.
"""

from collections.abc import Sequence

from dynops.compiler import Value, maths, simd
from dynops.compiler.flow import Index
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import where
from dynops.compiler.values import select
from dynops.ops.linalg.orthogonal import deflation
from dynops.ops.linalg.orthogonal.reflections import Reflections
from dynops.ops.linalg.orthogonal.rotations import Band, diagonalise, negligible, roundoff, sort
from dynops.ops.linalg.orthogonal.scaling import scale_of

# A shift that lies midway between two singular values makes no progress, and may come back at every
# sweep. So one sweep in so many, which is a power of two, takes another.
EXCEPTIONAL_PERIOD, EXCEPTIONAL_FACTOR = 8, 0.75


def _shift(code: Code, band: Band, last: Index) -> Value:
    """The smaller singular value of the last 2 x 2 block.

    It is 0 if the last block of the band has a negligible entry on its diagonal. Any other shift
    would stop there, while this one moves that entry to the bottom.
    """
    d, e = band
    u, floor = roundoff(d.dtype), negligible(d.dtype)

    def is_singular(so_far: Value, i: Index) -> Value:
        is_negligible = d[i].size() <= e[i + 1].size() * u + floor
        found: Value = is_negligible | (so_far & (e[i].real != 0))
        return found

    a, b, c = d[last - 1].size(), e[last].real, d[last].size()
    wide, narrow = (maths.sqrt(simd.fma(x, x, b * b)) for x in (a + c, a - c))
    smaller = (a + a) * c / (wide + narrow)
    return select(code.fold(code.mask(False), 0, last, is_singular), 0, smaller)


def _sweep(
    code: Code, band: Band, bases: Sequence[Matrix], last: Index, is_active: Value, sweeps: Value
) -> None:
    """Take one implicit QR step, by chasing a bulge down each block of the band."""
    (d, e), shift = band, _shift(code, band, last)
    is_exceptional = (sweeps + 1) & (EXCEPTIONAL_PERIOD - 1) == 0
    shift = select(is_exceptional, shift * EXCEPTIONAL_FACTOR, shift)
    bulge = code.cell(code.number(0, d.dtype))
    for i in code.range(last):
        # A block starts from the first column of B'B - shift^2, which is divided by d[i] here.
        starts_block = band.starts_block(code, i, bulge[()])
        ratio = where(d[i].size() <= negligible(d.dtype), 0, d[i].like(shift) / d[i])
        f = where(starts_block, d[i] - ratio * shift, e[i])
        g = where(starts_block, e[i + 1], bulge[()])
        right, r = band.rotation(f, g, is_active)
        e[i] = where(starts_block, e[i], r)
        f, off = right.apply(d[i], e[i + 1])
        left, d[i] = band.rotation(f, (right.s * d[i + 1]).rounded(), is_active)
        e[i + 1], d[i + 1] = left.apply(off, (right.c * d[i + 1]).rounded())
        bulge[()], e[i + 2] = left.s * e[i + 2], left.c * e[i + 2]
        left.apply_to_columns(code, bases[:1], i)
        right.apply_to_columns(code, bases[1:], i)


def _in_order(code: Code, d: Matrix, bases: Sequence[Matrix]) -> list[Matrix]:
    """Move the values' signs to the left basis, and sort. Returns the sorted bases."""
    for j in code.range(n := d.shape[0]):
        is_negative, d[j] = d[j].real < 0, d[j].size()
        for basis in bases[:1]:
            for i in code.range(n):
                basis[i, j] = where(is_negative, -basis[i, j], basis[i, j])
    return sort(code, d, bases, is_descending=True)


def _by_sweeps(code: Code, w: Matrix, columns: int) -> tuple[Matrix, list[Matrix], Value]:
    """A scaled matrix's sorted values, perhaps its bases, and the lanes that did not converge."""
    left, right = Reflections(code, w), Reflections(code, w.T, offset=1)
    for first, stop in (0, right.count), (right.count, left.count):
        for k in code.range(first, stop):
            left.clear(k)
            left.apply_adjoint(k, w, k + 1)
            if stop == right.count:
                right.clear(k)
                right.apply_adjoint(k, w.T, k + 1)

    n, band = w.shape[1], Band.of(code, w)
    bases = [code.identity((n, n), band.d.dtype) for _ in range(2 if columns else 0)]
    has_diverged = diagonalise(code, band, bases, _sweep)
    if bases := _in_order(code, band.d, bases):
        bases = [left.applied_to(bases[0], columns), right.applied_to(bases[1], n)]
    return band.d, bases, has_diverged


def decompose(code: Code, a: Matrix, *, columns: int) -> Sequence[Matrix]:
    """Decompose a matrix that is not wide. Two flags, as for `eigh`, precede the values.

    Unless `columns` is 0, so many columns of U follow, and then the conjugate of V.
    """
    scale = scale_of(code, a.dtype, (a[index] for index in code.each(a.shape)))
    w = code.by_columns(a.shape, a.dtype, lambda i, j: a[i, j].scaled(scale.there))
    if deflation.is_direct(w):
        d, bases = deflation.singular_values(code, deflation.columns_of(w)).stored(
            code, columns > 0
        )
        bases, has_diverged = _in_order(code, d, bases), code.mask(False)
    else:
        d, bases, has_diverged = _by_sweeps(code, w, columns)
    results = [code.filled(d.shape, d.dtype, lambda i: d[i].scaled(scale.back)), *bases]
    code.fill_with_nan(scale.is_not_finite | has_diverged, *results)
    return [code.cell(scale.is_not_finite), code.cell(has_diverged), *results]
