"""Copying runs of a caller's entries into a buffer, one run in each lane, and back."""

from dynops.compiler import (
    Bytes,
    Packed,
    Pointer,
    Record,
    Routine,
    Value,
    inline,
    kernel,
    pack_record,
    simd,
)
from dynops.compiler.pointers import address_of, local_bytes, local_pointers
from dynops.compiler.system import call
from dynops.core.dtypes import DType
from dynops.ops.linalg.logdet.cpu.field import Field, Number, conjugate
from dynops.ops.linalg.logdet.settings import Stored

Side = tuple[int, int, int]  # a length, its stride in the caller's array, its pitch in the buffer
ONE_RUN: Side = (1, 0, 0)


class Runs(Record):
    """What each lane copies, and the routine that does it: `read_runs` or `write_runs`."""

    routine: int
    runs: int
    run_stride: int
    run_pitch: int
    length: int
    stride: int
    pitch: int
    is_evenly_spaced: int  # whether the lanes' places are, apart from spare ones that repeat
    lane_stride: int  # between them, if so


def piece_length(field: Field) -> int:
    """As many entries as fill a granule: loads and stores then do most of a transpose."""
    return field.vector.granule // field.parts


def read_piece(
    field: Field, stored: DType, sources: Pointer[Bytes], offset: int
) -> tuple[Number, ...]:
    granule = field.vector.granule
    narrow = field.vector.with_lanes(granule)
    loaded = [narrow.load_from(sources[lane] + offset, stored) for lane in range(field.lanes)]
    flat = simd.transpose([simd.concatenate(loaded[lane::granule]) for lane in range(granule)])
    return tuple(flat[start : start + field.parts] for start in range(0, granule, field.parts))


def write_piece(
    field: Field, stored: DType, targets: Pointer[Bytes], offset: int, numbers: list[Number]
) -> None:
    granule = field.vector.granule
    turned = simd.transpose([part for number in numbers for part in number])
    for lane in reversed(range(field.lanes)):
        own = simd.take(turned[lane % granule], lane - lane % granule, granule)
        simd.store_as(targets[lane] + offset, own, stored)


def gather(field: Field, stored: Stored, sources: Pointer[Bytes], offset: int) -> Number:
    entries = [field.single.read(sources[lane] + offset, stored) for lane in range(field.lanes)]
    return tuple(simd.concatenate(parts) for parts in zip(*entries, strict=True))


def scatter(
    field: Field, stored: DType, targets: Pointer[Bytes], offset: int, number: Number
) -> None:
    for lane in reversed(range(field.lanes)):
        own = tuple(simd.take(part, lane, 1) for part in number)
        field.single.write(targets[lane] + offset, own, stored)


def put(
    field: Field, numbers: tuple[Number, ...], target: Bytes, pitch: int, largest: Value
) -> Value:
    for index, number in enumerate(numbers):
        field.store(target + index * pitch, number)
        largest = simd.maximum(largest, field.magnitude(number))
    return largest


def fetch(field: Field, conjugates: bool, source: Bytes, pitch: int, count: int) -> list[Number]:
    numbers = [field.load(source + index * pitch) for index in range(count)]
    return [*map(conjugate, numbers)] if conjugates else numbers


@inline
def are_adjacent(r: Runs, field: Field, places: Pointer[Bytes], size: int) -> bool:
    span = address_of(places[field.lanes - 1]) - address_of(places[0])
    return r.is_evenly_spaced != 0 and r.lane_stride == size and span == (field.lanes - 1) * size


