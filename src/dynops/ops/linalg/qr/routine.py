"""Householder's QR decomposition."""

from collections.abc import Sequence

from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code, Matrix
from dynops.compiler.items.scalars import where
from dynops.core.dtypes import part_dtype
from dynops.ops.linalg.orthogonal.reflections import Reflections
from dynops.ops.linalg.orthogonal.scaling import scale_of


def decompose(code: Code, a: Matrix, *, columns: int) -> Sequence[Matrix]:
    """R, with no more rows than columns and no negative diagonal, and so many columns of Q."""
    (m, n), rows = a.shape, min(a.shape)
    # Each column has a scale of its own, which makes no difference to Q.
    w, sizes = code.by_columns(a.shape, a.dtype), code.matrix((n,), part_dtype(a.dtype))
    is_not_finite = Variable(code.mask(False))
    for j in code.range(n):
        scale = scale_of(code, a.dtype, (a[i, j] for i in code.range(m)))
        for i in code.range(m):
            w[i, j] = a[i, j].scaled(scale.there)
        sizes[j] = scale.back
        is_not_finite.value |= scale.is_not_finite

    reflections = Reflections(code, w)
    for k in code.range(reflections.count):
        reflections.clear(k)
        reflections.apply_adjoint(k, w, k + 1)

    r = code.filled((rows, n), a.dtype, lambda i, j: code.number(0, sizes.dtype))
    q = code.identity((m, columns), a.dtype)
    for i in code.range(rows):
        sign = where(w[i, i].real < 0, -1, sizes[i].like(1))
        for j in code.range(i, n):
            r[i, j] = w[i, j].scaled(sign.real * sizes[j].real)
        if columns:
            q[i, i] = sign
    if columns:
        reflections.apply_all(q, is_diagonal=True)
    code.fill_with_nan(is_not_finite.value, r, q)
    return [r, q] if columns else [r]
