"""The inverse of a matrix."""

from __future__ import annotations

from functools import partial

from dynops.bindings.functions import one_call
from dynops.core.operator import Samples
from dynops.ops.linalg.batch.operands import Matrices, cubic_flops, matrix_case, matrix_refusals
from dynops.ops.linalg.batch.settings import square_result
from dynops.ops.linalg.substitution.operators import solver
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def inv(a: Matrices[ArrayT], *, check: bool = True, out: ArrayLike | None = None) -> ArrayT:
    """The inverse of each matrix.

    Args:
        a: Shape (..., n, n), with any strides. Halves give float32, and integers float64.
        check: Whether a singular matrix raises a `numpy.linalg.LinAlgError` that names the first.
            If not, that matrix alone gives NaN, and a GPU is not waited for.
        out: An array to write the result to, with any strides.

    Returns:
        The shape of `a`: a tensor if that is one, else a NumPy array.
    """


def samples() -> Samples:
    cases = (
        matrix_case(4, 4),  # lanes, across columns
        matrix_case(3, 70, 3, 3),  # lanes
        matrix_case(37, 11, 11, dtype="complex128"),
        matrix_case(5, 0, 0),
        matrix_case(7, 61, 61),  # resident
        matrix_case(201, 201, dtype="float64"),  # blocked
    )
    return Samples(cases, matrix_refusals(), [matrix_case(10_000, 16, 16)])


INV = solver(inv, infer=square_result, flops=partial(cubic_flops, 6), make_samples=samples)
