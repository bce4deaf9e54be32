"""The singular value decomposition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.operator import Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize import conventions
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.kit.vectorize.jobs import Work
from dynops.ops.linalg.batch.items import adjoint
from dynops.ops.linalg.batch.operands import FLOATS, RESULTS, matrix_case
from dynops.ops.linalg.batch.settings import real_dtype, result_dtype
from dynops.ops.linalg.orthogonal import operands
from dynops.ops.linalg.orthogonal.long_bases import completed, is_long, long_work
from dynops.ops.linalg.orthogonal.measures import misfit, skewness, values_misfit
from dynops.ops.linalg.orthogonal.operands import Matrices
from dynops.ops.linalg.orthogonal.results import SVDResult
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def svd(
    a: Matrices[ArrayT],
    full_matrices: bool = True,
    *,
    check: bool = True,
    out: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
) -> SVDResult[ArrayT]:
    """U, S and Vh, for which `U[..., :k] * S[..., None, :] @ Vh[..., :k, :]` is `a`.

    S holds the k = min(m, n) singular values, in descending order. The largest entry in each of
    the first k columns of U is real and positive.

    Args:
        a: Shape (..., m, n), for k up to 64. Integers give float64.
        full_matrices: Whether U and Vh are square. If not, they have k columns and k rows.
        check: Whether a matrix that is not finite raises a `numpy.linalg.LinAlgError` that names
            the first. If not, it alone gives NaN, and a GPU is not waited for.
        out: A tuple of three arrays to write the results to.
    """


@one_call
def svdvals(a: Matrices[ArrayT], *, check: bool = True, out: ArrayLike | None = None) -> ArrayT:
    """The singular values of `svd`, with the same bits, in less time. It has those arguments."""


def infer(call: Call) -> tuple[Spec, ...]:
    a = operands.small_input(call)
    (*batch, m, n), dtype = a.shape, result_dtype(a.dtype)
    values = Spec((*batch, k := min(m, n)), real_dtype(a.dtype))
    if call.operator == "svdvals":
        return (values,)
    columns, rows = (m, n) if call.attributes["full_matrices"] else (k, k)
    return Spec((*batch, m, columns), dtype), values, Spec((*batch, rows, n), dtype)


def _with_long_basis(rule: Callable[..., Sequence[Array]], a: Array, steps: Array) -> object:
    """Decompose with a thin basis, and complete that along the dynamic axis of `steps`."""
    u, s, vh = rule(a, full_matrices=False)
    if a.shape[0] > a.shape[1]:
        return completed(u, steps), s, vh
    return u, s, completed(vh.T, steps).T


def rearranged(own: BuiltIn, call: Call, outputs: Sequence[Spec]) -> Work | None:
    """A basis that is too large for an item is written a vector at a time."""
    m, n = (a := call.inputs["a"]).shape[-2:]
    if not (call.attributes["full_matrices"] and is_long(max(m, n))):
        return None
    signature = "(m,n),(t)->" + ("(m,t),(n),(n,n)" if m > n else "(m,m),(m),(t,n)")
    operator = own.variant(_with_long_basis, signature, *call.attributes.items())
    return long_work(operator, a, outputs)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    if call.operator == "svdvals":
        return (np.linalg.svd(inputs["a"], compute_uv=False),)
    return tuple(conventions.svd(inputs["a"], call.attributes["full_matrices"]))


def error(
    _: Call, inputs: Mapping[str, Array], results: Sequence[Array], exact: Sequence[Array]
) -> float:
    """Judge by the values, by the matrix that the results make, and by orthogonality."""
    if len(results) == 1:
        return values_misfit(results[0], exact[0])
    (u, s, vh), k = results, exact[1].shape[-1]
    of_product = misfit(u[..., :k] * s[..., None, :] @ vh[..., :k, :], inputs["a"])
    return float(
        np.max([values_misfit(s, exact[1]), of_product, skewness(u), skewness(adjoint(vh))])
    )


def samples(**options: bool) -> Samples:
    cases = (
        matrix_case(3, 70, 3, 3),  # unrolled
        matrix_case(37, 30, 7, dtype="float64"),  # in loops
        matrix_case(11, 5, 9, dtype="complex64", **options),
        matrix_case(5, 0, 3),
    )
    return Samples(cases, operands.refusals(), (matrix_case(100_000, 3, 3),))


SVD = BuiltIn(lambda _: "(m,n)->(m,p),(k),(q,n)", rearranged).define(
    svd,
    Operand(RESULTS, name="U"),
    Operand(FLOATS, name="S"),
    Operand(RESULTS, name="Vh"),
    infer=infer,
    reference=reference,
    own_measure=error,
    flops=partial(operands.flops, 21),
    make_samples=partial(samples, full_matrices=False),
)
SVDVALS = BuiltIn(lambda _: "(m,n)->(k)").define(
    svdvals,
    Operand(FLOATS),
    infer=infer,
    reference=reference,
    own_measure=error,
    flops=partial(operands.flops, 4),
    make_samples=samples,
)
