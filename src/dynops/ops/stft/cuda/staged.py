"""The two ends of an STFT whose frames go through the workspace.

Both count frames across the batch, from `first` on, and give each program a block of one frame.
"""

import triton
import triton.language as tl

from dynops.ops.stft.cuda.framing import (
    UNSPECIALIZED,
    Clip,
    length_and_frames,
    read_padded,
    windowed,
)
from dynops.runtime.cuda.tuples import (
    conjugate,
    constant,
    load_number,
    scaled,
    store_number,
    times,
    widened,
)


@triton.jit
def block_of_frame(points: tl.tensor, BLOCK: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """This program's frame in the workspace, and its indices among the frame's first `points`."""
    blocks = tl.cdiv(points, BLOCK).to(tl.int32)
    index = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return (tl.program_id(0) // blocks).to(tl.int64), index.to(tl.int64)


@triton.jit(do_not_specialize=(*UNSPECIALIZED, "first", "pitch"))
def gather_frames(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    chirp: "tl.tensor | None",
    target: tl.tensor,
    clip_stride: tl.int64,
    time_stride: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    pad: tl.int64,
    covered: tl.int64,
    padding: tl.int32,
    first: tl.int64,
    pitch: tl.int64,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, j = block_of_frame(pitch, BLOCK)
    index, frame = (first + row) // frames, (first + row) % frames
    own_length, own_frames = length_and_frames(lengths, index, length, frames, hop, covered)
    samples = x + index * clip_stride * PARTS
    clip = Clip(samples, time_stride, own_length, own_frames, n_fft, hop, pad, padding)
    weights = load_number(window, j, WINDOW_PARTS, j < n_fft)
    z = windowed(widened(read_padded(clip, frame, j, PARTS)), weights)
    if chirp is not None:
        z = times(z, load_number(chirp, j, 2, j < n_fft))
    store_number(target, row * pitch + j, z, j < pitch)


@triton.jit(
    do_not_specialize=("frames", "first", "pitch", "bins", "out_clip_stride", "out_frame_stride")
)
def scatter_bins(
    source: tl.tensor,
    chirp: "tl.tensor | None",
    out: tl.tensor,
    frames: tl.int64,
    first: tl.int64,
    pitch: tl.int64,
    bins: tl.int64,
    out_clip_stride: tl.int64,
    out_frame_stride: tl.int64,
    scale: tl.float64,
    power: tl.float64,
    EPILOGUE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, k = block_of_frame(bins, BLOCK)
    z = load_number(source, row * pitch + k, 2, k < bins)
    if chirp is not None:
        z = times(conjugate(z), load_number(chirp, k, 2, k < bins))
    start = (first + row) // frames * out_clip_stride + (first + row) % frames * out_frame_stride
    store_number(out, start + k, EPILOGUE(scaled(z, constant(scale, z[0])), power), k < bins)
