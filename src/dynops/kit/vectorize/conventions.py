"""The signs that dynops chooses where a decomposition is not unique, and NumPy's with those signs.

The rules are NumPy code, so the kernels and their references share them.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dynops.core.dtypes import Array


def _largest(basis: Array) -> Array:
    """Each column's largest entry, or only its sign if that is real."""
    if not np.iscomplexobj(basis):
        is_negative = -basis.min(-2, keepdims=True) > basis.max(-2, keepdims=True)
        signs: Array = np.where(is_negative, basis.dtype.type(-1), basis.dtype.type(1))
        return signs
    rows = (basis.real * basis.real + basis.imag * basis.imag).argmax(-2)[..., None, :]
    found: Array = np.where(np.arange(basis.shape[-2])[:, None] == rows, basis, 0).sum(-2)
    return found[..., None, :]


def _turned(x: Array, by: Array) -> Array:
    """Multiply by the phases of some numbers. A number's own conjugate becomes exactly real."""
    found: Array = x * by * (1 / abs(by)) if np.iscomplexobj(by) else x * by
    return found


def with_signs(basis: Array) -> Array:
    """Make each column's largest entry real and positive."""
    return _turned(basis, _largest(basis).conj()) if basis.shape[-2] else basis


def with_singular_signs(u: Array, s: Array, vh: Array) -> tuple[Array, Array, Array]:
    """Make the largest entry of each column of `u` real and positive. The rows of `vh` follow."""
    if not (count := s.shape[-1]):
        return u, s, vh
    turns = _largest(u).swapaxes(-1, -2)[..., :count, :]
    rows = np.concatenate([_turned(vh[..., :count, :], turns), vh[..., count:, :]], -2)
    return with_signs(u), s, rows


def eigh(a: Array, UPLO: Literal["L", "U"] = "L") -> tuple[Array, Array]:
    """NumPy's `eigh`, with each eigenvector's largest entry real and positive."""
    found = np.linalg.eigh(a, UPLO)
    return found._replace(eigenvectors=with_signs(found.eigenvectors))


def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Array | tuple[Array, Array, Array]:
    """NumPy's `svd`, with the largest entry in each column of U real and positive."""
    if not compute_uv:
        return np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    found = np.linalg.svd(a, full_matrices, hermitian=hermitian)
    return type(found)(*with_singular_signs(*found))


def qr(a: Array, mode: str = "reduced") -> Array | tuple[Array, Array]:
    """NumPy's `qr`, with no negative entry on the diagonal of R."""
    found = np.linalg.qr(a, "complete" if mode == "complete" else "reduced")
    signs = np.ones_like(found.R, shape=found.R.shape[:-1])
    signs[..., : min(a.shape[-2:])] = np.where(found.R.diagonal(0, -2, -1).real < 0, -1, 1)
    found = type(found)(found.Q * signs[..., None, :], found.R * signs[..., None])
    return found.R if mode == "r" else found


def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, ...]:
    """NumPy's `lstsq` for one matrix, with residuals at any rank."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):  # LAPACK would print its complaint
        raise np.linalg.LinAlgError("LAPACK takes only finite numbers.")
    x, _, rank, values = np.linalg.lstsq(a, b, rcond)
    return x, (abs(b - a @ x) ** 2).sum(0).reshape(-1), np.asarray(rank, np.int64), values


# By the names of the functions in `numpy.linalg` that they replace.
WITH_OUR_CONVENTIONS: dict[str, Callable[..., object]] = {
    each.__name__: each for each in (eigh, svd, qr, lstsq)
}
