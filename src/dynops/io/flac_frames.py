"""The kernel that decodes FLAC's frames, as RFC 9639 defines them.

A frame has a subframe for each channel: a linear predictor, and its errors in Rice codes. The codes
must be read one after another, each subframe's into a row of the scratch. But subframes do not
depend on each other, so the predictors then run with one in each lane. They work in float64, which
holds the sums of samples of up to 24 bits exactly. A constant or verbatim subframe is a predictor
too.

Places in the data count bits. A function that finds a fault returns the place `FAULT`.
"""

from math import comb

import numpy as np

from dynops.compiler import Bytes, Int32, Pointer, Record, Value, inline, kernel, maths, simd
from dynops.compiler.bounds import leave_unchecked
from dynops.compiler.pointers import as_int64, constant_table, local_bytes
from dynops.compiler.values import BOOL, INT32, INT64, as_integer, lift, select
from dynops.core.spec import ceil_div

LANES = 8  # a frame has at most so many channels
MOST_TAPS, USUAL_TAPS = 32, 12
ORDER, GAIN = MOST_TAPS, MOST_TAPS + 1  # the rows that follow the taps, in the table of predictors
PEEK_BITS = 57  # a word from any place has at least so many bits of the data
# How many Rice codes mostly fit in those bits, and the least and greatest parameter for that.
GROUPS = (6, 0, 6), (4, 7, 10), (3, 11, 15), (2, 16, 31)
PADDING = b"\xff" * 8  # must follow the data; its ones end any run of zeros
FAULT = 1 << 48
SYNC = 0xFFF8  # begins a frame, in a stream whose frames have one length
LEFT_SIDE, SIDE_RIGHT, MID_SIDE = 8, 9, 10  # ways to store two channels
CONSTANT, VERBATIM, FIXED, LPC = 0, 1, 8, 32  # kinds of subframe; the last two add their order
FIXED_TAPS = np.array([[(-1) ** k * comb(order, k + 1) for k in range(4)] for order in range(5)])
INTS, DOUBLES = simd.VectorType(INT32, LANES), simd.VectorType(np.dtype(np.float64), LANES)


class Frames(Record):
    """Consecutive frames of a stream, and where their samples go."""

    data: Bytes
    size: int  # of the data, in bytes
    number: int  # of the first frame
    frame_length: int  # of all frames but a stream's last
    samples: int  # of each channel, in all of these frames
    channels: int
    depth: int  # the bits in a sample
    scratch: Bytes  # `LANES` rows of int32, each with a spare vector
    scratch_pitch: int
    out: Bytes  # a row of float32 for each channel, with a spare vector
    out_pitch: int
    end: Pointer[int]  # gets the bytes that the frames take, unless there is a fault


def _peek(f: Frames, at: int) -> int:
    """A word whose top bits are those from this place on. Past the data, they are ones."""
    word = lift(as_int64(f.data + simd.minimum(at >> 3, f.size))[0], INT64)
    return as_integer(word.call("llvm.bswap").ir) << (at & 7)


def _top(word: int, count: int) -> int:
    """The top 1 to 63 bits of a word, as an unsigned number."""
    return as_integer((lift(word, INT64).view(np.uint64) >> lift(64 - count, np.dtype("u8"))).ir)


def _unsigned(f: Frames, at: int, count: int) -> int:
    """The unsigned number of `count` bits at a place."""
    return _top(_peek(f, at), count)


def _signed(f: Frames, at: int, count: int) -> int:
    """The two's complement number of `count` bits at a place."""
    return _peek(f, at) >> (64 - count)


def _zeros(word: int) -> int:
    """The number of zeros at the top of a word."""
    return as_integer(lift(word, INT64).call("llvm.ctlz", lift(False, BOOL)).ir)


def _length(f: Frames, index: int) -> int:
    """The samples that a frame has in each channel."""
    length: int = simd.minimum(f.frame_length, f.samples - index * f.frame_length)
    return length


def _folded(number: int) -> int:
    """A signed number as Rice codes hold it: 0, -1, 1 and -2 become 0, 1, 2 and 3."""
    return (number << 1) ^ (number >> 63)


@inline
def _unary(f: Frames, at: int) -> int:
    """The number of zeros before the next one."""
    count = 0
    while not _peek(f, at + count):
        count += PEEK_BITS
    return count + _zeros(_peek(f, at + count))


@inline
def _plain(f: Frames, at: int, width: int, row: Pointer[Int32], start: int, stop: int) -> int:
    """Read signed numbers of one width into a row."""
    for t in range(start, stop):
        row[t] = Int32(_folded(_signed(f, at + (t - start) * width, width)) if width else 0)
    return at + (stop - start) * width


