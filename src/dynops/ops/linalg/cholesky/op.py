"""The Cholesky factor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.operator import OpDef, Samples
from dynops.core.prototype import Call, Operand
from dynops.ops.linalg.batch.operands import (
    RESULTS,
    Matrices,
    cubic_flops,
    matrix_case,
    matrix_refusals,
    near_identity,
)
from dynops.ops.linalg.batch.settings import square_result
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def cholesky(
    a: Matrices[ArrayT], *, upper: bool = False, check: bool = True, out: ArrayLike | None = None
) -> ArrayT:
    """The lower triangular L for which `L @ L^H == a`, with zeros above its diagonal.

    Args:
        a: Shape (..., n, n), Hermitian and positive definite. Only its lower triangle is used.
            Halves give float32, and integers float64.
        upper: Use the upper triangle instead, and give `L^H`.
        check: Whether a matrix that is not positive definite raises a `numpy.linalg.LinAlgError`
            that names the first. If not, it alone gives NaN, and a GPU is not waited for.
        out: An array to write the result to, with any strides.

    Returns:
        The shape of `a`: a tensor if that is one, else a NumPy array.
    """


def textbook_cholesky(a: Array) -> Array:
    """Factor in the precision of the input. NumPy's own works in float64."""
    w = a.astype(np.result_type(a, "f4"))
    with np.errstate(all="ignore"):
        for k in range(a.shape[-1]):
            w[..., k:, k] /= np.sqrt(w[..., k, k, None].real)
            w[..., k + 1 :, k + 1 :] -= w[..., k + 1 :, k, None] * w[..., None, k + 1 :, k].conj()
    return np.tril(w)


def reference(
    method: Callable[[Array], Array], call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    """Compute either factor, given a function that finds the lower one."""
    axes = (-1, -2) if call.attributes["upper"] else (-1, -1)
    return (method(inputs["a"].swapaxes(*axes)).swapaxes(*axes),)


def positive_definite(uniform: Array) -> Array:
    """Make well-conditioned, positive definite matrices from random entries."""
    root = near_identity(uniform)
    return root if root.dtype.kind == "i" else np.asarray(root @ root.swapaxes(-1, -2).conj())


def samples() -> Samples:
    cases = (
        matrix_case(3, 70, 3, 3),  # lanes
        matrix_case(37, 11, 11, dtype="complex128", upper=True),
        matrix_case(5, 0, 0),
        matrix_case(7, 61, 61, upper=True),  # panels
        matrix_case(301, 301, dtype="float64"),
    )
    return Samples(cases, matrix_refusals(), (matrix_case(10_000, 16, 16),))


CHOLESKY = OpDef.built_in(
    cholesky,
    Operand(RESULTS),
    infer=square_result,
    reference=partial(reference, np.linalg.cholesky),
    baseline=partial(reference, textbook_cholesky),
    flops=partial(cubic_flops, 1),
    make_samples=samples,
    generators={"a": positive_definite},
)
