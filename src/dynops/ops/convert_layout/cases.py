"""Sample conversions that reach each path, and calls that must be refused."""

from typing import Any

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec


def _case(shape: tuple[int, ...], dtype: str, source: str, target: str, **more: Any) -> Case:
    return Case((Spec(shape, dtype),), {"source": source, "target": target, **more})


CASES = (
    _case((2, 70, 37, 41), "float32", "NCHW", "NHWC"),
    _case((2, 37, 41, 70), "float16", "NHWC", "NCHW"),
    _case((2, 3, 101, 99), "int8", "NCHW", "NHWC"),
    _case((2, 101, 99, 3), "float32", "NHWC", "NCHW"),
    _case((2, 35, 21, 23), "float16", "NCHW", "NC1HWC0"),
    _case((2, 21, 23, 35), "float64", "NHWC", "NC1HWC0", c0=8),
    _case((2, 3, 21, 23, 16), "float32", "NC1HWC0", "NCHW", channels=41),
)

WORKLOADS = (
    _case((8, 64, 56, 56), "float32", "NCHW", "NHWC"),
    _case((8, 256, 28, 28), "float16", "NCHW", "NC1HWC0"),
)

REFUSALS = (
    Refusal(Case((Spec((1,) * 4, "float32"),)), MissingArgumentError, "source is required"),
    Refusal(_case((1,) * 4, "U1", "NCHW", "NHWC"), InvalidTypeError, "x has dtype <U1"),
    Refusal(_case((1,) * 5, "int8", "NCHW", "NHWC"), InvalidValueError, "has 4 axes"),
    Refusal(_case((1,) * 4, "int8", "NCHW", "nhwc"), InvalidValueError, "'NHWC'"),
    Refusal(_case((1,) * 4, "int8", "NCHW", "NC1HWC0", c0=0), InvalidValueError, "at least 1"),
    Refusal(_case((1,) * 4, "int8", "NCHW", "NHWC", channels=3), InvalidValueError, "x has 1"),
    Refusal(_case((1, 1, 1, 1, 16), "int8", "NC1HWC0", "NCHW"), MissingArgumentError, "channels"),
    Refusal(
        _case((1, 1, 1, 1, 8), "int8", "NC1HWC0", "NCHW", channels=8), InvalidValueError, "c0=8"
    ),
    Refusal(
        _case((1, 2, 1, 1, 16), "int8", "NC1HWC0", "NCHW", channels=16),
        InvalidValueError,
        "x has 2",
    ),
)
