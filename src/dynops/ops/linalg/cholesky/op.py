"""The Cholesky factor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Case, OpDef, Refusal, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.linalg.logdet.op import RESULTS, Matrices, near_identity
from dynops.ops.linalg.solve.settings import inverse_spec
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


def flops(call: Call) -> int:
    a = call.inputs["a"]
    return parts(a.dtype) ** 2 * a.size * a.shape[-1] // 3


def textbook(a: Array) -> Array:
    """In the precision of the input. NumPy's own works in float64."""
    w = a.astype(np.result_type(a, "f4"))
    with np.errstate(all="ignore"):
        for k in range(a.shape[-1]):
            w[..., k:, k] /= np.sqrt(w[..., k, k, None].real)
            w[..., k + 1 :, k + 1 :] -= w[..., k + 1 :, k, None] * w[..., None, k + 1 :, k].conj()
    return np.tril(w)


def factored(
    method: Callable[[Array], Array], call: Call, inputs: Mapping[str, Array]
) -> tuple[Array, ...]:
    axes = (-1, -2) if call.attributes["upper"] else (-1, -1)
    return (method(inputs["a"].swapaxes(*axes)).swapaxes(*axes),)


def positive_definite(uniform: Array) -> Array:
    root = near_identity(uniform)
    return np.asarray(root @ root.swapaxes(-1, -2).conj())


def _case(*shape: int, dtype: str = "float32", **attributes: bool) -> Case:
    return Case((Spec(shape, dtype),), attributes)


def samples() -> Samples:
    cases = (
        _case(3, 70, 3, 3),  # lanes
        _case(37, 11, 11, dtype="complex128", upper=True),
        _case(5, 0, 0),
        _case(7, 61, 61, upper=True),  # panels
        _case(301, 301, dtype="float64"),
    )
    refusals = (
        Refusal(_case(2, 2, dtype="U1"), InvalidTypeError, "a has dtype <U1"),
        Refusal(_case(2, 3), InvalidValueError, "must be equally long"),
    )
    return Samples(cases, refusals, (_case(10_000, 16, 16),))


CHOLESKY = OpDef.built_in(
    cholesky,
    Operand(RESULTS),
    infer=lambda call: (inverse_spec("cholesky", call),),
    reference=partial(factored, np.linalg.cholesky),
    baseline=partial(factored, textbook),
    flops=flops,
    make_samples=samples,
    generators={"a": positive_definite},
)
