"""The last kernels of the backward pass: through Kaldi's preparation, the padding and pre-emphasis.

Kaldi's frames lie side by side in the workspace, so their gradients are still to be overlapped.
`features/cuda/preparing.py` has the forward steps, and `framing/cuda/frames.py` explains a clip's
arguments. The padding before a signal has negative times.
"""

import triton
import triton.language as tl

from dynops.ops.audio.features.cuda import preparing
from dynops.ops.audio.framing.cuda.frames import (
    UNSPECIALIZED,
    Clip,
    length_and_frames,
    mirrored_index,
    padded_index,
)
from dynops.runtime.cuda.tuples import constant, quotient

COPIES = tl.constexpr(32)  # samples of padding that are matched with their sources at once


@triton.jit
def _by_emphasised(
    by_windowed: tl.tensor,
    windowed: tl.tensor,
    window: tl.tensor,
    slope: tl.tensor,
    j: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:
    """The gradient for samples `j` before the window. `slope` is that of a windowed energy."""
    grad = tl.fma(
        tl.load(windowed + j, j < width, 0), slope, tl.load(by_windowed + j, j < width, 0)
    )
    return grad * tl.load(window + j, j < width, 0)


@triton.jit(do_not_specialize=preparing.UNSPECIALIZED)
def unprepare_frames(
    window: tl.tensor,
    prepared: tl.tensor,
    energy: "tl.tensor | None",
    by_prepared: tl.tensor,
    by_frames: tl.tensor,
    frames: tl.int64,
    width: tl.int64,
    n_fft: tl.int64,
    removes_dc: tl.int32,
    is_raw: tl.int32,
    energy_clip_stride: tl.int64,
    energy_frame_stride: tl.int64,
    preemphasis: tl.float64,
    energy_floor: tl.float64,
    BLOCK: tl.constexpr,
) -> None:
    """Store the gradient for one frame's samples in each program.

    `energy` is here the gradient for the log energies. If those are raw, `by_frames` holds the
    samples that they counted, until their gradient takes their place.
    """
    number = tl.program_id(0).to(tl.int64)
    windowed, by_windowed = prepared + number * n_fft, by_prepared + number * n_fft
    zeros, row = tl.zeros((BLOCK,), prepared.dtype.element_ty), by_frames + number * width
    slope, factor = constant(0, zeros), constant(-preemphasis, zeros)
    if energy is not None:
        counted, squares = row if is_raw else windowed, zeros
        for start in range(0, width, BLOCK):
            j = start + tl.arange(0, BLOCK)
            samples = tl.load(counted + j, j < width, 0)
            squares += samples * samples
        total, index, frame = tl.sum(squares), number // frames, number % frames
        by_log = tl.load(energy + index * energy_clip_stride + frame * energy_frame_stride)
        slope = tl.where(total <= constant(energy_floor, zeros), 0, quotient(2 * by_log, total))
    sums, windowed_slope = zeros, tl.where(is_raw != 0, 0, slope)
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)
        own = _by_emphasised(by_windowed, windowed, window, windowed_slope, j, width)
        later = _by_emphasised(by_windowed, windowed, window, windowed_slope, j + 1, width)
        # Sample 0 also stood in for the one before it.
        grad = tl.fma(tl.where(j == 0, later + own, later), factor, own)
        if is_raw:
            grad = tl.fma(tl.load(row + j, j < width, 0), slope, grad)
        tl.store(row + j, grad, j < width)
        sums += tl.where(j < width, grad, 0)
    by_mean = (tl.sum(sums).to(tl.float64) / width).to(zeros.dtype)
    tl.debug_barrier()  # threads may now read what others stored
    for start in range(0, width * removes_dc, BLOCK):
        j = start + tl.arange(0, BLOCK)
        tl.store(row + j, tl.load(row + j, j < width) - by_mean, j < width)


@triton.jit
def _by_padded(clip: Clip, time: tl.tensor, IS_BY_FRAME: tl.constexpr) -> tl.tensor:
    """The gradient at times of the padded signal, which is 0 where no live frame lies."""
    at = time + clip.pad
    if IS_BY_FRAME:
        frame, j = at // clip.hop, at % clip.hop
        total = tl.zeros(time.shape, clip.samples.dtype.element_ty)
        for _ in range(tl.cdiv(clip.n_fft, clip.hop)):
            covers = (at >= 0) & (frame >= 0) & (frame < clip.frames) & (j < clip.n_fft)
            total += tl.load(clip.samples + frame * clip.n_fft + j, covers, 0)
            frame, j = frame - 1, j + clip.hop
    else:
        covers = (at >= 0) & (at < (clip.frames - 1) * clip.hop + clip.n_fft) & (clip.frames > 0)
        total = tl.load(clip.samples + at, covers != 0, 0)  # for the interpreter: see `_mask_for`
    return total


@triton.jit
def _by_unpadded(
    clip: Clip, first: tl.tensor, IS_BY_FRAME: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The gradient for a block of samples: their own, and that of their copies in the padding."""
    time = first + tl.arange(0, BLOCK)
    total = _by_padded(clip, time, IS_BY_FRAME)
    before = tl.maximum(clip.pad, 0)
    after = tl.maximum((clip.frames - 1) * clip.hop + clip.n_fft - clip.pad - clip.length, 0)
    # In every mode, only the samples that are this near an end have copies.
    reach = tl.maximum(before, after) + 1
    is_near = (first < reach) | (first + BLOCK + reach > clip.length)
    for start in range(0, tl.where(is_near & (first < clip.length), before + after, 0), COPIES):
        number = start + tl.arange(0, COPIES)
        copy = tl.where(number < before, number - before, number - before + clip.length)
        if IS_BY_FRAME:
            source, is_copy = mirrored_index(clip, copy), number >= 0
        else:
            source, is_copy = padded_index(clip, copy)
        is_copy &= (number < before + after) & (source >= first) & (source < first + BLOCK)
        if tl.max(is_copy.to(tl.int32)):
            matches = is_copy[:, None] & (source[:, None] == time[None, :])
            total += tl.sum(tl.where(matches, _by_padded(clip, copy, IS_BY_FRAME)[:, None], 0), 0)
    return tl.where(time < clip.length, total, 0)


OUT = "out", "out_clip_stride", "out_time_stride"


@triton.jit(do_not_specialize=(*UNSPECIALIZED, *OUT, "width", "pitch"))
def fold_padding(
    by_padded: tl.tensor,
    lengths: "tl.tensor | None",
    out: tl.tensor,
    pitch: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    width: tl.int64,
    hop: tl.int64,
    pad: tl.int64,
    covered: tl.int64,
    padding: tl.int32,
    out_clip_stride: tl.int64,
    out_time_stride: tl.int64,
    preemphasis: tl.float64,
    IS_BY_FRAME: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store the gradient for a block of one signal in each program.

    The clips of `by_padded` are `pitch` apart. With `IS_BY_FRAME`, each is Kaldi's frames.
    """
    blocks = tl.cdiv(length, BLOCK)
    index, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * BLOCK
    own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
    clip = Clip(by_padded + index * pitch, 1, own_length, known, live, width, hop, pad, padding)
    grad, time = _by_unpadded(clip, first, IS_BY_FRAME, BLOCK), first + tl.arange(0, BLOCK)
    if preemphasis != 0:
        later = _by_unpadded(clip, first + 1, IS_BY_FRAME, BLOCK)
        grad = tl.fma(later, constant(-preemphasis, grad), grad)
    target = out + index * out_clip_stride + time * out_time_stride
    tl.store(target, tl.where(time < known, grad, 0), time < length)
