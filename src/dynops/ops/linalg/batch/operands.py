"""The operands that the family's operators accept, and sample calls and data for them."""

import math
from typing import Annotated

import numpy as np

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, Array, parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.prototype import Call, Operand
from dynops.core.spec import MAYBE_CONJUGATE, Spec
from dynops.ops.linalg.batch.settings import result_dtype
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

FLOATS = ("float32", "float64")
RESULTS = (*FLOATS, *COMPLEXES)
ENTRIES = (*REALS, *COMPLEXES, *INTEGERS, "bool")
Matrices = Annotated[ArrayT | NumpyLike, Operand(ENTRIES, min_rank=2, formats=MAYBE_CONJUGATE)]
Columns = Annotated[ArrayLike, Operand(ENTRIES, min_rank=1, formats=MAYBE_CONJUGATE)]


def near_identity(uniform: Array) -> Array:
    """Make matrices that are well conditioned, as are their triangles, from random entries.

    The entries may be of any size, as long as they are spread around zero. Integers give a
    positive definite matrix of integers instead, with a heavy diagonal.
    """
    if uniform.dtype.kind in "biu":
        below = np.tril(np.sign(uniform.astype(int)), -1) * (uniform.dtype.kind != "b")
        diagonal = np.eye(n := uniform.shape[-1], dtype=int) * math.ceil(3 * math.sqrt(n))
        return np.asarray(below + below.swapaxes(-1, -2) + diagonal)
    n, wide = uniform.shape[-1], uniform.astype(np.result_type(result_dtype(uniform.dtype), "f8"))
    return np.asarray(np.eye(n) + wide / (2 * np.sqrt(n) * abs(wide).max(initial=1)))


def matrix_case(*shape: int, dtype: str = "float32", **attributes: bool | str) -> Case:
    return Case((Spec(shape, dtype),), attributes)


def matrix_refusals() -> tuple[Refusal, ...]:
    """The calls that any operator with one input must refuse."""
    return (
        Refusal(Case((None,)), MissingArgumentError, "a is required"),
        Refusal(matrix_case(2, 2, dtype="U1"), InvalidTypeError, "a has dtype <U1"),
        Refusal(matrix_case(4), InvalidValueError, "at least 2-D"),
        Refusal(matrix_case(2, 3), InvalidValueError, "must be equally long"),
        Refusal(matrix_case(0, 3), InvalidValueError, "must be equally long"),
        Refusal(matrix_case(3, 3, 100), InvalidValueError, "If the batch is last"),
    )


def cubic_flops(thirds: int, call: Call) -> int:
    """The cost of an algorithm that takes so many thirds of n^3 operations for a real matrix."""
    a = call.inputs["a"]
    return thirds * parts(a.dtype) ** 2 * a.size * a.shape[-1] // 3
