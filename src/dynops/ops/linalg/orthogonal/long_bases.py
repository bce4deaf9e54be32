"""Square bases that are too large for an item. They are written along a dynamic axis."""

import numpy as np

from dynops.compiler.items.control import scan
from dynops.core.dtypes import Array
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.items import adjoint


def steps_for(a: Spec) -> tuple[int, Spec]:
    """An operand that is never read. It gives the dynamic axis the length of a's long side."""
    return 0, Spec([max(a.shape[-2:])], a.dtype, [0])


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
