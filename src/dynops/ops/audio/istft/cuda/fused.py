"""The inverse STFT in one kernel, by weighted overlap-add, for frames that fit in registers.

A program walks along a segment of a clip. It inverts a tile of frames in registers, and leaves them
windowed in its own ring of rows, which stays in cache. It then adds up the samples that the tile
completes. It begins with the few earlier frames that reach into its segment.

`overlap_add.py` explains the conjugates and the units. In `p.row`, a row is an offset within a
frame, as in `fourier/cuda/registers.py`.
"""

import triton
import triton.language as tl

from dynops.ops.audio.istft.cuda.overlap_add import (
    Signal,
    conjugated_bins,
    end_of_clip,
    overlap_add,
    preprocessed_bins,
    weighted,
)
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows, look_up
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.ops.fourier.cuda.transform import complex_dft
from dynops.runtime.cuda.tuples import conjugate, constant, load_number, scaled, store_number

SIZES = (
    *("clip_stride", "frame_stride", "bin_stride", "out", "out_clip_stride", "out_time_stride"),
    *("start", "length", "frames", "n_fft", "hop"),
)


@triton.jit(do_not_specialize=(*SIZES, "clips", "segments", "segment_hops", "ring"))
def istft_fused(
    spec: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    tables: Tables,
    rings: tl.tensor,
    out: tl.tensor,
    clip_stride: tl.int64,
    frame_stride: tl.int64,
    bin_stride: "tl.tensor | None",
    out_clip_stride: tl.int64,
    out_time_stride: tl.int64,
    start: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    n_fft: tl.int32,
    hop: tl.int32,
    clips: tl.int32,
    segments: tl.int32,
    segment_hops: tl.int64,
    ring: tl.int32,
    scale: tl.float64,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Invert all clips. The programs take segments of `segment_hops` hops in turn.

    Each program's ring has `ring` rows, a power of two. With no `bin_stride`, bins are adjacent.
    """
    rows = rings + tl.program_id(0).to(tl.int64) * ring * n_fft * PARTS
    lanes = input_lanes(RADICES, FRAMES)
    stride = 1 if bin_stride is None else bin_stride.to(tl.int64)
    for task in tl.range(tl.program_id(0), clips * segments, tl.num_programs(0), disable_licm=True):
        clip, begin = (task // segments).to(tl.int64), task % segments * segment_hops
        samples = out + clip * out_clip_stride * PARTS
        live, known = end_of_clip(lengths, clip, length, frames, n_fft - 2 * start, hop)
        signal = Signal(samples, out_time_stride, start, length, live, n_fft, hop, known)
        end = tl.minimum(begin + segment_hops, tl.cdiv(start + length, hop))
        for first in tl.range(begin + 1 - tl.cdiv(n_fft, hop), end, FRAMES, disable_licm=True):
            # A frame outside the clip repeats the nearest one, and `overlap_add` leaves it out.
            frame = tl.minimum(tl.maximum(first + lanes.frame, 0), frames - 1)
            spectrum = spec + 2 * (clip * clip_stride + frame * frame_stride)
            if tables.real_twiddles is not None:  # a real frame, by an FFT of half its length
                z = preprocessed_bins(
                    spectrum,
                    stride,
                    lanes.column,
                    input_rows(RADICES),
                    n_fft // 2,
                    tables.real_twiddles,
                    IS_ADJOINT,
                )
            else:
                k = lanes.column + input_rows(RADICES)
                # The parts add up to 2 only if samples and window are both real.
                z = conjugated_bins(
                    spectrum, stride, k, n_fft, k < n_fft, PARTS + WINDOW_PARTS == 2, IS_ADJOINT
                )
            p = complex_dft(z, tables, RADICES, FRAMES)
            points = scaled(conjugate(p.value), constant(scale, z[0]))
            row = rows + ((tl.cast(first, tl.int32) + p.frame) & (ring - 1)) * n_fft * PARTS
            if tables.real_twiddles is not None:
                even, odd = look_up(window, p.column, p.row)
                store_number(
                    row + 2 * p.column, p.row, (points[0] * even, points[1] * odd), p.is_used
                )
            else:
                is_used = p.is_used & (p.row < n_fft - p.column)
                weights = load_number(
                    window + WINDOW_PARTS * p.column, p.row, WINDOW_PARTS, is_used
                )
                store_number(
                    row + PARTS * p.column, p.row, weighted(points, weights, PARTS), is_used
                )
            tl.debug_barrier()  # threads now read what others stored in the ring
            low = (tl.maximum(begin - first, 0) * hop).to(tl.int32)
            high = (tl.minimum(end - first, FRAMES) * hop).to(tl.int32)
            for block in range(low, high, BLOCK):
                offset = block + tl.arange(0, BLOCK)
                overlap_add(
                    signal,
                    rows,
                    ring - 1,
                    window,
                    first,
                    offset,
                    offset < high,
                    PARTS,
                    WINDOW_PARTS,
                    IS_ADJOINT,
                )
            tl.debug_barrier()  # the next tile overwrites rows of the ring
