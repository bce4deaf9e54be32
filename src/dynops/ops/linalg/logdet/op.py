"""Determinants and their logarithms."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import numpy as np

from dynops.bindings.functions import one_call
from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.measures import median_error
from dynops.core.operator import Case, OpDef, Reference, Refusal, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.ops.linalg.logdet.settings import SlogdetResult, result_dtype, result_specs
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

FLOATS = ("float32", "float64")
RESULTS = (*FLOATS, *COMPLEXES)
ENTRIES = (*REALS, *COMPLEXES, *INTEGERS, "bool")
Matrices = Annotated[ArrayT | NumpyLike, Operand(ENTRIES, min_rank=2)]


@one_call
def logdet(a: Matrices[ArrayT], *, out: ArrayLike | None = None) -> ArrayT:
    """The logarithm of each matrix's determinant: -inf if that is zero, NaN if it is negative.

    Args:
        a: Shape (..., n, n), with any strides. Halves give float32, and integers float64.
            A complex matrix gives the complex logarithm.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (...): a tensor if `a` is one, else a NumPy array, or a scalar for one matrix.
    """


@one_call
def slogdet(
    a: Matrices[ArrayT], *, out: tuple[ArrayLike, ArrayLike] | None = None
) -> SlogdetResult[ArrayT]:
    """Each determinant as `sign * exp(logabsdet)`. A singular matrix gives (0, -inf).

    Args:
        a: As for `logdet`. The sign of a complex matrix is a complex number of modulus 1.
        out: A tuple of two arrays to write the results to.
    """


@one_call
def det(a: Matrices[ArrayT], *, out: ArrayLike | None = None) -> ArrayT:
    """Each matrix's determinant. It overflows or underflows only if the result itself does.

    Args:
        a: As for `logdet`.
        out: An array to write the result to, with any strides.
    """


def flops(call: Call) -> int:
    a = call.inputs["a"]
    return 2 * parts(a.dtype) ** 2 * a.size * a.shape[-1] // 3


def reference(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.linalg.slogdet(inputs["a"])))


def baseline(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
    """The textbook LU, in the precision of the input. NumPy's own always works in float64."""
    *batch, n, _ = inputs["a"].shape
    a = inputs["a"].reshape(int(np.prod(batch)), n, n).astype(np.result_type(inputs["a"], "f4"))
    each, sign = np.arange(len(a)), np.ones(len(a), a.dtype)
    for k in range(n):
        row = k + abs(a[:, k:, k]).argmax(-1)
        a[each, row], a[each, k] = a[each, k], a[each, row]
        sign *= np.where(row == k, 1, -1) * np.sign(a[:, k, k])
        lower = a[:, k + 1 :, k] / np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None]
        a[:, k + 1 :, k + 1 :] -= lower[:, :, None] * a[:, None, k, k + 1 :]
    return sign.reshape(batch), np.log(abs(a.diagonal(0, 1, 2))).sum(-1).reshape(batch)


def unsigned(signed: Reference) -> Reference:
    """The same for logdet, from one for slogdet."""

    def joined(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        sign, log = signed(call, inputs)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (np.asarray(np.log(sign) + log),)

    return joined


def exponential(signed: Reference) -> Reference:
    """The same for det."""

    def joined(call: Call, inputs: Mapping[str, Array]) -> tuple[Array, ...]:
        sign, log = signed(call, inputs)
        with np.errstate(over="ignore", invalid="ignore"):
            return (np.asarray(sign * np.exp(log)),)

    return joined


def near_identity(uniform: Array) -> Array:
    """Well conditioned, as are its triangles. From entries of any size around zero."""
    n, wide = uniform.shape[-1], uniform.astype(np.result_type(result_dtype(uniform.dtype), "f8"))
    return np.asarray(np.eye(n) + wide / (2 * np.sqrt(n) * abs(wide).max(initial=1)))


def _case(*shape: int, dtype: str = "float32") -> Case:
    return Case((Spec(shape, dtype),))


def samples() -> Samples:
    cases = (
        _case(4, 4),  # lanes
        _case(3, 70, 3, 3),
        _case(1000, 11, 11, dtype="float64"),
        _case(19, 17, 17),
        _case(37, 6, 6, dtype="complex64"),
        _case(5, 0, 0),
        _case(21, 53, 53),  # resident
        _case(3, 64, 64, dtype="float64"),
        _case(5, 300, 300),  # blocked
        _case(401, 401, dtype="float64"),
    )
    refusals = (
        Refusal(Case((None,)), MissingArgumentError, "a is required"),
        Refusal(_case(2, 2, dtype="U1"), InvalidTypeError, "a has dtype <U1"),
        Refusal(_case(4), InvalidValueError, "at least 2-D"),
        Refusal(_case(2, 3), InvalidValueError, "must be equally long"),
        Refusal(_case(0, 3), InvalidValueError, "must be equally long"),
        Refusal(_case(3, 3, 100), InvalidValueError, "If the batch is last"),
    )
    workloads = (_case(2000, 24, 24),)
    return Samples(cases, refusals, workloads)


_SHARED = {"flops": flops, "make_samples": samples, "measure": median_error}
LOGDET = OpDef.built_in(
    logdet,
    Operand(RESULTS),
    infer=lambda call: result_specs("logdet", call)[:1],
    reference=unsigned(reference),
    baseline=unsigned(baseline),
    **_SHARED,
)
SLOGDET = OpDef.built_in(
    slogdet,
    Operand(RESULTS, name="sign"),
    Operand(FLOATS, name="logabsdet"),
    infer=partial(result_specs, "slogdet"),
    reference=reference,
    baseline=baseline,
    **_SHARED,
)
DET = OpDef.built_in(
    det,
    Operand(RESULTS),
    infer=lambda call: result_specs("det", call)[:1],
    reference=exponential(reference),
    baseline=exponential(baseline),
    generators={"a": near_identity},  # whose determinants are in range
    **_SHARED,
)
