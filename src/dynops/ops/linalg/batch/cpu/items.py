"""Finding one item of the batch: a matrix, and what belongs to it in the other operands."""

from dynops.compiler import Bytes, Pointer, Record, inline
from dynops.runtime.cpu.batches import Axis, locate


class Batch(Record):
    """Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
    count: int
    n: int
    row_stride: int
    column_stride: int
    workspace: int  # its place among the operands, after the outputs
    is_watched: int  # whether the counter at the start of the workspace can abandon a fallback
    failure: int  # the offset of the first failure's counter in the workspace, or UNCHECKED


@inline
def find_item(g: Batch, operands: Pointer[Bytes], item: int) -> tuple[Bytes, Bytes, Bytes]:
    """A matrix, its place in the next operand, and that in the last."""
    in_a, in_first, in_second = locate(g.axes, item)
    return operands[0] + in_a, operands[1] + in_first, operands[g.workspace - 1] + in_second
