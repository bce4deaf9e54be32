"""The error for a matrix that has no inverse or no Cholesky factor."""

from typing import NamedTuple

import numpy as np

from dynops.core.errors import LinAlgError
from dynops.core.prototype import Call


class Failure(NamedTuple):
    """How to report a matrix that fails, given its number in the flat batch."""

    operator: str
    batch: tuple[int, ...]  # of `a`, with 1 for an axis that the kernels do not count

    def error(self, item: int) -> LinAlgError:
        index = tuple(map(int, np.unravel_index(item, self.batch)))
        return error_at(self.operator, index)


def error_at(operator: str, index: tuple[int, ...]) -> LinAlgError:
    fault = "is not positive definite" if operator == "cholesky" else "is singular"
    culprit = f"a[{', '.join(map(str, index))}]" if index else "a"
    error = LinAlgError(
        f"{operator}: {culprit} {fault}. With check=False, such a matrix gives NaN instead."
    )
    error.index = index
    return error


def failure_of(call: Call, batch: tuple[int, ...]) -> Failure | None:
    """Return how to report a failure, or None if the caller passed `check=False`."""
    return Failure(call.operator, batch) if call.attributes["check"] else None
