"""The first and last kernels of an STFT whose frames are too long for registers.

`gather_frames` leaves windowed frames in the workspace, as rows of complex points that lie `pitch`
apart. The FFT's passes transform them there, and `scatter_bins` stores their bins. Both count
frames across the batch, from `first` on, and give each program a block of one frame. A chirp, if
there is one, is that of Bluestein's algorithm.

`frames.py` explains a clip's arguments. With `IS_PACKED`, a point is two real samples.
"""

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.frames import (
    UNSPECIALIZED,
    Clip,
    length_and_frames,
    read_padded,
    windowed,
)
from dynops.ops.audio.framing.cuda.fused import OUT_STRIDES
from dynops.ops.fourier.cuda.passes import block_of_frame, transformed
from dynops.ops.fourier.cuda.transform import postprocessed
from dynops.runtime.cuda.tuples import (
    conjugate,
    constant,
    load_number,
    scaled,
    select,
    store_number,
    times,
    widened,
)


@triton.jit(do_not_specialize=(*UNSPECIALIZED, "first", "pitch", "points"))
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
    points: tl.int64,
    IS_PACKED: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Pad and window frames into the workspace."""
    row, j = block_of_frame(pitch, BLOCK)
    index, frame = (first + row) // frames, (first + row) % frames
    own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
    samples = x + index * clip_stride * PARTS
    clip = Clip(samples, time_stride, own_length, known, live, n_fft, hop, pad, padding)
    if IS_PACKED:
        even = widened(read_padded(clip, frame, 2 * j, 1))
        odd = widened(read_padded(clip, frame, 2 * j + 1, 1))
        weights = load_number(window, j, 2, j < points)
        z = even[0] * weights[0], odd[0] * weights[1]
    else:
        weights = load_number(window, j, WINDOW_PARTS, j < points)
        z = windowed(widened(read_padded(clip, frame, j, PARTS)), weights)
    if chirp is not None:
        z = times(z, load_number(chirp, j, 2, j < points))
    store_number(target, row * pitch + j, z, j < pitch)


@triton.jit(do_not_specialize=("frames", "first", "pitch", "points", "bins", *OUT_STRIDES))
def scatter_bins(
    source: tl.tensor,
    chirp: "tl.tensor | None",
    real_twiddles: "tl.tensor | None",
    out: tl.tensor,
    frames: tl.int64,
    first: tl.int64,
    pitch: tl.int64,
    points: tl.int64,
    bins: tl.int64,
    out_clip_stride: tl.int64,
    out_frame_stride: tl.int64,
    out_row_stride: tl.int64,
    scale: tl.float64,
    power: tl.float64,
    EPILOGUE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store transformed frames through the epilogue, after any real FFT's post-processing."""
    row, k = block_of_frame(bins, BLOCK)
    frame, scale = source + 2 * row * pitch, constant(scale, tl.zeros((), source.dtype.element_ty))
    if real_twiddles is None:
        z = scaled(transformed(frame, chirp, k, k < bins), scale)
    else:
        lower = tl.minimum(k, 2 * points - k)  # a bin of the upper half mirrors one of the lower
        own = transformed(frame, chirp, tl.where(lower < points, lower, 0), k < bins)
        mirror = transformed(frame, chirp, tl.where(lower > 0, points - lower, 0), k < bins)
        own, mirror = scaled(own, 0.5 * scale), scaled(mirror, 0.5 * scale)
        z = postprocessed(own, mirror, load_number(real_twiddles, lower, 2, k < bins))[0]
        z = select(k == lower, z, conjugate(z))
    start = (first + row) // frames * out_clip_stride + (first + row) % frames * out_frame_stride
    store_number(out, start + k * out_row_stride, EPILOGUE(z, power), k < bins)