@kernel
def read_runs(
    r: Runs,
    sources: Pointer[Bytes],
    buffer: Bytes,
    length: int,
    largest_out: Bytes,
    *,
    field: Field,
    stored: Stored,
    measures: bool,
) -> None:
    size, piece, pitch = stored.nbytes, piece_length(field), r.pitch
    lanes_are_adjacent, largest = are_adjacent(r, field, sources, size), field.integers.splat(0)
    for run in range(r.runs):
        start, target = run * r.run_stride, buffer + run * r.run_pitch
        if stored.parts == field.parts and r.stride == size and length >= piece:
            for step in range(0, length, piece):
                index = min(step, length - piece)  # a ragged end overlaps the piece before
                numbers = read_piece(field, stored.dtype, sources, start + index * size)
                largest = put(field, numbers, target + index * pitch, pitch, largest)
        else:
            for index in range(length):
                if lanes_are_adjacent:
                    number = field.read(sources[0] + (start + index * r.stride), stored)
                else:
                    number = gather(field, stored, sources, start + index * r.stride)
                largest = put(field, (number,), target + index * pitch, pitch, largest)
    if measures:
        simd.store(largest_out, largest)


@kernel
def write_runs(
    r: Runs,
    targets: Pointer[Bytes],
    buffer: Bytes,
    length: int,
    *,
    field: Field,
    stored: DType,
    conjugates: bool,
) -> None:
    """Of lanes that share a target, the first is stored last."""
    size, piece, pitch = field.parts * stored.itemsize, piece_length(field), r.pitch
    lanes_are_adjacent = are_adjacent(r, field, targets, size)
    for run in range(r.runs):
        start, source = run * r.run_stride, buffer + run * r.run_pitch
        if r.stride == size and length >= piece:
            for step in range(0, length, piece):
                index = min(step, length - piece)
                numbers = fetch(field, conjugates, source + index * pitch, pitch, piece)
                write_piece(field, stored, targets, start + index * size, numbers)
        else:
            for index in range(length):
                (number,) = fetch(field, conjugates, source + index * pitch, pitch, 1)
                if lanes_are_adjacent:
                    field.write(targets[0] + (start + index * r.stride), number, stored)
                else:
                    scatter(field, stored, targets, start + index * r.stride, number)


def lane_places(field: Field, first: Bytes, stride: int, count: int) -> Pointer[Bytes]:
    """Spare lanes repeat the last of `count`."""
    places = local_pointers(field.lanes)
    for lane in range(field.lanes):
        places[lane] = first + simd.minimum(lane, count - 1) * stride
    return places


def read(
    r: Runs, field: Field, sources: Pointer[Bytes], buffer: Bytes, length: int | None = None
) -> Value:
    """Copy the runs in. A reader that measures returns each lane's largest magnitude.

    A length overrides the runs' own.
    """
    largest = local_bytes(field.vector.nbytes)
    call(r.routine, r, sources, buffer, r.length if length is None else length, largest)
    return field.integers.load(largest)


def write(r: Runs, targets: Pointer[Bytes], buffer: Bytes, length: int | None = None) -> None:
    call(r.routine, r, targets, buffer, r.length if length is None else length)


def _runs(routine: Routine, size: int, outer: Side, inner: Side, lane_stride: int | None) -> Packed:
    if outer[0] > 1 and (inner[0] == 1 or outer[1] == size != inner[1]):
        outer, inner = inner, outer
    (runs, run_stride, run_pitch), (length, stride, pitch) = outer, inner
    if (run_stride, run_pitch) == (length * stride, length * pitch):
        runs, length = 1, runs * length
    return pack_record(
        Runs,
        routine=routine,
        runs=runs,
        run_stride=run_stride,
        run_pitch=run_pitch,
        length=length,
        stride=stride,
        pitch=pitch,
        is_evenly_spaced=int(lane_stride is not None),
        lane_stride=lane_stride,
    )


def reader(
    field: Field,
    stored: Stored,
    outer: Side,
    inner: Side,
    lane_stride: int | None,
    *,
    measures: bool = False,
) -> Packed:
    routine = read_runs.compile(field=field, stored=stored, measures=measures)
    return _runs(routine, stored.nbytes, outer, inner, lane_stride)


def writer(
    field: Field,
    real: DType,
    outer: Side,
    inner: Side,
    lane_stride: int | None,
    conjugates: bool = False,
) -> Packed:
    routine = write_runs.compile(field=field, stored=real, conjugates=conjugates)
    return _runs(routine, field.parts * real.itemsize, outer, inner, lane_stride)