@inline
def _rice(f: Frames, at: int, k: int, row: Pointer[Int32], t: int, stop: int) -> int:
    """Read Rice codes into a row. Each has its high part in unary, and then `k` low bits.

    The one that ends the unary part is read with the low bits, and `high - 1` makes up for it.
    """
    while t < stop:
        for group, least, most in GROUPS:
            while least <= k <= most and t + group <= stop:
                word, used = _peek(f, at), 0
                for n in (*range(group),):
                    high = _zeros(word)
                    row[t + n] = Int32(((high - 1) << k) + _top(word << (high & 63), k + 1))
                    word, used = word << (k + 1) << (high & 63), used + high
                if (used := used + group * (k + 1)) > PEEK_BITS:
                    break  # the group did not fit, so its first code is read again alone
                at, t = at + used, t + group
        if t < stop:
            high = _unary(f, at)
            row[t] = Int32(((high - 1) << k) + _unsigned(f, at + high, k + 1))
            at, t = at + high + k + 1, t + 1
    return at


@inline
def _errors(f: Frames, at: int, order: int, row: Pointer[Int32], length: int) -> int:
    """Read a predictor's errors. They come in equal parts, each with its own kind of code."""
    width, parts = 4 + _unsigned(f, at, 2), 1 << _unsigned(f, at + 2, 4)
    step, at = length // parts, at + 6
    if width > 5 or step * parts != length or step < order:
        return FAULT
    for first in range(0, length, step):
        k, at, start = _unsigned(f, at, width), at + width, max(first, order)
        if k == (1 << width) - 1:  # an escape: plain numbers follow, after 5 bits of their width
            at = _plain(f, at + 5, _unsigned(f, at, 5), row, start, first + step)
        else:
            at = _rice(f, at, k, row, start, first + step)
    return at


@inline
def _subframe(f: Frames, at: int, depth: int, length: int, lane: int, table: Bytes) -> int:
    """Read a subframe into a lane: its row of the scratch, and its column of the table."""
    row: Pointer[Int32] = Pointer((f.scratch + lane * f.scratch_pitch).ir, INT32)
    column: Pointer[float] = Pointer((table + lane * DOUBLES.itemsize).ir, DOUBLES.dtype)
    kind, has_waste = divmod(_unsigned(f, at, 8), 2)
    wasted = 1 + _unary(f, at + 8) if has_waste else 0  # low bits that are zero in every sample
    order = kind - LPC + 1 if kind >= LPC else kind - FIXED if kind >= FIXED else 1
    is_known = kind <= VERBATIM or FIXED <= kind <= FIXED + 4 or LPC <= kind < 2 * LPC
    if not is_known or wasted >= depth or order > length:
        return FAULT
    column[ORDER * LANES], column[GAIN * LANES] = order, 1 << wasted
    at = _plain(f, at + 8 + wasted, depth - wasted, row, 0, length if kind == VERBATIM else order)
    if kind == VERBATIM:
        return at
    if kind == CONSTANT:  # each sample is the one before it, with no error
        column[0] = 1
        _plain(f, at, 0, row, 1, length)
        return at
    if kind >= LPC:  # 4 bits of the taps' width, 5 of their shift, and then the taps
        width, shift = _unsigned(f, at, 4) + 1, _signed(f, at + 4, 5)
        if width > 15 or shift < 0:
            return FAULT
        for k in range(order):
            tap = lift(_signed(f, at + 9 + k * width, width), DOUBLES.dtype)
            column[k * LANES] = tap / (1 << shift)  # type: ignore[assignment]
        at += 9 + order * width
    else:
        for k in range(order):
            column[k * LANES] = as_int64(constant_table(FIXED_TAPS.astype(INT64)))[4 * order + k]
    return _errors(f, at, order, row, length)


@inline
def _has_checksum(f: Frames, start: int, stop: int) -> bool:
    """Whether a frame, as a polynomial, is divisible by that of its CRC: (x + 1)(x^15 + x + 1).

    The second factor's fourth power is x^60 + x^4 + 1, which takes 56 bits in a step.
    """
    rest = ones = 0
    for at in range(start, stop, 56):
        word = _top(_peek(f, at), min(56, stop - at)) << max(0, at + 56 - stop)
        rest, ones = ((rest & 15) << 56) ^ word ^ (rest >> 4) ^ (rest & -16), ones ^ word
    while high := rest >> 15:
        rest = (rest & 0x7FFF) ^ high ^ (high << 1)
    # x + 1 divides it if it has an even number of ones.
    return not (rest or as_integer(lift(ones, INT64).call("llvm.ctpop").ir) & 1)


