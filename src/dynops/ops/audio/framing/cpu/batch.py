"""Finding a call's clips in a kernel, and filling the frames past their ends.

A frame is live if it must be transformed; the others lie past a clip's end. Live frames are
numbered through the whole batch, so that short clips still fill the lanes. Where the clips differ
in length, a table in the workspace has an entry for each.

Clips are *ragged* if they come as `Clips`: their results then follow one another with no gaps. They
are *silenced* if each goes on as zeros, up to the signal's length.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Offset, Pointer, Record, inline, kernel, simd
from dynops.compiler.pointers import WORD, address_of, record_at
from dynops.compiler.records import array_at
from dynops.compiler.simd import VectorType
from dynops.core.dtypes import Array
from dynops.core.spec import Spec
from dynops.ops.audio.framing.settings import StftSettings, check_lengths, length_rule
from dynops.runtime.cpu.batches import Axis, locate
from dynops.runtime.cpu.steps import operand_address

ABSENT = -1  # in place of the offset of a region that this call does not need
SIGNAL = 0  # its index among the operands
ENTRY_BYTES = 3 * WORD


class Entry(Record):
    """One clip's row of the table. An extra row after the last holds the total of live frames."""

    first: int  # the number of its first live frame, counted through the batch
    length: int  # in samples
    offset: int  # with `Clips`, the bytes from the signal operand to this clip


class Batch(Record):
    """The layout of a call's signals and of their results. Strides are in bytes."""

    axes: Pointer[Axis]  # the batch's axes, with their strides in the signal and in the results
    count: int  # the number of clips
    length: int  # samples along the signal's time axis
    frames: int  # in each clip's result, unless the clips are ragged
    results: int  # the index of the operand that holds the results
    start: int  # the byte of that operand at which the results start
    frame_stride: int
    rows: int  # how many bins or features one frame has
    row_stride: int
    imag_offset: int  # bytes from a result's real part to its imaginary part; 0 if it is real
    parts: int  # 1 for real results, and 2 for complex ones
    workspace: int  # the workspace's index among the operands
    clips: Offset  # in the workspace: the table of entries; ABSENT if no lengths were given
    is_ragged: int
    is_silenced: int


class Clip(NamedTuple):
    """One signal of the batch, and its results."""

    signal: Bytes
    results: Bytes
    length: int  # the sample at which its end padding starts
    known: int  # the sample from which it reads as zeros: its own length
    live: int  # how many frames are transformed
    frames: int  # how many frames its result has


def entry_of(b: Batch, operands: Pointer[Bytes], index: int) -> Entry:
    return record_at(Entry, address_of(operands[b.workspace] + (b.clips + index * ENTRY_BYTES)))


@inline
def find_clip(b: Batch, operands: Pointer[Bytes], index: int) -> Clip:
    in_signal, in_results, _ = locate(b.axes, 0 if b.is_ragged else index)
    length, known, live, frames = b.length, b.length, b.frames, b.frames
    if b.clips != ABSENT:
        own = entry_of(b, operands, index)
        known, live = own.length, entry_of(b, operands, index + 1).first - own.first
        length = length if b.is_silenced else known
        if b.is_ragged:
            in_signal, in_results, frames = own.offset, own.first * b.frame_stride, live
    results = operands[b.results] + (b.start + in_results)
    return Clip(operands[SIGNAL] + in_signal, results, length, known, live, frames)


@inline
def count_live(b: Batch, operands: Pointer[Bytes]) -> int:
    return b.count * b.frames if b.clips == ABSENT else entry_of(b, operands, b.count).first


@inline
def find_frame(b: Batch, operands: Pointer[Bytes], number: int) -> tuple[int, int]:
    """The clip that a live frame of the batch belongs to, and the frame's number in that clip."""
    if b.clips == ABSENT:
        return divmod(number, b.frames)
    low, high = 0, b.count
    while high - low > 1:
        middle = (low + high) // 2
        if entry_of(b, operands, middle).first <= number:
            low = middle
        else:
            high = middle
    return low, number - entry_of(b, operands, low).first


def _live_frames(s: StftSettings, lengths: Array) -> Array:
    """How many frames of each clip must be transformed."""
    if not s.is_silenced:
        return s.count_frames(lengths)
    # A silenced clip needs the frames that start within it, and one silent frame to repeat. It
    # needs all its frames if the padding at the signal's end copies any of its samples, or the next
    # one, which a pre-emphasis fills.
    reaches_end = (lengths + 1 + s.pad_after >= s.length) | (s.pad_mode == "circular")
    return np.where(reaches_end, s.frames, ((lengths + s.pad) // s.hop + 2).clip(1, s.frames))


@contextlib.contextmanager
def filling_table(
    s: StftSettings, operand: int, offset: int, operands: bytes, workspace: int
) -> Iterator[None]:
    """Check `lengths` and fill the table of clips from them, before the first step runs.

    The kernels then read a checked copy, whatever happens to the caller's array meanwhile.
    """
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


class Filling(Record):
    """The arguments of `fill_frames`."""

    batch: Batch
    value: float  # what fills the frames, unless a clip is silenced: its last live frame repeats


@inline
def spread(vector: VectorType, at: Bytes, count: int, period: int) -> None:
    """Fill `count` numbers at `at` by repeating the `period` numbers before them.

    The caller has written those already. The period is 1, or at least a whole vector.
    """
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
    """Fill the frames past each clip's end, by repeating one frame. A tile is a clip."""
    b, parts, single, size = f.batch, f.batch.parts, vector.with_lanes(1), vector.itemsize
    numbers = b.rows * parts
    is_dense = b.row_stride == parts * size and b.frame_stride == numbers * size
    is_dense = is_dense and (parts == 1 or b.imag_offset == size)
    for index in range(first, stop):
        clip = find_clip(b, operands, index)
        # The frame to repeat is a silenced clip's last live one, or else the first past the end.
        model = clip.live - b.is_silenced
        start, others = clip.results + model * b.frame_stride, clip.frames - model - 1
        # The range is empty if the clip leaves no frame to fill.
        for number in range(numbers if others >= 0 else 0):
            at = start + (number // parts * b.row_stride + number % parts * b.imag_offset)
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
