"""Finding one item of the batch: a matrix, and what belongs to it in the other operands."""

from typing import NamedTuple

from dynops.compiler import Bytes, Pointer, Record, inline
from dynops.ops.linalg.batch.cpu.field import Field, Number
from dynops.ops.linalg.batch.settings import Stored
from dynops.runtime.cpu.batches import Axis, locate


class Batch(Record):
    """The arguments that every kernel of the family takes. Each strategy adds its own."""

    axes: Pointer[Axis]
    count: int  # how many items the batch has
    n: int  # the order of each matrix
    row_stride: int  # of `a`, in bytes, as is the next
    column_stride: int
    workspace: int  # the workspace's index among the operands, after the outputs
    is_watched: int  # whether the counter at the start of the workspace can abandon a fallback
    failure: int  # the offset of the first failure's counter in the workspace, or UNCHECKED


@inline
def find_item(g: Batch, operands: Pointer[Bytes], item: int) -> tuple[Bytes, Bytes, Bytes]:
    """Return the addresses of an item in `a`, in the second operand and in the last one."""
    in_a, in_first, in_second = locate(g.axes, item)
    return operands[0] + in_a, operands[1] + in_first, operands[g.workspace - 1] + in_second


class Matrix(NamedTuple):
    """One of the caller's matrices, for slow paths that read it an entry at a time."""

    g: Batch
    scalar: Field  # the field with one lane that entries are converted to
    stored: Stored
    entries: Bytes

    def entry(self, row: int, column: int) -> Number:
        offset = row * self.g.row_stride + column * self.g.column_stride
        return self.scalar.read(self.entries + offset, self.stored)

    def size(self, row: int, column: int) -> int:
        """The magnitude of an entry, which is 0 only for a zero."""
        size: int = self.scalar.magnitude(self.entry(row, column))[0]
        return size