@inline
def _frame(f: Frames, start: int, index: int, lane: int, table: Bytes) -> int:
    """Read a frame into the lanes from `lane` on. Its header must be the one that is due."""
    head, at = _unsigned(f, start, 32), start + 40
    number, length = f.number + index, _length(f, index)
    size_code, rate_code, mode = (head >> 12) & 15, (head >> 8) & 15, (head >> 4) & 15
    first = _peek(f, start + 32)  # the number is written as in UTF-8
    ones = min(_zeros(first ^ -1), 7)
    found = _top(first << ones, 8 - ones)
    for _ in range(1, ones):
        found, at = (found << 6) | _unsigned(f, at + 2, 6), at + 8
    size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    if size_code in (6, 7):  # the size follows, in one byte or two
        size, at = _top(_peek(f, at), 8 * (size_code - 5)) + 1, at + 8 * (size_code - 5)
    at += 16 if rate_code == 12 else 24 if rate_code > 12 else 8  # any rate, and a short checksum
    channels = 2 if LEFT_SIDE <= mode <= MID_SIDE else mode + 1
    if head >> 16 != SYNC or found != number or size != length or channels != f.channels:
        return FAULT
    side = 0 if mode == SIDE_RIGHT else 1 if mode >= LEFT_SIDE else -1  # it has one more bit
    for channel in range(f.channels):
        depth = f.depth + 1 if channel == side else f.depth
        at = _subframe(f, at, depth, length, lane + channel, table)
    stop = ((at + 7) & -8) + 16  # the frame is padded to a byte, and its CRC follows
    return stop if stop <= 8 * f.size and _has_checksum(f, start, stop) else FAULT


@inline
def _predict(f: Frames, table: Bytes, length: int, count: int) -> None:
    """Turn the scratch's errors into samples, by the first `count` taps, a constant."""
    wanted = *range(count), ORDER, GAIN
    *taps, order, gain = (DOUBLES.load(table + k * DOUBLES.nbytes) for k in wanted)
    past = (DOUBLES.splat(0),) * count  # the latest first
    for t in range(0, length, LANES):
        rows = [f.scratch + lane * f.scratch_pitch + t * INTS.itemsize for lane in range(LANES)]
        samples, left = list[Value](), order - t  # so many of the first samples are stored whole
        for n, folded in enumerate(simd.transpose([*map(INTS.load, rows)])):
            total = error = (((folded >> 1) & 0x7FFF_FFFF) ^ -(folded & 1)).astype(DOUBLES.dtype)
            for tap, sample in zip(taps[::-1], past[::-1], strict=True):
                total = simd.fma(tap, sample, total)
            past = select(left > n, error, maths.floor(total)), *past[:-1]
            samples = [*samples, (past[0] * gain).astype(INT32)]
        for row, own in zip(rows, simd.transpose(samples), strict=True):
            simd.store(row, own)


@inline
def _write(f: Frames, index: int, lane: int, mode: int) -> None:
    """Write a frame's samples as floats, with any pair of channels as left and right again."""
    rows, nbytes = f.scratch + lane * f.scratch_pitch, _length(f, index) * INTS.itemsize
    for at in range(0, nbytes if mode >= LEFT_SIDE else 0, INTS.nbytes):
        a, b = INTS.load(rows + at), INTS.load(rows + f.scratch_pitch + at)
        right = a - b if mode == LEFT_SIDE else a - (b >> 1) if mode == MID_SIDE else b
        simd.store(rows + at, right + (a if mode == SIDE_RIGHT else b))
        simd.store(rows + f.scratch_pitch + at, right)
    scale = 1 / lift(1 << (f.depth - 1), np.dtype(np.float32))
    for channel in range(f.channels):
        out = f.out + channel * f.out_pitch + index * f.frame_length * INTS.itemsize
        for at in range(0, nbytes, INTS.nbytes):
            whole = INTS.load(rows + channel * f.scratch_pitch + at)
            simd.store(out + at, whole.astype(np.float32) * scale)


@kernel
def decode_frames(f: Frames) -> None:
    """Decode the frames, as many at a time as fill the lanes."""
    leave_unchecked()
    table, modes = local_bytes((GAIN + 1) * DOUBLES.nbytes), as_int64(local_bytes(8 * LANES))
    at, count, batch = 0, ceil_div(f.samples, f.frame_length), LANES // f.channels
    for first in range(0, count, batch):
        simd.fill(DOUBLES, table, (GAIN + 1) * DOUBLES.nbytes, 0)
        for n in range(min(batch, count - first)):
            modes[n] = _unsigned(f, at + 24, 4)
            if (at := _frame(f, at, first + n, n * f.channels, table)) == FAULT:
                return
        if simd.greatest(DOUBLES.load(table + ORDER * DOUBLES.nbytes)) <= USUAL_TAPS:
            _predict(f, table, f.frame_length, USUAL_TAPS)
        else:
            _predict(f, table, f.frame_length, MOST_TAPS)
        for n in range(min(batch, count - first)):
            _write(f, first + n, n * f.channels, modes[n])
    f.end[0] = at >> 3
