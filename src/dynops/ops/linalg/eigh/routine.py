"""The symmetric QR algorithm: a tridiagonal form, and then sweeps with Wilkinson's shift.

The smallest real matrices go by `deflation.py` instead.
"""

from collections.abc import Sequence

from dynops.compiler import Value, maths, simd
from dynops.compiler.flow import Index
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import Scalar, where
from dynops.compiler.values import select
from dynops.ops.linalg.orthogonal import deflation
from dynops.ops.linalg.orthogonal.reflections import Reflections
from dynops.ops.linalg.orthogonal.rotations import Band, diagonalise, sort
from dynops.ops.linalg.orthogonal.scaling import scale_of


def _wilkinson_shift(band: Band, last: Index) -> Value:
    """The eigenvalue of the last 2 x 2 block that is nearer to its corner."""
    corner, off = band.d[last].real, band.e[last].real
    half_gap = (band.d[last - 1].real - corner) * 0.5
    radius = maths.sqrt(simd.fma(half_gap, half_gap, off * off))
    return corner - off * off / (half_gap + select(half_gap < 0, -radius, radius))


def _sweep(
    code: Code, band: Band, bases: Sequence[Matrix], last: Index, is_active: Value, _: Value
) -> None:
    """Take one implicit QR step, by chasing a bulge down each block of the band."""
    (d, e), shift = band, _wilkinson_shift(band, last)
    bulge = code.cell(code.number(0, d.dtype))
    for i in code.range(last):
        starts_block, off = band.starts_block(code, i, bulge[()]), e[i + 1]
        f, g = where(starts_block, d[i] - shift, e[i]), where(starts_block, off, bulge[()])
        rotation, r = band.rotation(f, g, is_active)
        c, s = rotation
        mixed = (c + c) * off + s * (d[i + 1] - d[i])
        d[i], d[i + 1] = d[i] + s * mixed, d[i + 1] - s * mixed
        e[i], e[i + 1] = where(starts_block, e[i], r), -off + c * mixed
        bulge[()], e[i + 2] = s * e[i + 2], c * e[i + 2]
        rotation.apply_to_columns(code, bases, i)


def _by_sweeps(code: Code, w: Matrix, has_vectors: bool) -> tuple[Matrix, list[Matrix], Value]:
    """A scaled matrix's sorted values, perhaps its vectors, and the lanes that did not converge."""
    reflections = Reflections(code, w, offset=1)
    for k in code.range(reflections.count):
        reflections.clear(k)
        reflections.apply_adjoint(k, w, k + 1)
        reflections.apply_on_right(k, w, k + 1)

    band = Band.of(code, w.T)
    bases = [code.identity(w.shape, band.d.dtype) for _ in range(has_vectors)]
    has_diverged = diagonalise(code, band, bases, _sweep)
    bases = sort(code, band.d, bases, is_descending=False)
    return band.d, [reflections.applied_to(basis, w.shape[0]) for basis in bases], has_diverged


def decompose(code: Code, a: Matrix, *, has_vectors: bool) -> Sequence[Matrix]:
    """Decompose a lower triangle. Two flags come first: it is not finite; it did not converge."""
    n, w = a.shape[0], code.by_columns(a.shape, a.dtype)
    for i in code.range(n):
        w[i, i] = a[i, i].real
        for j in code.range(i):
            w[i, j], w[j, i] = a[i, j], a[i, j].conj()
    scale = scale_of(code, a.dtype, (w[i, j] for j in code.range(n) for i in code.range(j, n)))
    for j, i in code.each(w.shape):
        w[i, j] = w[i, j].scaled(scale.there)

    if deflation.is_direct(w):
        d, bases = deflation.eigenvalues(code, deflation.columns_of(w)).stored(code, has_vectors)
        bases, has_diverged = sort(code, d, bases, is_descending=False), code.mask(False)
    else:
        d, bases, has_diverged = _by_sweeps(code, w, has_vectors)
    results = [code.filled((n,), d.dtype, lambda i: Scalar((d[i].real + 0) * scale.back)), *bases]
    code.fill_with_nan(scale.is_not_finite | has_diverged, *results)
    return [code.cell(scale.is_not_finite), code.cell(has_diverged), *results]
