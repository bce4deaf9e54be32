"""Sample calls that reach each of logdet's paths, and calls that it must refuse."""

from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, Refusal
from dynops.core.spec import Spec


def _case(*shape: int, dtype: str = "float32") -> Case:
    return Case((Spec(shape, dtype),))


CASES = (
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

WORKLOADS = (_case(2000, 24, 24),)

REFUSALS = (
    Refusal(Case((None,)), MissingArgumentError, "a is required"),
    Refusal(_case(2, 2, dtype="U1"), InvalidTypeError, "a has dtype <U1"),
    Refusal(_case(4), InvalidValueError, "at least 2-D"),
    Refusal(_case(2, 3), InvalidValueError, "must be equally long"),
    Refusal(_case(0, 3), InvalidValueError, "must be equally long"),
    Refusal(_case(3, 3, 100), InvalidValueError, "If the batch is last"),
)
