"""Bundles of small matrices, with one matrix in each lane of a vector.

A bundle is stored row by row, as n x n vectors. The lanes strategies run a scalar algorithm on it,
and so handle all its matrices at once. In a ragged last bundle, spare lanes repeat the last matrix.
"""

from dynops.compiler import Bytes, Offset, Packed, Pointer, inline
from dynops.ops.linalg.batch.cpu.copying import Copier, Runs, Side, copy, lane_addresses, pack_runs
from dynops.ops.linalg.batch.cpu.field import Field, Lines
from dynops.ops.linalg.batch.cpu.matrices import Batch, find_item
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling
from dynops.ops.linalg.batch.settings import IN_A, SquareBatch

GROUP = 4  # lines that share a pass, where a number takes one register


class Bundles(Batch):
    """The arguments of a kernel that works on bundles."""

    reader: Runs  # copies the caller's matrices into the bundle
    bundle: Offset  # in the scratch


def group_size(field: Field) -> int:
    """How many rows or columns share a pass. Wider numbers leave registers for fewer."""
    return GROUP // (field.parts * field.registers)


def group(field: Field, first: Bytes, pitch: int) -> Lines:
    """The addresses of a group of lines that lie `pitch` apart."""
    return tuple(first + line * pitch for line in range(group_size(field)))


@inline
def copy_items(
    g: Batch,
    field: Field,
    r: Runs,
    operands: Pointer[Bytes],
    operand: int,
    start: int,
    buffer: Bytes,
    offset: int = 0,
) -> None:
    """Copy between a buffer and an operand's items from `start` on, with one in each lane.

    `operand` is IN_A, IN_B or IN_OUT, and the copy begins `offset` bytes into each item.
    """
    count = min(field.lanes, g.count - start)
    first = find_item(g, operands, start)[operand] + offset
    addresses = lane_addresses(field, first, r.lane_stride, count)
    if not r.is_evenly_spaced:
        for lane in range(1, count):
            addresses[lane] = find_item(g, operands, start + lane)[operand] + offset
        for lane in range(count, field.lanes):
            addresses[lane] = addresses[count - 1]
    copy(r, field, addresses, buffer)


def pack_items(a: SquareBatch, c: Copier, operand: int, rows: Side, columns: Side) -> Packed:
    """Describe a copy for `copy_items`."""
    return pack_runs(c, rows, columns, a.axes[0].strides[operand] if len(a.axes) == 1 else None)


def pack_bundle(a: SquareBatch, c: Copier, operand: int, row: int, column: int) -> Packed:
    """Describe a copy of a whole bundle, given the strides of the operand's rows and columns."""
    nbytes = c.field.nbytes
    return pack_items(a, c, operand, (a.n, row, a.n * nbytes), (a.n, column, nbytes))


def bundle_reader(t: BatchTiling) -> Packed:
    """Describe the copy of the caller's matrices into the bundle."""
    return pack_bundle(t.a, Copier(t.field, t.a.stored), IN_A, t.a.row_stride, t.a.column_stride)
