"""Operators by name. Each is imported when it is first asked for."""

from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.forking import import_whole
from dynops.core.operator import Operator

BUILT_IN = ("stft", "matmul", "convert_layout")


def find_operator(operator: str | Operator) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if operator is None:
        raise MissingArgumentError("plan: operator is required, but missing.")
    if not isinstance(operator, str) or operator not in BUILT_IN:
        raise InvalidValueError(
            f"plan: there is no operator {operator!r}. The operators are: {', '.join(BUILT_IN)}."
        )
    found: Operator = import_whole(f"dynops.ops.{operator}.op").OPERATOR
    return found
