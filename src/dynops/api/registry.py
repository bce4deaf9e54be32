"""Operators by name. Each is imported when it is first asked for."""

from dynops.core.errors import InvalidValueError, MissingArgumentError
from dynops.core.forking import import_whole
from dynops.core.operator import Operator

BUILT_IN = {  # each one's folder, and the name of its record there
    "stft": ("stft", "OPERATOR"),
    "logdet": ("logdet", "LOGDET"),
    "slogdet": ("logdet", "SLOGDET"),
    "matmul": ("matmul", "OPERATOR"),
    "convert_layout": ("convert_layout", "OPERATOR"),
}


def find_operator(operator: str | Operator) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if operator is None:
        raise MissingArgumentError("plan: operator is required, but missing.")
    if not isinstance(operator, str) or operator not in BUILT_IN:
        raise InvalidValueError(
            f"plan: there is no operator {operator!r}. The operators are: {', '.join(BUILT_IN)}."
        )
    folder, record = BUILT_IN[operator]
    found: Operator = getattr(import_whole(f"dynops.ops.{folder}.op"), record)
    return found
