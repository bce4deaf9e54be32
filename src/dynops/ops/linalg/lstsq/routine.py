"""Householder's QR for least squares, which leaves Q as its reflections."""

from collections.abc import Sequence

from dynops.compiler.items.code import Code, Matrix
from dynops.core.dtypes import part_dtype
from dynops.ops.linalg.orthogonal.reflections import Reflections
from dynops.ops.linalg.orthogonal.scaling import scale_of


def factor(code: Code, a: Matrix) -> Sequence[Matrix]:
    """Scale a matrix that is not wide, and factor it.

    Gives the scale, R, the reflections' vectors as columns, and their taus as one column.
    """
    n, real = a.shape[1], part_dtype(a.dtype)
    scale = scale_of(code, a.dtype, (a[index] for index in code.each(a.shape)))
    w = code.by_columns(a.shape, a.dtype, lambda i, j: a[i, j].scaled(scale.there))
    reflections = Reflections(code, w)
    taus = code.filled((n, 1), a.dtype, lambda *_: code.number(0, real))
    for k in code.range(reflections.count):
        reflections.clear(k)
        reflections.apply_adjoint(k, w, k + 1)
        taus[k, 0] = reflections.taus[k]

    r = code.filled((n, n), a.dtype, lambda *_: code.number(0, real))
    for j in code.range(n):
        for i in code.range(j + 1):
            r[i, j], w[i, j] = w[i, j], code.number(0, real)
        w[j, j] = code.number(1, real)
    code.fill_with_nan(scale.is_not_finite, r, taus)
    return code.filled((1, 1), real, lambda *_: scale.there), r, w, taus
