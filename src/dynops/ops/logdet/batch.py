"""What all strategies know about the batch."""

from dynops.compiler import Bytes, Pointer, Record, inline
from dynops.ops.batches import Axis, locate


class Batch(Record):
    """Each strategy extends this with its own arguments."""

    axes: Pointer[Axis]
    count: int
    n: int
    row_stride: int
    column_stride: int
    is_signed: int  # whether there are two outputs, as in slogdet
    redo: int  # the routine in careful.py
    is_watched: int  # whether the counter at the start of the workspace can abandon it


@inline
def find_item(g: Batch, operands: Pointer[Bytes], item: int) -> tuple[Bytes, Bytes, Bytes]:
    """A matrix, and the places of its results."""
    in_a, in_first, in_second = locate(g.axes, item)
    return operands[0] + in_a, operands[1] + in_first, operands[2] + in_second
