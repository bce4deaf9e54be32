"""The functions of `numpy.linalg` that follow from the SVD, on traced arrays."""

import sys
from typing import cast

import numpy as np

from dynops.compiler.items.traced import Traced, implements, xp

PINV_RCOND = 1e-15  # NumPy's default


def _operator(name: str, *arguments: object) -> Traced:
    return cast(Traced, getattr(sys.modules["dynops"], name)(*arguments))


@implements(np.linalg.svd)
def svd(
    a: Traced, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Traced:
    return _operator("svd", a, full_matrices) if compute_uv else _operator("svdvals", a)


@implements(np.linalg.pinv)
def pinv(a: Traced, rcond: float | None = None, hermitian: bool = False) -> Traced:
    identity = np.eye(a.shape[-2], dtype=a.dtype)
    if rcond is None and a.real.dtype != np.float32:  # whose rounding NumPy's default is far below
        rcond = PINV_RCOND
    return _operator("lstsq", a, identity, rcond)[0]


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Traced, tol: object = None, hermitian: bool = False) -> Traced:
    values = _operator("svdvals", A)
    usual = values[..., :1] * float(max(A.shape[-2:]) * np.finfo(values.dtype).eps)
    return (values > (usual if tol is None else xp.expand_dims(tol, -1))).sum(-1)


@implements(np.linalg.cond)
def cond(x: Traced) -> Traced:
    values = _operator("svdvals", x)
    return xp.where(values[..., -1] == 0, np.inf, values[..., 0] / values[..., -1])[()]
