"""Square bases that are too large for an item. They are written along a dynamic axis."""

from collections.abc import Sequence

import numpy as np

from dynops.compiler.items.control import scan
from dynops.core.dtypes import Array
from dynops.core.spec import Spec
from dynops.kit.vectorize.jobs import Work, work_on
from dynops.kit.vectorize.operator import ItemOperator
from dynops.ops.linalg.batch.items import adjoint
from dynops.ops.linalg.orthogonal.operands import MOST_ENTRIES


def is_long(side: int) -> bool:
    """Whether a square matrix with this side is too large for an item to hold."""
    return side * side > MOST_ENTRIES


def long_work(operator: ItemOperator, a: Spec, outputs: Sequence[Spec]) -> Work:
    """The work of an operator whose second input, never read, has the length of a's long side."""
    steps = Spec([max(a.shape[-2:])], a.dtype, [0])
    return work_on(operator, [(0, a), (0, steps), *enumerate(outputs, 1)])


def completed(thin: Array, steps: Array) -> Array:
    """Extend orthonormal columns to a square matrix, a column for each step of a dynamic axis.

    The new columns are those of the block reflection that takes `thin` into its top square.
    """
    m, n = thin.shape
    u, s, vh = np.linalg.svd(np.nan_to_num(thin[:n]))  # a NaN must raise nothing here
    directions = np.concatenate([thin[:n] + u @ vh, thin[n:]])
    weighted = directions @ (adjoint(vh) / (1 + s) @ vh)

    def column(j: int, _: object) -> tuple[int, Array]:
        unit = (np.arange(m) == j).astype(s.dtype)
        return j + 1, np.where(j < n, thin @ unit[:n], unit - weighted @ (unit @ thin).conj())

    columns: Array = scan(column, 0, steps)[1]
    return columns.T
