"""Sample calls that reach each of matmul's paths, and calls that it must refuse."""

from collections.abc import Iterator
from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec

Shape = tuple[int, ...]


def _case(a: Shape, b: Shape, dtype: str = "float32", b_dtype: str = "", **attributes: Any) -> Case:
    return Case((Spec(a, dtype), Spec(b, b_dtype or dtype)), attributes)


_USUAL = (
    _case((131, 300), (300, 277)),  # blocked
    _case((300, 131), (277, 300), "float16", transpose_a=True, transpose_b=True),
    _case((2, 1, 50, 70), (3, 70, 150), "float64"),
    _case((3, 601), (601, 333), "float16"),  # streamed
    _case((3, 2500), (333, 2500), "float32", "float16", transpose_b=True),
    _case((500, 301), (301,)),
    _case((7, 601), (333, 601), "float16", transpose_b=True),  # narrow
    _case((100, 7, 5), (100, 5, 11)),  # small
    _case((100, 9, 33), (100, 6, 33), "float16", transpose_b=True, out_dtype="float32"),
    _case((21, 30_000), (30_000, 19)),  # deep
    _case((9000,), (9000,), "float64"),  # lanes
    _case((2, 0), (0, 3)),
)


class _Cases:
    """Made on demand: naming bfloat16 imports ml_dtypes, which takes up to two seconds."""

    def __iter__(self) -> Iterator[Case]:
        yield from _USUAL[:2]
        yield _case((40, 301), (301, 150), "bfloat16")  # paired, where the CPU can
        yield from _USUAL[2:]


CASES = _Cases()

WORKLOADS = (
    _case((1024, 1024), (1024, 1024), "float16"),
    _case((32, 4096), (4096, 4096), "float16"),
    _case((512, 512), (512, 512)),
)

REFUSALS = (
    Refusal(Case((Spec((2, 2), "float32"), None)), MissingArgumentError, "b is required"),
    Refusal(_case((2, 2), (2, 2), "int32"), InvalidTypeError, "a has dtype int32"),
    Refusal(_case((2, 2), (2, 2), b_dtype="complex64"), InvalidTypeError, "b has dtype complex64"),
    Refusal(_case((), (2, 2)), InvalidValueError, "at least 1-D"),
    Refusal(_case((2, 3), (4, 5)), InvalidValueError, "a has 3 columns, but b has 4 rows"),
    Refusal(_case((2, 3), (5, 3)), InvalidValueError, "Try transpose_b=True"),
    Refusal(_case((2, 1, 1), (3, 1, 1)), InvalidValueError, "do not broadcast"),
    Refusal(_case((2, 2), (2, 2), transpose_a=1), InvalidTypeError, "True or False"),
    Refusal(_case((2, 2), (2, 2), out_dtype="int8"), InvalidValueError, "'float32'"),
    Refusal(_case((2, 2), (2, 2), out_dtype="real"), InvalidTypeError, "must be a dtype"),
)
