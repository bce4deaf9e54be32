"""The inverse STFT in one kernel, by weighted overlap-add, for frames that fit in registers.

`framing/cuda/inverting.py` explains how a program walks along its segment of a clip.
"""

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.inverting import invert_tile
from dynops.ops.audio.framing.cuda.overlap_add import Signal, end_of_clip
from dynops.ops.fourier.cuda.registers import input_lanes
from dynops.ops.fourier.cuda.schedule import Tables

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
            invert_tile(
                signal, spectrum, stride, window, tables, scale, rows, ring, first, begin, end,
                RADICES, FRAMES, PARTS, WINDOW_PARTS, IS_ADJOINT, BLOCK,
            )  # fmt: skip
