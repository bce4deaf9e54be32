"""Inverting frames that fit in registers, and adding them up: for `istft` and for gradients.

A program walks along a segment of a clip. It inverts a tile of frames in registers, and leaves them
windowed in its own ring of rows, which stays in cache. It then adds up the samples that the tile
completes. It begins with the few earlier frames that reach into its segment.

`overlap_add.py` explains the conjugates and the units. In `p.row`, a row is an offset within a
frame, as in `fourier/cuda/registers.py`.
"""

import triton
import triton.language as tl

from dynops.core.dtypes import DType
from dynops.core.errors import InvalidValueError
from dynops.core.spec import ceil_div
from dynops.ops.audio.framing.cuda.overlap_add import (
    Signal,
    conjugated_bins,
    overlap_add,
    preprocessed_bins,
    weighted,
)
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows, look_up
from dynops.ops.fourier.cuda.schedule import Tables, ThreadGrid
from dynops.ops.fourier.cuda.transform import complex_dft
from dynops.runtime.cuda.launch import Argument, Scratch, power_of_two
from dynops.runtime.cuda.tuples import conjugate, constant, load_number, scaled, store_number

BLOCK = 1024  # samples that are added up at once
LONGEST_HOP = 1 << 23  # offsets within a tile have 32 bits
RING_BYTES = 64 << 20  # of all programs; a hop far below the frame's length leaves room for fewer


@triton.jit
def invert_tile(
    signal: Signal,
    spectrum: tl.tensor,
    stride: tl.tensor,
    window: tl.tensor,
    tables: Tables,
    scale: tl.tensor,
    rows: tl.tensor,
    ring: tl.tensor,
    first: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Invert the frames from `first` on, and store what they complete of hops `begin` to `end`.

    `spectrum` has the address of each thread's frame, whose bins are `stride` apart. The ring has
    `ring` rows, a power of two.
    """
    column, n_fft, hop = input_lanes(RADICES, FRAMES).column, signal.n_fft, signal.hop
    if tables.real_twiddles is not None:  # a real frame, by an FFT of half its length
        z = preprocessed_bins(
            spectrum, stride, column, input_rows(RADICES), n_fft // 2, tables.real_twiddles,
            IS_ADJOINT,
        )  # fmt: skip
    else:
        k = column + input_rows(RADICES)
        # The parts add up to 2 only if samples and window are both real.
        z = conjugated_bins(
            spectrum, stride, k, n_fft, k < n_fft, PARTS + WINDOW_PARTS == 2, IS_ADJOINT
        )
    p = complex_dft(z, tables, RADICES, FRAMES)
    points = scaled(conjugate(p.value), constant(scale, z[0]))
    row = rows + ((tl.cast(first, tl.int32) + p.frame) & (ring - 1)) * n_fft * PARTS
    if tables.real_twiddles is not None:
        even, odd = look_up(window, p.column, p.row)
        store_number(row + 2 * p.column, p.row, (points[0] * even, points[1] * odd), p.is_used)
    else:
        is_used = p.is_used & (p.row < n_fft - p.column)
        weights = load_number(window + WINDOW_PARTS * p.column, p.row, WINDOW_PARTS, is_used)
        store_number(row + PARTS * p.column, p.row, weighted(points, weights, PARTS), is_used)
    tl.debug_barrier()  # threads now read what others stored in the ring
    low = (tl.maximum(begin - first, 0) * hop).to(tl.int32)
    high = (tl.minimum(end - first, FRAMES) * hop).to(tl.int32)
    for block in range(low, high, BLOCK):
        offset = block + tl.arange(0, BLOCK)
        overlap_add(
            signal, rows, ring - 1, window, first, offset, offset < high,
            PARTS, WINDOW_PARTS, IS_ADJOINT,
        )  # fmt: skip
    tl.debug_barrier()  # the next tile overwrites rows of the ring


def check_hop(operator: str, hop: int) -> None:
    """Refuse a gradient whose hop is too long. Only a gradient's can be longer than its frames."""
    if hop > LONGEST_HOP:
        raise InvalidValueError(
            f"{operator}: on a GPU, a gradient needs a hop_length of at most {LONGEST_HOP}, but it "
            f"is {hop}. Use a shorter one, or run this call on the CPU."
        )


def in_segments(
    grid: ThreadGrid, clips: int, length: int, n_fft: int, hop: int, real: DType, parts: int
) -> tuple[ThreadGrid, dict[str, Argument]]:
    """Cut clips of `length` samples into segments. Returns the grid, and the kernel's arguments."""
    frames, earlier = grid.frames, ceil_div(n_fft, hop) - 1
    ring = power_of_two(frames + earlier)
    ring_size = ring * n_fft * parts
    grid = grid.at_most(max(1, RING_BYTES // (ring_size * real.itemsize)))

    # One segment for each program, in whole tiles, and no shorter than what it has to repeat.
    hops = ceil_div(length, hop)
    least = max(ceil_div(hops, max(1, grid.programs // clips)), earlier, 1)
    segment_hops = ceil_div(least + earlier, frames) * frames - earlier
    segments = ceil_div(hops, segment_hops)
    grid = grid.at_most(clips * segments)
    return grid, {
        "rings": Scratch("rings", real, grid.programs * ring_size),
        "clips": clips,
        "segments": segments,
        "segment_hops": segment_hops,
        "ring": ring,
        "FRAMES": frames,
        "BLOCK": BLOCK,
    }
