"""x"""

from dynops.compiler import Bytes, Offset, Packed, Pointer, inline
from dynops.ops.linalg.batch.cpu.copying import Copier, Runs, Side, copy, lane_places, pack_runs
from dynops.ops.linalg.batch.cpu.field import Field, Lines
from dynops.ops.linalg.batch.cpu.items import Batch, find_item
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling
from dynops.ops.linalg.batch.settings import SquareBatch

GROUP = 4  # lines that share a pass, where a number takes one register


class Bundles(Batch):
    reader: Runs
    bundle: Offset


def group_size(field: Field) -> int:
    return GROUP // (field.parts * field.registers)


def group(field: Field, first: Bytes, pitch: int) -> Lines:
    return tuple(first + line * pitch for line in range(group_size(field)))


@inline
def bundle_places(
    g: Batch,
    field: Field,
    r: Runs,
    operands: Pointer[Bytes],
    operand: int,
    start: int,
    offset: int = 0,
) -> Pointer[Bytes]:
    """Of each lane's item, in one of `find_item`'s operands. Spare lanes repeat the last item."""
    count = min(field.lanes, g.count - start)
    first = find_item(g, operands, start)[operand] + offset
    places = lane_places(field, first, r.lane_stride, count)
    if not r.is_evenly_spaced:
        for lane in range(1, count):
            places[lane] = find_item(g, operands, start + lane)[operand] + offset
        for lane in range(count, field.lanes):
            places[lane] = places[count - 1]
    return places


def lane_stride(p: SquareBatch, operand: int) -> int | None:
    """The stride from one item of an operand to the next, or None if it varies."""
    return p.axes[0].strides[operand] if len(p.axes) == 1 else None


def bundle_sides(field: Field, n: int, row_stride: int, column_stride: int) -> tuple[Side, Side]:
    return (n, row_stride, n * field.nbytes), (n, column_stride, field.nbytes)


@inline
def read_bundle(
    g: Bundles, field: Field, operands: Pointer[Bytes], start: int, bundle: Bytes
) -> None:
    copy(g.reader, field, bundle_places(g, field, g.reader, operands, 0, start), bundle)


def bundle_reader(t: BatchTiling) -> Packed:
    sides = bundle_sides(t.field, t.a.n, t.a.row_stride, t.a.column_stride)
    return pack_runs(Copier(t.field, t.a.stored), *sides, lane_stride(t.a, 0))
