"""The solution of a triangular system."""

from __future__ import annotations

from dynops.bindings.functions import one_call
from dynops.core.errors import MissingArgumentError
from dynops.core.operator import Refusal, Samples
from dynops.ops.linalg.batch.operands import Columns, Matrices
from dynops.ops.linalg.substitution.operators import (
    solution_flops,
    solution_samples,
    solver,
    system_case,
)
from dynops.ops.linalg.substitution.settings import solution_specs
from dynops.runtime.arrays import ArrayLike, ArrayT


@one_call
def solve_triangular(
    a: Matrices[ArrayT],
    b: Columns,
    *,
    upper: bool,
    unitriangular: bool = False,
    check: bool = True,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`solve` for a triangular `a`, by substitution alone. The other triangle is ignored.

    Args:
        a: Shape (..., n, n). It is singular if there is a zero on its diagonal.
        b: As for `solve`.
        upper: Which triangle to use.
        unitriangular: Take the diagonal to be ones, whatever it holds.
        check: As for `inv`.
        out: An array to write the result to, with any strides.
    """


def samples() -> Samples:
    cases, refusals, workloads, _ = solution_samples(upper=False)
    unit = system_case((20, 5, 5), (5, 3), upper=True, unitriangular=True)
    no_upper = Refusal(system_case((2, 2), (2,)), MissingArgumentError, "upper is required")
    return Samples([*cases, unit], [*refusals, no_upper], workloads)


SOLVE_TRIANGULAR = solver(
    solve_triangular, infer=solution_specs, flops=solution_flops, make_samples=samples
)
