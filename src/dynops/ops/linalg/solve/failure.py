"""The error for a matrix that has no inverse or no Cholesky factor."""

from typing import NamedTuple

import numpy as np

from dynops.core.errors import LinAlgError
from dynops.core.prototype import Call

SINGULAR, NOT_DEFINITE = "is singular", "is not positive definite"


class Failure(NamedTuple):
    operator: str
    fault: str
    batch: tuple[int, ...]  # of `a`, with 1 for an axis that the kernels do not count

    def error(self, item: int) -> LinAlgError:
        index = tuple(map(int, np.unravel_index(item, self.batch)))
        return error_at(self.operator, self.fault, index)


def error_at(operator: str, fault: str, index: tuple[int, ...]) -> LinAlgError:
    culprit = f"a[{', '.join(map(str, index))}]" if index else "a"
    error = LinAlgError(
        f"{operator}: {culprit} {fault}. With check=False, such a matrix gives NaN instead."
    )
    error.index = index
    return error


def failure_of(name: str, call: Call, fault: str, batch: tuple[int, ...]) -> Failure | None:
    return Failure(name, fault, batch) if call.attributes.get("check") else None
