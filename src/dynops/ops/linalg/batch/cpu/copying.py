"""Strided copies between a caller's array and a buffer of vectors, in either direction.

`copy_runs` gives each lane its own runs of entries: a whole matrix, a row or a column. Dense runs
are transposed in registers, a 128-bit granule at a time. Otherwise each vector is one load or store
if its lanes are adjacent in the array, and a gather or a scatter if not.

`copy_panel` lays any number of one matrix's columns across the lanes of several vectors.
"""

import functools
from dataclasses import dataclass, replace

from dynops.compiler import (
    Bytes,
    Packed,
    Pointer,
    Record,
    Routine,
    Value,
    kernel,
    pack_record,
    simd,
)
from dynops.compiler.pointers import address_of, local_bytes, local_pointers
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers, as_meant, conjugate
from dynops.ops.linalg.batch.settings import Stored

Side = tuple[int, int, int]  # a length, its stride in the caller's array, its pitch in the buffer
ONE_RUN: Side = (1, 0, 0)


class Runs(Record):
    """What each lane copies, and the routines that do it.

    A stride is a distance in the caller's array, and a pitch is one in the buffer. Both are in
    bytes.
    """

    routine: int  # a `copy_runs`
    panel_routine: int  # a `copy_panel` or its like, if the lanes are the columns of a panel
    runs: int  # how many each lane has
    run_stride: int
    run_pitch: int
    length: int  # entries in a run
    stride: int  # from entry to entry, as is `pitch`
    pitch: int
    is_evenly_spaced: int  # whether the lanes' addresses are evenly spaced, apart from spare ones
    lane_stride: int  # between those addresses, if so


