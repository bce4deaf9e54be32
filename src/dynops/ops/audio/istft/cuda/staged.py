"""The kernels around the FFT's passes, in an inverse STFT whose frames are too long for registers.

`gather_bins` leaves conjugated spectra in the workspace, as rows of complex points that lie `pitch`
apart, and the passes transform them there. `window_frames` keeps each windowed frame as a row of
samples. Once all are there, `add_frames` does the weighted overlap-add.

`framing/cuda/overlap_add.py` explains the conjugates and the units. A chirp is Bluestein's.
"""

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.overlap_add import (
    Signal,
    conjugated_bins,
    end_of_clip,
    overlap_add,
    preprocessed_bins,
    weighted,
)
from dynops.ops.audio.istft.cuda.fused import SIZES
from dynops.ops.fourier.cuda.passes import block_of_frame, transformed
from dynops.runtime.cuda.tuples import conjugate, constant, load_number, scaled, store_number, times


@triton.jit(do_not_specialize=(*SIZES, "first", "pitch", "points"))
def gather_bins(
    spec: tl.tensor,
    chirp: "tl.tensor | None",
    real_twiddles: "tl.tensor | None",
    target: tl.tensor,
    clip_stride: tl.int64,
    frame_stride: tl.int64,
    bin_stride: tl.int64,
    frames: tl.int64,
    n_fft: tl.int32,
    first: tl.int64,
    pitch: tl.int64,
    points: tl.int64,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy the conjugated spectra of the batch's frames, from `first` on, into the workspace."""
    row, k = block_of_frame(pitch, BLOCK)
    clip, frame = (first + row) // frames, (first + row) % frames
    spectrum = spec + 2 * (clip * clip_stride + frame * frame_stride)
    if real_twiddles is None:
        # The parts add up to 2 only if samples and window are both real.
        z = conjugated_bins(
            spectrum, bin_stride, k, n_fft, k < points, PARTS + WINDOW_PARTS == 2, IS_ADJOINT
        )
    else:
        # `k` is the whole index, so the `rows` that are added to it are 0.
        z = preprocessed_bins(
            spectrum, bin_stride, tl.minimum(k, points), 0, points, real_twiddles, IS_ADJOINT
        )
    if chirp is not None:  # it is zero from `points` on
        z = times(z, load_number(chirp, k, 2, k < pitch))
    store_number(target, row * pitch + k, z, k < pitch)


@triton.jit(do_not_specialize=("points", "first", "pitch"))
def window_frames(
    source: tl.tensor,
    chirp: "tl.tensor | None",
    window: tl.tensor,
    rows: tl.tensor,
    first: tl.int64,
    pitch: tl.int64,
    points: tl.int64,
    scale: tl.float64,
    IS_PACKED: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Conjugate, scale and window the transformed frames, and store them in `rows`."""
    row, j = block_of_frame(points, BLOCK)
    z = transformed(source + 2 * row * pitch, chirp, j, j < points)
    z = scaled(conjugate(z), constant(scale, z[0]))
    if IS_PACKED:
        even, odd = load_number(window, j, 2, j < points)
        samples = z[0] * even, z[1] * odd
    else:
        samples = weighted(z, load_number(window, j, WINDOW_PARTS, j < points), PARTS)
    store_number(rows, (first + row) * points + j, samples, j < points)


@triton.jit(do_not_specialize=SIZES)
def add_frames(
    rows: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    out: tl.tensor,
    out_clip_stride: tl.int64,
    out_time_stride: tl.int64,
    start: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    n_fft: tl.int32,
    hop: tl.int32,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_ADJOINT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Overlap and add the frames in `rows`. Each program finishes `BLOCK` samples of one clip."""
    blocks = tl.cdiv(length, BLOCK)
    clip, time = tl.program_id(0) // blocks, start + tl.program_id(0) % blocks * BLOCK
    samples = out + clip * out_clip_stride * PARTS
    live, known = end_of_clip(lengths, clip, length, frames, n_fft - 2 * start, hop)
    signal = Signal(samples, out_time_stride, start, length, live, n_fft, hop, known)
    offset = (time % hop).to(tl.int32) + tl.arange(0, BLOCK)
    own = rows + clip * frames * n_fft * PARTS
    # There is no ring, so its mask is -1. `offset >= 0` is always true: every sample is wanted.
    overlap_add(
        signal, own, -1, window, time // hop, offset, offset >= 0, PARTS, WINDOW_PARTS, IS_ADJOINT
    )
