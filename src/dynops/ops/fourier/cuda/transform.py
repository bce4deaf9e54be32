"""The DFT of frames of any length that fits in registers: complex, real or Bluestein's.

`registers.py` explains lanes, stacks, columns and rows.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.fourier.cuda.registers import (
    LaneIndices,
    fft,
    input_lanes,
    input_rows,
    item,
    lane_of,
    look_up,
    output_lanes,
    output_rows,
    padded_product,
    product,
    reverse,
)
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.runtime.cuda.tuples import (
    Number,
    Numbers,
    conjugate,
    minus,
    negated,
    plus,
    row_numbers,
    scaled,
    select,
    shuffle,
    stack_numbers,
    times,
    unstack_numbers,
)


class Points(NamedTuple):
    """A stack of a transform's results."""

    frame: tl.tensor  # which of the program's frames
    column: tl.tensor  # a point's index is its thread's column plus its register's row
    row: tl.tensor
    is_used: tl.tensor  # false for padding, and for a point that another stack holds
    value: Number


@triton.jit
def _is_unpadded(COUNT: tl.constexpr) -> tl.tensor:
    """A mask of the rows of a stack of `COUNT` that do not just pad it to a power of two."""
    rows = row_numbers(COUNT)
    return tl.arange(0, rows.shape[0])[:, None] < COUNT


@triton.jit
def _points(z: "Number", lanes: LaneIndices, RADICES: tl.constexpr) -> Points:
    is_used = lanes.is_used & _is_unpadded(item(RADICES, -1))
    return Points(lanes.frame, lanes.column, output_rows(RADICES), is_used, z)


@triton.jit
def complex_dft(
    z: "Number",
    tables: Tables,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    ACROSS: tl.constexpr = 0,
) -> Points:
    """Transform the stack `z`, laid out as `input_rows`. With a chirp, `z` is padded with zeros."""
    if tables.chirp is None:
        bins = fft(unstack_numbers(z, item(RADICES, 0)), tables.twiddles, RADICES, FRAMES, ACROSS)
        lanes = output_lanes(RADICES, FRAMES, len(RADICES) <= ACROSS)
        points = _points(stack_numbers(bins), lanes, RADICES)
    else:
        points = _bluestein(z, tables, RADICES, FRAMES)
    return points


@triton.jit
def _bluestein(z: "Number", tables: Tables, RADICES: tl.constexpr, FRAMES: tl.constexpr) -> Points:
    """Transform by Bluestein's convolution.

    The second FFT takes the radices in reverse, so it starts where the first one ends. Conjugating
    its input and its output makes it an inverse.
    """
    lanes = input_lanes(RADICES, FRAMES)
    z = times(z, look_up(tables.chirp, lanes.column, input_rows(RADICES)))
    z = stack_numbers(fft(unstack_numbers(z, item(RADICES, 0)), tables.twiddles, RADICES, FRAMES))
    middle = output_lanes(RADICES, FRAMES)
    z = times(conjugate(z), look_up(tables.chirp_spectrum, middle.column, output_rows(RADICES)))
    registers = unstack_numbers(z, item(RADICES, -1))
    z = stack_numbers(fft(registers, tables.return_twiddles, reverse(RADICES), FRAMES))
    z = times(conjugate(z), look_up(tables.chirp, lanes.column, input_rows(RADICES)))
    return _points(z, lanes, reverse(RADICES))


@triton.jit
def postprocessed(own: "Number", mirror: "Number", twiddle: "Number") -> "tuple[Number, Number]":
    """The real FFT's post-processing: twice bins k and m - k, from those of the FFT of m pairs.

    Halve the arguments and not the results, or a bin above half the largest number overflows.
    """
    even = plus(own, conjugate(mirror))
    odd = times(minus(own, conjugate(mirror)), twiddle)
    return plus(even, odd), (even[0] - odd[0], odd[1] - even[1])


@triton.jit
def real_dft(
    z: "Number", tables: Tables, scale: tl.tensor, RADICES: tl.constexpr, FRAMES: tl.constexpr
) -> "tuple[Points, ...]":
    """Bins 0 to m, times `scale`, of real frames that come as m pairs of samples."""
    radix: tl.constexpr = item(RADICES, -1)
    columns: tl.constexpr = product(RADICES, 0, -1)
    half: tl.constexpr = radix // 2 + 1 if radix % 2 else radix // 2
    m: tl.constexpr = radix * columns
    bins = fft(unstack_numbers(z, item(RADICES, 0)), tables.twiddles, RADICES, FRAMES)
    lanes = output_lanes(RADICES, FRAMES)
    frame, column = lanes.frame, lanes.column

    # Each thread post-processes its lower registers with the upper ones of the opposite column.
    lower, upper = _halves(bins, tl.reshape(column, (column.numel,)) == 0, half)
    lower, upper = scaled(lower, 0.5 * scale), scaled(upper, 0.5 * scale)
    opposite = lane_of((columns - column) % columns, RADICES)
    mirror = [shuffle(part, opposite, padded_product(RADICES, 0, -1)) for part in upper]
    row = columns * row_numbers(half)
    low, high = postprocessed(lower, mirror, look_up(tables.real_twiddles, column, row))
    is_used = lanes.is_used & _is_unpadded(half)
    is_low, is_high = is_used, is_used
    if radix % 2:  # the middle register mirrors itself
        is_low, is_high = is_used & (2 * (column + row) <= m), is_used & (2 * (column + row) < m)
    points = (
        Points(frame, column, row, is_low, low),
        Points(frame, m - column, -row, is_high, high),
    )
    if radix % 2 == 0:  # bin m / 2 has no partner
        middle = bins[half][0][None, :] * scale, negated(bins[half][1][None, :] * scale)
        points += (Points(frame, column, row_numbers(1) + m // 2, column == 0, middle),)
    return points


@triton.jit
def _halves(bins: "Numbers", is_first: tl.tensor, HALF: tl.constexpr) -> "tuple[Number, Number]":
    """Stack the lower registers, and the upper ones in reverse.

    Column 0 mirrors itself, so its partners lie one register further on.
    """
    radix: tl.constexpr = len(bins)
    lower, upper = (), ()
    for i in tl.static_range(HALF):
        lower += (bins[i],)
        upper += (select(is_first, bins[(radix - i) % radix], bins[radix - 1 - i]),)
    return stack_numbers(lower), stack_numbers(upper)
