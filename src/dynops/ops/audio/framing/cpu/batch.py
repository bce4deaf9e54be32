"""Finding a call's clips in a kernel, and filling the frames past their ends.

Only live frames are transformed. They are numbered through the whole batch, so that short clips
still fill the lanes. Where the clips differ, a table in the workspace has an entry for each.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, inline, kernel, pack_record, simd
from dynops.compiler.pointers import WORD, address_of, record_at
from dynops.compiler.records import array_at
from dynops.compiler.simd import VectorType
from dynops.core.batches import merge_axes
from dynops.core.dtypes import Array
from dynops.core.spec import Spec
from dynops.ops.audio.framing.settings import StftSettings, check_lengths, length_rule
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.steps import operand_address

ALL_ALIKE = -1
SIGNAL = 0  # its place among the operands
ENTRY_BYTES = 3 * WORD


class Entry(Record):
    """One more follows the last clip's."""

    first: int  # the number of its first live frame
    length: int
    offset: int  # of one of `Clips`, from the signal


class Batch(Record):
    axes: Pointer[Axis]
    count: int
    length: int
    frames: int  # of each clip's result, unless they are ragged
    results: int  # a place among the operands, and an offset in that
    start: int
    frame_stride: int
    workspace: int  # its place among the operands
    table: int  # where in it the entries are; or else ALL_ALIKE
    is_ragged: int
    is_silenced: int


class Clip(NamedTuple):
    signal: Bytes
    results: Bytes
    length: int  # where its padding starts
    known: int  # where zeros take over from its samples
    live: int
    frames: int


def entry_of(b: Batch, operands: Pointer[Bytes], index: int) -> Entry:
    return record_at(Entry, address_of(operands[b.workspace] + (b.table + index * ENTRY_BYTES)))


@inline
def find_clip(b: Batch, operands: Pointer[Bytes], index: int) -> Clip:
    in_signal, in_results, _ = locate(b.axes, 0 if b.is_ragged else index)
    length, known, live, frames = b.length, b.length, b.frames, b.frames
    if b.table != ALL_ALIKE:
        own = entry_of(b, operands, index)
        known, live = own.length, entry_of(b, operands, index + 1).first - own.first
        length = length if b.is_silenced else known
        if b.is_ragged:
            in_signal, in_results, frames = own.offset, own.first * b.frame_stride, live
    results = operands[b.results] + (b.start + in_results)
    return Clip(operands[SIGNAL] + in_signal, results, length, known, live, frames)


@inline
def count_live(b: Batch, operands: Pointer[Bytes]) -> int:
    return b.count * b.frames if b.table == ALL_ALIKE else entry_of(b, operands, b.count).first


@inline
def find_frame(b: Batch, operands: Pointer[Bytes], number: int) -> tuple[int, int]:
    """A live frame's clip, and its number there."""
    if b.table == ALL_ALIKE:
        return divmod(number, b.frames)
    low, high = 0, b.count
    while high - low > 1:
        middle = (low + high) // 2
        if entry_of(b, operands, middle).first <= number:
            low = middle
        else:
            high = middle
    return low, number - entry_of(b, operands, low).first


class Place(NamedTuple):
    """Where results go. Their shape is (..., rows, frames), and there may be an axis of parts."""

    spec: Spec
    operand: int
    start: int = 0


def pack_batch(s: StftSettings, place: Place, workspace: int, table: int) -> Packed:
    rank, strides = len(s.batch), place.spec.strides
    return pack_record(
        Batch,
        axes=pack_axes(merge_axes(s.batch, s.signal.strides[:rank], strides[:rank])),
        count=s.clips,
        length=s.length,
        frames=s.frames,
        results=place.operand,
        start=place.start,
        frame_stride=strides[rank + 1],
        workspace=workspace,
        table=table,
        is_ragged=int(s.is_ragged),
        is_silenced=int(s.is_silenced),
    )


def _live_frames(s: StftSettings, lengths: Array) -> Array:
    if not s.is_silenced:
        return s.frames_of(lengths)
    # Those that start within the clip, and a silent one. Or all, if the end's padding has samples.
    reaches_end = (lengths + s.pad_after >= s.length) | (s.pad_mode == "circular")
    return np.where(reaches_end, s.frames, ((lengths + s.pad) // s.hop + 2).clip(1, s.frames))


@contextlib.contextmanager
def filling_table(
    s: StftSettings, operand: int, offset: int, operands: bytes, workspace: int
) -> Iterator[None]:
    """The kernels read a checked copy, whatever happens to the caller's array meanwhile."""
    assert s.lengths
    given = array_at(operand_address(operands, operand), s.lengths).copy()
    table = array_at(workspace + offset, Spec((s.clips + 1, ENTRY_BYTES // WORD), np.int64))
    if s.is_ragged:
        table[:-1, 1:] = given
    else:
        check_lengths(length_rule(s), given)
        table[:-1, 1] = given.ravel()
    table[0, 0], table[1:, 0] = 0, _live_frames(s, table[:-1, 1]).cumsum()
    yield


class Blank(Record):
    """The layout of a frame's results."""

    entries: int
    stride: int
    imag_offset: int
    parts: int  # 1 if the entries are real


class Filling(Record):
    batch: Batch
    blank: Blank
    value: float  # unless a clip is silenced: then its last live frame repeats


@inline
def spread(vector: VectorType, at: Bytes, count: int, period: int) -> None:
    """Repeat the `period` numbers before `at`, which are one or at least a vector."""
    size, whole = vector.itemsize, count - count % vector.lanes
    if period == 1:
        value = vector.broadcast(at + -size)
        for index in range(0, whole, vector.lanes):
            simd.store(at + index * size, value)
    else:
        for index in range(0, whole, vector.lanes):
            simd.store(at + index * size, vector.load(at + (index - period) * size))
    for index in range(whole, count):
        simd.store(at + index * size, vector.with_lanes(1).load(at + (index - period) * size))


@kernel
def fill_frames(
    f: Filling,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    """A tile is a clip. It writes one frame, and repeats it."""
    b, blank, single, size = f.batch, f.blank, vector.with_lanes(1), vector.itemsize
    parts = blank.parts
    numbers = blank.entries * parts
    is_dense = blank.stride == parts * size and b.frame_stride == numbers * size
    is_dense = is_dense and (parts == 1 or blank.imag_offset == size)
    for index in range(first, stop):
        clip = find_clip(b, operands, index)
        model = clip.live - b.is_silenced
        start, others = clip.results + model * b.frame_stride, clip.frames - model - 1
        for number in range(numbers if others >= 0 else 0):
            at = start + (number // parts * blank.stride + number % parts * blank.imag_offset)
            if not b.is_silenced:
                simd.store(at, single.splat(f.value))
            if b.frame_stride == size:
                spread(vector, at + size, others, 1)
            elif not is_dense or numbers < vector.lanes:
                for frame in range(others):
                    simd.store(at + (frame + 1) * b.frame_stride, single.load(at))
        if is_dense and numbers >= vector.lanes and others > 0:
            period = numbers if b.is_silenced else 1
            spread(vector, start + b.frame_stride, others * numbers, period)
