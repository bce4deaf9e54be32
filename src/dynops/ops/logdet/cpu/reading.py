"""Copying runs of a caller's entries into a buffer, one run in each lane."""

from dynops.compiler import Bytes, Packed, Pointer, Record, Value, kernel, pack_record, simd
from dynops.compiler.pointers import address_of
from dynops.core.dtypes import DType
from dynops.ops.logdet.cpu.field import Field, Number
from dynops.ops.logdet.settings import LogdetSettings

Side = tuple[int, int, int]  # a length, its stride in the caller's array, its pitch in the buffer


class Reader(Record):
    """Runs as `routine(reader, sources, buffer, largest)`, with a source for each lane."""

    routine: int
    runs: int
    run_stride: int
    run_pitch: int
    length: int
    stride: int
    pitch: int
    lane_stride: int  # between sources, unless they repeat the last; 0 if it varies


def piece_length(field: Field) -> int:
    """As many entries as fill a granule: the loads then do most of a transpose."""
    return field.vector.granule // field.parts


def read_piece(
    field: Field, stored: DType, sources: Pointer[Bytes], offset: int
) -> tuple[Number, ...]:
    granule = field.vector.granule
    narrow = field.vector.with_lanes(granule)
    loaded = [narrow.load_from(sources[lane] + offset, stored) for lane in range(field.lanes)]
    flat = simd.transpose([simd.concatenate(loaded[lane::granule]) for lane in range(granule)])
    return tuple(flat[start : start + field.parts] for start in range(0, granule, field.parts))


def gather(field: Field, stored: DType, sources: Pointer[Bytes], offset: int) -> Number:
    entries = [field.single.read(sources[lane] + offset, stored) for lane in range(field.lanes)]
    return tuple(simd.concatenate(parts) for parts in zip(*entries, strict=True))


def put(
    field: Field, numbers: tuple[Number, ...], target: Bytes, pitch: int, largest: Value
) -> Value:
    for index, number in enumerate(numbers):
        field.store(target + index * pitch, number)
        largest = simd.maximum(largest, field.magnitude(number))
    return largest


@kernel
def read_runs(
    r: Reader,
    sources: Pointer[Bytes],
    buffer: Bytes,
    largest_out: Bytes,
    *,
    field: Field,
    stored: DType,
) -> None:
    size, piece, pitch = field.parts * stored.itemsize, piece_length(field), r.pitch
    span = address_of(sources[field.lanes - 1]) - address_of(sources[0])
    lanes_are_adjacent = r.lane_stride == size and span == (field.lanes - 1) * size
    largest = field.integers.splat(0)
    for run in range(r.runs):
        start, target = run * r.run_stride, buffer + run * r.run_pitch
        if r.stride == size and r.length >= piece:
            for step in range(0, r.length, piece):
                index = min(step, r.length - piece)  # a ragged end overlaps the piece before
                numbers = read_piece(field, stored, sources, start + index * size)
                largest = put(field, numbers, target + index * pitch, pitch, largest)
        else:
            for index in range(r.length):
                if lanes_are_adjacent:
                    number = field.read(sources[0] + (start + index * r.stride), stored)
                else:
                    number = gather(field, stored, sources, start + index * r.stride)
                largest = put(field, (number,), target + index * pitch, pitch, largest)
    simd.store(largest_out, largest)


def reader(p: LogdetSettings, field: Field, outer: Side, inner: Side, lane_stride: int) -> Packed:
    if outer[0] > 1 and outer[1] == p.entry_bytes != inner[1]:
        outer, inner = inner, outer
    (runs, run_stride, run_pitch), (length, stride, pitch) = outer, inner
    if (run_stride, run_pitch) == (length * stride, length * pitch):
        runs, length = 1, runs * length
    return pack_record(
        Reader,
        routine=read_runs.compile(field=field, stored=p.stored),
        runs=runs,
        run_stride=run_stride,
        run_pitch=run_pitch,
        length=length,
        stride=stride,
        pitch=pitch,
        lane_stride=lane_stride,
    )
