"""Bundles of small matrices, with one matrix in each lane of a vector.

A bundle is stored row by row, as n x n vectors. The lanes strategies run a scalar algorithm on it,
and so handle all its matrices at once. In a ragged last bundle, spare lanes repeat the last matrix.
"""

from dynops.compiler import Bytes, Offset, Packed, Pointer, inline
from dynops.ops.linalg.batch.cpu.copying import Copier, Runs, Side, copy, lane_addresses, pack_runs
from dynops.ops.linalg.batch.cpu.field import Field, Lines
from dynops.ops.linalg.batch.cpu.items import Batch, find_item
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling
from dynops.ops.linalg.batch.settings import SquareBatch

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
def bundle_addresses(
    g: Batch,
    field: Field,
    r: Runs,
    operands: Pointer[Bytes],
    operand: int,
    start: int,
    offset: int = 0,
) -> Pointer[Bytes]:
    """Find each lane's item in one of `find_item`'s operands, from item `start` on.

    `operand` is 0 for `a`, 1 for the second operand and 2 for the last.
    """
    count = min(field.lanes, g.count - start)
    first = find_item(g, operands, start)[operand] + offset
    addresses = lane_addresses(field, first, r.lane_stride, count)
    if not r.is_evenly_spaced:
        for lane in range(1, count):
            addresses[lane] = find_item(g, operands, start + lane)[operand] + offset
        for lane in range(count, field.lanes):
            addresses[lane] = addresses[count - 1]
    return addresses


def lane_stride(a: SquareBatch, operand: int) -> int | None:
    """The stride from one item of an operand to the next, or None if it varies."""
    return a.axes[0].strides[operand] if len(a.axes) == 1 else None


def bundle_sides(field: Field, n: int, row_stride: int, column_stride: int) -> tuple[Side, Side]:
    """The rows and the columns of a bundle, as the two sides of a copy."""
    return (n, row_stride, n * field.nbytes), (n, column_stride, field.nbytes)


@inline
def read_bundle(
    g: Bundles, field: Field, operands: Pointer[Bytes], start: int, bundle: Bytes
) -> None:
    """Copy the matrices from item `start` on into the bundle."""
    copy(g.reader, field, bundle_addresses(g, field, g.reader, operands, 0, start), bundle)


def bundle_reader(t: BatchTiling) -> Packed:
    """Describe the copy that `read_bundle` runs."""
    sides = bundle_sides(t.field, t.a.n, t.a.row_stride, t.a.column_stride)
    return pack_runs(Copier(t.field, t.a.stored), *sides, lane_stride(t.a, 0))
