"""The matrices that the decompositions accept, and sample calls on them."""

from typing import Annotated

from dynops.compiler.items.recording import MOST_ELEMENTS
from dynops.core.dtypes import parts
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal, Samples
from dynops.core.prototype import Call, Operand
from dynops.core.spec import Spec
from dynops.kit.vectorize.built_in import in_pytorch
from dynops.kit.vectorize.operator import DTYPE_HINT, DTYPES
from dynops.ops.linalg.batch.operands import matrix_case
from dynops.runtime.arrays import ArrayLike, ArrayT, NumpyLike

LONGEST_SHORT_SIDE, MOST_ENTRIES = 64, MOST_ELEMENTS // 2

Matrices = Annotated[ArrayT | NumpyLike, Operand(DTYPES, min_rank=2, dtype_hint=DTYPE_HINT)]
Columns = Annotated[ArrayLike, Operand(DTYPES, min_rank=1, dtype_hint=DTYPE_HINT)]


def small_input(call: Call) -> Spec:
    """Return the input `a`, after checking that its matrices are within the limits."""
    name, a = call.operator, call.inputs["a"]
    m, n = a.shape[-2:]
    is_too_long = m * n > MOST_ENTRIES or m > MOST_ENTRIES or n > MOST_ENTRIES  # even if empty
    if (m > LONGEST_SHORT_SIDE and n > LONGEST_SHORT_SIDE) or is_too_long:
        library = "scipy" if name == "expm" else "numpy"
        raise InvalidValueError(
            f"{name}: a has shape {a.shape}, but a matrix may have a shorter side of "
            f"{LONGEST_SHORT_SIDE} and {MOST_ENTRIES} entries at most. Use {library}.linalg.{name} "
            f"or {in_pytorch(name)}, which suit large matrices."
        )
    return a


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


def square_samples(timed_side: int, **attributes: str) -> Samples:
    """The samples of an operator on square matrices. One case has the attributes."""
    cases = (
        matrix_case(3, 70, 3, 3),  # unrolled
        matrix_case(37, 11, 11, dtype="complex128", **attributes),  # in loops
        matrix_case(5, 0, 0),
    )
    not_square = Refusal(matrix_case(2, 3), InvalidValueError, "must be equally long")
    timed = matrix_case(100_000, timed_side, timed_side)
    return Samples(cases, (*refusals(), not_square), (timed,))
