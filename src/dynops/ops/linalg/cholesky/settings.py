"""A call as a batch of lower factors."""

from typing import NamedTuple

from dynops.core.batches import merge_axes
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.logdet.settings import SquareBatch, square_batch
from dynops.ops.linalg.solve.failure import NOT_DEFINITE, Failure, failure_of


class CholeskySettings(NamedTuple):
    a: SquareBatch
    out_strides: tuple[int, ...]  # of a row and a column
    failure: Failure | None


def resolve(call: Call, out: Spec) -> CholeskySettings:
    """The upper factor is the transpose of the transpose's lower one."""
    a, turn = call.inputs["a"], -1 if call.attributes["upper"] else 1
    axes = merge_axes(a.shape[:-2], a.strides[:-2], out.strides[:-2], out.strides[:-2])
    row, column = a.strides[-2:][::turn]
    return CholeskySettings(
        square_batch("cholesky", a, axes, 2)._replace(row_stride=row, column_stride=column),
        out.strides[-2:][::turn],
        failure_of("cholesky", call, NOT_DEFINITE, a.shape[:-2]),
    )
