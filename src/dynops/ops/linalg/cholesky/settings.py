"""A call as a batch of lower factors."""

from dynops.core.batches import merge_axes
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.failure import failure_of
from dynops.ops.linalg.batch.settings import SquareBatch, square_batch


def resolve(call: Call, outputs: tuple[Spec, ...]) -> tuple[SquareBatch, tuple[int, ...]]:
    """Return the matrices, and the strides of a row and a column of the result.

    For an upper factor both are transposed, so the kernels only ever find lower factors.
    """
    a, (out,), order = call.inputs["a"], outputs, -1 if call.attributes["upper"] else 1
    axes = merge_axes(a.shape[:-2], a.strides[:-2], out.strides[:-2], out.strides[:-2])
    matrices = square_batch(call, outputs, axes, failure_of(call, a.shape[:-2]))
    row, column = a.strides[-2:][::order]
    return matrices._replace(row_stride=row, column_stride=column), out.strides[-2:][::order]
