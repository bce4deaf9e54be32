"""The FFT of frames that fit in a program's registers: Cooley-Tukey, by decimation in frequency.

An index into a frame is a number with one digit for each radix. At each stage a thread holds every
value of one digit and runs a butterfly over them, while the other digits and the frame tell the
threads apart. Between stages the threads exchange, so that they hold the next digit. Going in and
coming out alike, the thread at `column` holds the points `column + columns * register`.

A *lane* is a thread. A *stack* is a tensor with a row for each register and a column for each
thread. The variables `row` and `rows` mostly hold `columns * register`, so that a point's index is
`column + row`. In `fft` and `_exchanged`, `rows` holds the stacks themselves.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.fourier.cuda.butterflies import butterfly
from dynops.runtime.cuda.tuples import (
    Number,
    Numbers,
    load_number,
    padded,
    row_numbers,
    stack_numbers,
    times,
    unstack_numbers,
)


class LaneIndices(NamedTuple):
    """What each thread works on, as rows that broadcast over a stack."""

    frame: tl.tensor  # which of the program's frames
    column: tl.tensor  # the index of the thread's first point
    is_used: tl.tensor  # false for threads that pad a digit to a power of two, and repeat others


@triton.constexpr_function
def product(radices: tuple[int, ...], start: int, stop: int) -> int:
    return math.prod(list(radices)[start:stop])


@triton.constexpr_function
def padded_product(radices: tuple[int, ...], start: int, stop: int) -> int:
    return math.prod(map(padded, list(radices)[start:stop]))


@triton.constexpr_function
def reverse(radices: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(radices)[::-1]


@triton.constexpr_function
def item(radices: tuple[int, ...], index: int) -> int:
    return radices[index]


@triton.jit
def _decode(lane: tl.tensor, RADICES: tl.constexpr, COUNT: tl.constexpr) -> LaneIndices:
    """Split thread numbers, whose low bits hold the digits of the first `COUNT` radices."""
    column, is_used = tl.zeros_like(lane), lane >= 0
    for i in tl.static_range(COUNT):
        digit = lane % padded(item(RADICES, i))
        column += tl.minimum(digit, item(RADICES, i) - 1) * product(RADICES, 0, i)
        is_used &= digit < item(RADICES, i)
        lane //= padded(item(RADICES, i))
    return LaneIndices(lane, column, is_used)


@triton.jit
def lane_of(column: tl.tensor, RADICES: tl.constexpr) -> tl.tensor:
    """Which of a frame's threads holds `column` of the output."""
    lane = tl.zeros_like(column)
    for i in tl.static_range(len(RADICES) - 1):
        lane += column % item(RADICES, i) * padded_product(RADICES, 0, i)
        column //= item(RADICES, i)
    return lane


@triton.jit
def output_lanes(
    RADICES: tl.constexpr, FRAMES: tl.constexpr, ACROSS: tl.constexpr = False
) -> LaneIndices:
    """The part of the output that each thread holds.

    Neighbouring threads take neighbouring columns, or with `ACROSS` neighbouring frames.
    """
    lane = tl.arange(0, FRAMES * padded_product(RADICES, 0, -1))[None, :]
    lanes = _decode(lane // FRAMES if ACROSS else lane, RADICES, len(RADICES) - 1)
    return LaneIndices(lane % FRAMES if ACROSS else lanes.frame, lanes.column, lanes.is_used)


@triton.jit
def input_lanes(
    RADICES: tl.constexpr, FRAMES: tl.constexpr, ACROSS: tl.constexpr = False
) -> LaneIndices:
    return output_lanes(reverse(RADICES), FRAMES, ACROSS)


@triton.jit
def fft(
    z: "Numbers",
    twiddles: "tuple[tl.tensor, ...]",
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    ACROSS: tl.constexpr = 0,
) -> "Numbers":
    """Transform the frames in `z`. `twiddles` has a table for each stage but the last.

    In the first `ACROSS` stages, threads go across the frames.
    """
    for stage in tl.static_range(len(RADICES) - 1):
        z = _twiddled(
            butterfly(z), twiddles[stage], RADICES, stage, FRAMES if stage < ACROSS else 1
        )
        rows = [_exchanged(part, RADICES, stage, FRAMES, ACROSS) for part in stack_numbers(z)]
        z = unstack_numbers(rows, item(RADICES, stage + 1))
    return butterfly(z)


@triton.jit
def _twiddled(
    z: "Numbers", table: tl.tensor, RADICES: tl.constexpr, STAGE: tl.constexpr, RUN: tl.constexpr
) -> "Numbers":
    """Twiddle a stage's results. `RUN` neighbouring threads differ only in their frame."""
    stages: tl.constexpr = len(RADICES)
    lane = tl.arange(0, z[0][0].shape[0])[None, :] // (RUN * padded_product(RADICES, 0, STAGE))
    later = _decode(lane, reverse(RADICES), stages - 1 - STAGE).column
    rows = row_numbers(len(z)) * product(RADICES, STAGE + 1, stages)
    twiddles = unstack_numbers(look_up(table, later, rows), len(z))
    turned = (z[0],)
    for k in tl.static_range(1, len(z)):
        turned += (times(z[k], twiddles[k]),)
    return turned


@triton.jit
def _exchanged(
    rows: tl.tensor,
    RADICES: tl.constexpr,
    STAGE: tl.constexpr,
    FRAMES: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tensor:
    """Move values between threads, so that each holds the next stage's digit."""
    done: tl.constexpr = padded_product(RADICES, 0, STAGE)
    held: tl.constexpr = padded(item(RADICES, STAGE))
    coming: tl.constexpr = padded(item(RADICES, STAGE + 1))
    later: tl.constexpr = padded_product(RADICES, STAGE + 2, len(RADICES))
    if STAGE < ACROSS:
        digits = tl.permute(tl.reshape(rows, (held, coming, later, done, FRAMES)), (1, 4, 2, 0, 3))
    else:
        digits = tl.permute(tl.reshape(rows, (held, FRAMES, coming, later, done)), (2, 1, 3, 0, 4))
    if STAGE + 1 < ACROSS:
        digits = tl.permute(digits, (0, 2, 3, 4, 1))
    return tl.reshape(digits, (coming, FRAMES * later * held * done))


@triton.jit
def input_rows(RADICES: tl.constexpr) -> tl.tensor:
    """How far from a thread's column each of its points is, on the way into `fft`."""
    return product(RADICES, 1, len(RADICES)) * row_numbers(item(RADICES, 0))


@triton.jit
def output_rows(RADICES: tl.constexpr) -> tl.tensor:
    return input_rows(reverse(RADICES))


@triton.jit
def look_up(table: tl.tensor, column: tl.tensor, rows: tl.tensor) -> "Number":
    """Load a stack of a table's complex numbers, at `column + rows`."""
    return load_number(table + 2 * column, rows, 2)