@dataclass(frozen=True)
class Copier:
    """The direction and types of a copy.

    Its methods copy vectors to or from a `slot` of the buffer, and return those that they read from
    the array. Where lanes write to the same address, the first lane is stored last.
    """

    field: Field
    stored: Stored
    writes: bool = False  # whether it copies to the caller's array
    conjugates: bool = False  # whether it conjugates what it writes
    measures: bool = False  # whether it finds the largest magnitude that each lane reads

    def __repr__(self) -> str:
        return f"{self.field} {'to' if self.writes else 'from'} {self.stored}"

    def outgoing(self, slot: Bytes, pitch: int = 0, count: int = 1) -> Numbers:
        """Load vectors from the buffer, as they are to be written."""
        numbers = self.field.load_spaced(slot, pitch, count)
        return tuple(map(conjugate, numbers)) if self.conjugates else numbers

    def incoming(self, slot: Bytes, pitch: int, *numbers: Number) -> Numbers:
        """Store vectors that were read in the buffer, and return them."""
        self.field.store_spaced(slot, pitch, numbers)
        return numbers

    def adjacent(self, entries: Bytes, slot: Bytes) -> Numbers:
        """Copy one vector whose lanes are adjacent in the array."""
        if not self.writes:
            return self.incoming(slot, 0, self.field.read(entries, self.stored))
        self.field.write(entries, self.outgoing(slot)[0], self.stored.dtype)
        return ()

    def scattered(self, lanes: Pointer[Bytes], offset: int, slot: Bytes) -> Numbers:
        """Copy one vector, a lane at a time."""
        scalar, each = self.field.single, range(self.field.lanes)
        if not self.writes:
            entries = [scalar.read(lanes[lane] + offset, self.stored) for lane in each]
            return self.incoming(slot, 0, tuple(map(simd.concatenate, zip(*entries, strict=True))))
        (number,) = self.outgoing(slot)
        for lane in reversed(each):
            own = tuple(simd.take(part, lane, 1) for part in number)
            scalar.write(lanes[lane] + offset, own, self.stored.dtype)
        return ()

    def granules(self, lanes: Pointer[Bytes], offset: int, slot: Bytes, pitch: int) -> Numbers:
        """Copy a dense granule for each lane. Loads or stores then do most of the transpose."""
        granule, parts, each = self.field.vector.granule, self.field.parts, range(self.field.lanes)
        if not self.writes:
            narrow = self.field.vector.with_lanes(granule)
            loaded = [narrow.load_from(lanes[lane] + offset, self.stored.dtype) for lane in each]
            flat = simd.transpose([simd.concatenate(loaded[k::granule]) for k in range(granule)])
            read = (as_meant(flat[k : k + parts], self.stored) for k in range(0, granule, parts))
            return self.incoming(slot, pitch, *read)
        numbers = self.outgoing(slot, pitch, granule // parts)
        flat = simd.transpose([part for number in numbers for part in number])
        for lane in reversed(each):
            own = simd.take(flat[lane % granule], lane - lane % granule, granule)
            simd.store_as(lanes[lane] + offset, own, self.stored.dtype)
        return ()


@kernel
def copy_runs(
    r: Runs, lanes: Pointer[Bytes], buffer: Bytes, length: int, largest_out: Bytes, *, c: Copier
) -> None:
    """Copy the runs that start at each lane's address."""
    field, size, pitch = c.field, c.stored.nbytes, r.pitch
    per_granule, largest = field.vector.granule // field.parts, field.integers.splat(0)
    span = address_of(lanes[field.lanes - 1]) - address_of(lanes[0])
    whole = (field.lanes - 1) * size  # the span of adjacent lanes, none of them spare
    are_adjacent = r.is_evenly_spaced != 0 and r.lane_stride == size and span == whole
    for run in range(r.runs):
        start, slots = run * r.run_stride, buffer + run * r.run_pitch
        if c.stored.parts == field.parts and r.stride == size and length >= per_granule:
            for step in range(0, length, per_granule):
                index = min(step, length - per_granule)  # a ragged end overlaps the granule before
                numbers = c.granules(lanes, start + index * size, slots + index * pitch, pitch)
                largest = functools.reduce(simd.maximum, map(field.magnitude, numbers), largest)
        else:
            for index in range(length):
                if are_adjacent:
                    entries = lanes[0] + (start + index * r.stride)
                    numbers = c.adjacent(entries, slots + index * pitch)
                else:
                    numbers = c.scattered(lanes, start + index * r.stride, slots + index * pitch)
                largest = functools.reduce(simd.maximum, map(field.magnitude, numbers), largest)
    if c.measures:
        simd.store(largest_out, largest)


@kernel
def copy_panel(r: Runs, matrix: Bytes, first: int, count: int, buffer: Bytes, *, c: Copier) -> None:
    """Copy `count` columns, from column `first` on. Spare lanes are read as zeros.

    Dense rows and the last few columns do not go through `copy_runs`, which would cost a call for
    each vector, and a whole gather for a single column.
    """
    field, whole, scalar = c.field, count // c.field.lanes, replace(c, field=c.field.single)
    matrix += first * r.lane_stride
    if r.lane_stride == c.stored.nbytes:
        for row in range(r.length if whole else 0):  # skipped if no vector is full
            for v in range(whole):
                entries = matrix + (row * r.stride + v * field.lanes * c.stored.nbytes)
                c.adjacent(entries, buffer + (row * r.pitch + v * field.nbytes))
    else:
        for v in range(whole):
            start = matrix + v * field.lanes * r.lane_stride
            lanes = lane_addresses(field, start, r.lane_stride, field.lanes)
            copy(r, field, lanes, buffer + v * field.nbytes)
    if not c.writes and count % field.lanes:  # zero the ragged last vector first
        for row in range(r.length):
            field.store(buffer + (row * r.pitch + whole * field.nbytes), field.constant(0))
    for column in range(whole * field.lanes, count):
        for row in range(r.length):
            entry = matrix + (row * r.stride + column * r.lane_stride)
            scalar.adjacent(entry, field.at(buffer + row * r.pitch, column))


def lane_addresses(field: Field, first: Bytes, stride: int, count: int) -> Pointer[Bytes]:
    """Give each lane an address, `stride` apart. Spare lanes repeat the last of `count`."""
    addresses = local_pointers(field.lanes)
    for lane in range(field.lanes):
        addresses[lane] = first + simd.minimum(lane, count - 1) * stride
    return addresses


def copy(
    r: Runs, field: Field, lanes: Pointer[Bytes], buffer: Bytes, length: int | None = None
) -> Value:
    """Run the copy. One that measures returns each lane's largest magnitude.

    A length overrides the runs' own.
    """
    largest = local_bytes(field.vector.nbytes)
    call(r.routine, r, lanes, buffer, r.length if length is None else length, largest)
    return field.integers.load(largest)


def pack_runs(
    c: Copier, outer: Side, inner: Side, lane_stride: int | None, panel: Routine | None = None
) -> Packed:
    """Describe a copy in which each lane has two axes. `lane_stride` is None if it varies.

    The runs go along the dense axis if there is one, and runs that follow each other are joined.
    """
    if outer[0] > 1 and (inner[0] == 1 or outer[1] == c.stored.nbytes != inner[1]):
        outer, inner = inner, outer
    (runs, run_stride, run_pitch), (length, stride, pitch) = outer, inner
    if (run_stride, run_pitch) == (length * stride, length * pitch):
        runs, length = 1, runs * length
    return pack_record(
        Runs,
        routine=copy_runs.compile(c=c),
        panel_routine=panel,
        runs=runs,
        run_stride=run_stride,
        run_pitch=run_pitch,
        length=length,
        stride=stride,
        pitch=pitch,
        is_evenly_spaced=lane_stride is not None,
        lane_stride=lane_stride,
    )
