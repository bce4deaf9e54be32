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
    """Return an item's addresses in `a`, in the second operand and in the last output."""
    in_a, in_b, in_out = locate(g.axes, item)
    return operands[0] + in_a, operands[1] + in_b, operands[g.workspace - 1] + in_out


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
        return self.scalar.size(self.entry(row, column))


@inline
def is_triangle(a: Matrix, upper: bool) -> bool:
    """Whether a matrix is upper triangular, or with `upper=False` lower triangular."""
    for row in range(1, a.g.n):
        for column in range(row):
            if a.size(row, column) if upper else a.size(column, row):
                return False
    return True


@inline
def is_triangular(a: Matrix) -> bool:
    return is_triangle(a, upper=True) or is_triangle(a, upper=False)
