"""The solution of a linear system."""

from __future__ import annotations

from dynops.bindings.functions import one_call
from dynops.ops.linalg.batch.operands import Columns, Matrices
from dynops.ops.linalg.substitution.operators import solution_flops, solution_samples, solver
from dynops.ops.linalg.substitution.settings import solution_specs
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def solve(
    a: Matrices[ArrayT], b: Columns, *, check: bool = True, out: ArrayLike | None = None
) -> ArrayT:
    """The x for which `a @ x == b`, with the shapes and broadcasting of `numpy.linalg.solve`.

    Args:
        a: Shape (..., n, n).
        b: Shape (..., n, k), or (n,). For a batch of vectors, pass `b[..., None]`.
        check: As for `inv`.
        out: An array to write the result to, with any strides.

    Returns:
        Shape (..., n, k), or (..., n): a tensor if `a` is one, else a NumPy array.
    """


SOLVE = solver(solve, infer=solution_specs, flops=solution_flops, make_samples=solution_samples)
