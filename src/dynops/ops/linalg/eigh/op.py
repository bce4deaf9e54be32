"""Eigenvalues and eigenvectors of Hermitian matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize import conventions
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.ops.linalg.batch.items import adjoint
from dynops.ops.linalg.batch.operands import FLOATS, RESULTS
from dynops.ops.linalg.batch.settings import real_dtype, square_result
from dynops.ops.linalg.orthogonal import operands
from dynops.ops.linalg.orthogonal.measures import misfit, skewness, values_misfit
from dynops.ops.linalg.orthogonal.operands import Matrices
from dynops.ops.linalg.orthogonal.results import EighResult
from dynops.runtime.arrays import ArrayLike, ArrayT

Triangle = Annotated[str, Attribute(choices=("L", "U"), aliases=(("l", "L"), ("u", "U")))]


@one_call
def eigh(
    a: Matrices[ArrayT],
    UPLO: Triangle = "L",
    *,
    check: bool = True,
    out: tuple[ArrayLike, ArrayLike] | None = None,
) -> EighResult[ArrayT]:
    """The eigenvalues of Hermitian matrices in ascending order, and their eigenvectors as columns.

    Each eigenvector's largest entry is real and positive.

    Args:
        a: Shape (..., n, n), for n up to 64. Integers give float64.
        UPLO: The triangle that is read: "L" for the lower one, or "U".
        check: Whether a matrix that is not finite raises a `numpy.linalg.LinAlgError` that names
            the first. If not, it alone gives NaN, and a GPU is not waited for.
        out: A tuple of two arrays to write the results to.
    """


@one_call
def eigvalsh(
    a: Matrices[ArrayT], UPLO: Triangle = "L", *, check: bool = True, out: ArrayLike | None = None
) -> ArrayT:
    """The eigenvalues of `eigh`, with the same bits, in less time. The arguments are the same."""


def infer(call: Call) -> tuple[Spec, ...]:
    (vectors,), a = square_result(call), operands.small_input(call)
    values = Spec(a.shape[:-1], real_dtype(a.dtype))
    return (values, vectors) if call.operator == "eigh" else (values,)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    found = conventions.eigh(inputs["a"], call.attributes["UPLO"])
    return found if call.operator == "eigh" else found[:1]


def error(_: Call, __: object, results: Sequence[Array], exact: Sequence[Array]) -> float:
    """Judge by the values, by the matrix that the results make, and by orthogonality."""

    def product(values: Array, vectors: Array) -> Array:
        return np.asarray(vectors * values[..., None, :] @ adjoint(vectors))

    of_values = values_misfit(results[0], exact[0])
    if len(results) == 1:
        return of_values
    return float(
        np.max([of_values, misfit(product(*results), product(*exact)), skewness(results[1])])
    )


samples = partial(operands.square_samples, 3, UPLO="U")
_parts = {"infer": infer, "reference": reference, "own_measure": error, "make_samples": samples}
EIGH = BuiltIn(lambda _: "(n,n)->(n),(n,n)").define(
    eigh,
    Operand(FLOATS, name="eigenvalues"),
    Operand(RESULTS, name="eigenvectors"),
    flops=partial(operands.flops, 9),
    **_parts,
)
EIGVALSH = BuiltIn(lambda _: "(n,n)->(n)").define(
    eigvalsh, Operand(FLOATS), flops=partial(operands.flops, 2), **_parts
)
