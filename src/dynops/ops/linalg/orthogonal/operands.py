"""The matrices that the decompositions accept, and how `verify` judges their results."""

import math
from typing import Annotated

import numpy as np

from dynops.compiler.items.recording import MOST_ELEMENTS
from dynops.core.dtypes import Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.measures import rms
from dynops.core.operator import Case, Refusal
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize.built_in import in_pytorch
from dynops.kit.vectorize.operator import DTYPE_HINT, DTYPES
from dynops.ops.linalg.batch.items import adjoint as adjoint
from dynops.ops.linalg.batch.operands import matrix_case
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

LONGEST_SHORT_SIDE, MOST_ENTRIES = 64, MOST_ELEMENTS // 2

Matrices = Annotated[ArrayT | NumpyLike, Operand(DTYPES, min_rank=2, dtype_hint=DTYPE_HINT)]
Columns = Annotated[ArrayLike, Operand(DTYPES, min_rank=1, dtype_hint=DTYPE_HINT)]


def small_input(call: Call) -> Spec:
    """Return the input `a`, after checking that its matrices are within the limits."""
    name, a = call.operator, call.inputs["a"]
    m, n = a.shape[-2:]
    if (m > LONGEST_SHORT_SIDE and n > LONGEST_SHORT_SIDE) or m * n > MOST_ENTRIES:
        library = "scipy" if name == "expm" else "numpy"
        raise InvalidValueError(
            f"{name}: a has shape {a.shape}, but a matrix may have a shorter side of "
            f"{LONGEST_SHORT_SIDE} and {MOST_ENTRIES} entries at most. Use {library}.linalg.{name} "
            f"or {in_pytorch(name)}, which suit large matrices."
        )
    return a


def is_long(side: int) -> bool:
    """Whether a square matrix with this side is too large for an item to hold."""
    return side * side > MOST_ENTRIES


def flops(factor: int, call: Call) -> int:
    """The cost of an algorithm that takes a multiple of m n^2 operations, for n <= m."""
    a = call.inputs["a"]
    return factor * parts(a.dtype) ** 2 * a.size * min(a.shape[-2:])


def refusals() -> tuple[Refusal, ...]:
    """The calls that any decomposition of one input must refuse."""
    return (
        Refusal(Case((None,)), MissingArgumentError, "a is required"),
        Refusal(matrix_case(2, 2, dtype="float16"), InvalidTypeError, DTYPE_HINT),
        Refusal(matrix_case(4), InvalidValueError, "at least 2-D"),
        Refusal(matrix_case(65, 65), InvalidValueError, "which suit large matrices"),
    )


def misfit(found: Array, expected: Array) -> float:
    """The RMS over a batch of each matrix's relative error, divided by the root of its side.

    Rounding errors grow about so with the side, in LAPACK too.
    """
    if not np.isfinite(expected).all():
        return math.nan
    with np.errstate(all="ignore"):
        top = abs(expected).max((-2, -1), keepdims=True, initial=np.finfo(np.float64).tiny)
        error, size = (np.linalg.norm(x / top, axis=(-2, -1)) for x in (found - expected, expected))
        errors = np.nan_to_num(error / np.maximum(size, 1), nan=math.inf)
    return rms(errors) / math.sqrt(max(1, min(expected.shape[-2:])))


def values_misfit(found: Array, expected: Array) -> float:
    """The `misfit` of the diagonal matrices that hold some values."""
    return misfit(*(x[..., None] * np.eye(x.shape[-1]) for x in (found, expected)))


def skewness(basis: Array) -> float:
    """How far some columns are from orthonormal, as a `misfit`."""
    gram = adjoint(basis) @ basis
    return misfit(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape))
