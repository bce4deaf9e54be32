"""The QR decomposition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Protocol, cast, overload

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.operator import Samples
from dynops.core.prototype import Attribute, Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize import conventions
from dynops.kit.vectorize.built_in import BuiltIn
from dynops.kit.vectorize.jobs import Work
from dynops.ops.linalg.batch.items import adjoint
from dynops.ops.linalg.batch.operands import RESULTS, matrix_case
from dynops.ops.linalg.batch.settings import result_dtype
from dynops.ops.linalg.orthogonal import operands
from dynops.ops.linalg.orthogonal.long_bases import completed, is_long, long_work
from dynops.ops.linalg.orthogonal.measures import misfit, skewness
from dynops.ops.linalg.orthogonal.operands import Matrices
from dynops.ops.linalg.orthogonal.results import QRResult
from dynops.runtime.arrays import ArrayLike, ArrayT


class _Qr(Protocol):
    """The type of `qr`, whose result depends on the mode."""

    @overload
    def __call__(
        self, a: Matrices[ArrayT], mode: Literal["r"], *, out: ArrayLike | None = None
    ) -> ArrayT: ...

    @overload
    def __call__(
        self,
        a: Matrices[ArrayT],
        mode: Literal["reduced", "complete"] = "reduced",
        *,
        out: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> QRResult[ArrayT]: ...


def _with_empty_q(a: object, out: Array) -> tuple[Array, Array]:
    """The operator's `out` for mode="r", given the caller's."""
    if (shape := getattr(out, "shape", None)) is None:
        kind = type(out).__name__
        raise InvalidTypeError(f"qr: out is a {kind}, but for mode='r' it must be one array.")
    if len(shape) < 2 or shape[:-2] != getattr(a, "shape", shape)[:-2]:
        raise InvalidValueError(
            f"qr: out has shape {(*shape,)}, but must have the batch axes of a, and then R's two."
        )
    return out[..., :0, :0], out


def _with_r_alone(both: Callable[..., object]) -> _Qr:
    """For mode="r", leave out the empty Q that the operator has, as NumPy does."""

    @functools.wraps(both)
    def function(
        a: object = None, mode: object = "reduced", *, out: Array | None = None, **unknown: object
    ) -> object:
        if not (isinstance(mode, str) and mode == "r"):
            return both(a, mode, out=out, **unknown)
        given = None if out is None else _with_empty_q(a, out)
        return cast("QRResult[Array]", both(a, mode, out=given, **unknown)).R

    return cast("_Qr", function)


@_with_r_alone
@one_call
def qr(
    a: Matrices[ArrayT],
    mode: Annotated[str, Attribute(choices=("reduced", "complete", "r"))] = "reduced",
    *,
    out: tuple[ArrayLike, ArrayLike] | ArrayLike | None = None,
) -> QRResult[ArrayT]:
    """Orthonormal columns Q and an upper triangular R, for which `Q @ R` is `a`.

    The diagonal of R is real, and never negative. A matrix that is not finite gives NaN.

    Args:
        a: Shape (..., m, n), for k = min(m, n) up to 64. Integers give float64.
        mode: "reduced" gives Q k columns, and "complete" gives it m. "r" returns R alone.
        out: A tuple of two arrays to write the results to, or for "r" one array.
    """


def infer(call: Call) -> tuple[Spec, ...]:
    a, mode = operands.small_input(call), call.attributes["mode"]
    (*batch, m, n), dtype = a.shape, result_dtype(a.dtype)
    k = m if mode == "complete" else min(m, n)
    return Spec((*batch, *((0, 0) if mode == "r" else (m, k))), dtype), Spec((*batch, k, n), dtype)


def _with_long_basis(rule: Callable[..., Sequence[Array]], a: Array, steps: Array) -> object:
    """Decompose with a thin basis, and complete that along the dynamic axis of `steps`."""
    q, r = rule(a, mode="reduced")
    return completed(q, steps), np.concatenate([r, np.zeros_like(q[len(r) :])])


def rearranged(own: BuiltIn, call: Call, outputs: Sequence[Spec]) -> Work | None:
    """A Q that is too large for an item is written a column at a time."""
    a = call.inputs["a"]
    if not (call.attributes["mode"] == "complete" and is_long(a.shape[-2])):
        return None
    operator = own.variant(_with_long_basis, "(m,n),(t)->(m,t),(m,n)", *call.attributes.items())
    return long_work(operator, a, outputs)


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    found = conventions.qr(inputs["a"], call.attributes["mode"])
    return found if isinstance(found, tuple) else (found[..., :0, :0], found)


def error(call: Call, inputs: Mapping[str, Array], results: Sequence[Array], _: object) -> float:
    """Judge by the matrix that the results make, and by orthogonality."""
    a, (q, r) = inputs["a"], results
    if np.tril(r, -1).any():
        return np.inf
    if call.attributes["mode"] == "r":
        return misfit(adjoint(r) @ r, adjoint(a) @ a)
    return float(np.max([misfit(q @ r, a), skewness(q)]))


def samples() -> Samples:
    cases = (
        matrix_case(3, 70, 4, 3),  # unrolled
        matrix_case(37, 30, 7, dtype="complex128", mode="complete"),  # in loops
        matrix_case(11, 5, 9, mode="r"),
        matrix_case(5, 3, 0, mode="complete"),
    )
    return Samples(cases, operands.refusals(), (matrix_case(10_000, 16, 8),))


QR = BuiltIn(lambda _: "(m,n)->(p,q),(k,n)", rearranged).define(
    qr,
    Operand(RESULTS, name="Q"),
    Operand(RESULTS, name="R"),
    infer=infer,
    reference=reference,
    own_measure=error,
    flops=functools.partial(operands.flops, 4),
    make_samples=samples,
)
