"""`numpy.linalg` on traced arrays: our operators, and what follows from the SVD."""

import functools
import math
import sys
from typing import cast

import numpy as np

from dynops.compiler.items.recording import refuse
from dynops.compiler.items.reductions import Axes, named_axes, root, sum_of_squares
from dynops.compiler.items.stand_ins import implements, xp
from dynops.compiler.items.traced import Traced
from dynops.compiler.items.ufuncs import inexact

# These functions of `numpy.linalg` mean our operators of the same names.
LINALG = "solve", "inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh", "svdvals", "qr", "lstsq"
PINV_RCOND = 1e-15  # NumPy's default


def _operator(name: str, *arguments: object, **keywords: object) -> Traced:
    """Call one of our operators. They lie in a later layer, so they are found by name."""
    return cast(Traced, getattr(sys.modules["dynops"], name)(*arguments, **keywords))


for _name in LINALG:  # `svdvals` is new in NumPy 2
    implements(vars(np.linalg).get(_name))(functools.partial(_operator, _name))


def _whole(a: Traced, hermitian: bool) -> Traced:
    """A matrix as NumPy reads it: if it is said to be Hermitian, only from its lower triangle."""
    if not hermitian:
        return a
    below = xp.tril(a, -1)
    return below + below.conj().mT + xp.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


@implements(np.linalg.svd)
def svd(
    a: Traced, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Traced:
    a = _whole(a, hermitian)
    return _operator("svd", a, full_matrices) if compute_uv else _operator("svdvals", a)


@implements(np.linalg.pinv)
def pinv(a: Traced, rcond: float | None = None, hermitian: bool = False) -> Traced:
    identity = np.eye(a.shape[-2], dtype=a.dtype)
    if rcond is None and a.real.dtype != np.float32:  # whose rounding NumPy's default is far below
        rcond = PINV_RCOND
    return _operator("lstsq", _whole(a, hermitian), identity, rcond)[0]


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Traced, tol: object = None, hermitian: bool = False) -> Traced:
    values = _operator("svdvals", _whole(A, hermitian))
    usual = values[..., :1] * float(max(A.shape[-2:]) * np.finfo(values.dtype).eps)
    return (values > (usual if tol is None else xp.expand_dims(tol, -1))).sum(-1)


@implements(np.linalg.cond)
def cond(x: Traced) -> Traced:
    values = _operator("svdvals", x)
    return xp.where(values[..., -1] == 0, np.inf, values[..., 0] / values[..., -1])[()]


@implements(np.linalg.norm)
def norm(
    x: Traced, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Traced:
    x, axes = inexact(x), named_axes(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return root(sum_of_squares(x, axes, keepdims))
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        values = _operator("svdvals", xp.moveaxis(x, axes, (-2, -1)))
        found = xp.sum(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1][()]
        return xp.expand_dims(found, axes) if keepdims else found
    is_of_matrix = len(axes) == 2 and ord in (1, -1, math.inf, -math.inf)
    if isinstance(ord, str) or not (len(axes) == 1 or is_of_matrix):
        refuse(
            f"np.linalg.norm has no ord={ord!r} for {x!r} along {axes}. Give another ord or axis."
        )
    if is_of_matrix or math.isinf(ord):
        sizes = xp.sum(abs(x), axes[abs(ord) != 1], keepdims=True) if is_of_matrix else abs(x)
        return (xp.max if ord > 0 else xp.min)(sizes, axes, keepdims=keepdims)
    if ord == 0:
        return xp.sum(x != 0, axes, x.real.dtype, keepdims=keepdims)
    sums = xp.sum(abs(x) ** float(ord), axes, keepdims=keepdims)
    return root(sums, float(ord)) if ord > 1 else sums ** (1 / float(ord))
