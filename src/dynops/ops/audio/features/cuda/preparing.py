"""Kaldi's preparation of frames: dither, DC removal, pre-emphasis, window and log energy.

The frames are left side by side in the workspace, each with zeros up to `n_fft`. The usual kernels
then transform that as a signal with a hop of `n_fft`. The pre-emphasis of `log_mel` is of the whole
signal, and also goes through the workspace.

`framing/preparation.py` defines the dither and the options, and `framing/cuda/frames.py` explains a
clip's arguments. A frame takes `width` samples from the signal.
"""

import triton
import triton.language as tl

from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.cuda.frames import SIZES, Clip, length_and_frames, mirrored_index
from dynops.runtime.cuda.tuples import constant

(SHIFT_1, FACTOR_1), (SHIFT_2, FACTOR_2) = (map(tl.constexpr, each) for each in preparation.MIXERS)
NOISE_MEAN = tl.constexpr(preparation.NOISE_MEAN)


@triton.jit
def hashed(number: tl.tensor) -> tl.tensor:
    """`preparation.hashed`, in Triton."""
    number = (number ^ number >> SHIFT_1) * tl.full((), FACTOR_1, tl.uint32)
    number = (number ^ number >> SHIFT_2) * tl.full((), FACTOR_2, tl.uint32)
    return number ^ number >> 16


@triton.jit
def dithered(
    clip: Clip, frame: tl.tensor, j: tl.tensor, key: tl.tensor, noise_scale: tl.tensor
) -> tl.tensor:
    """Read samples `j` of a frame and add their dither."""
    index = mirrored_index(clip, frame * clip.hop - clip.pad + j)
    is_sample = (j < clip.n_fft) & (index < clip.known) & (frame < clip.frames)
    bits = hashed(key + j.to(tl.uint32))
    # The sum of the hash's four bytes is nearly Gaussian.
    pairs = (bits & 0x00FF_00FF) + (bits >> 8 & 0x00FF_00FF)
    noise = (pairs + (pairs >> 16) & 0xFFFF).to(noise_scale.dtype) - NOISE_MEAN
    values = tl.load(clip.samples + index * clip.stride, is_sample != 0, 0).to(noise_scale.dtype)
    return tl.where(j < clip.n_fft, values + noise * noise_scale, 0)


@triton.jit(do_not_specialize=("x", "lengths", *SIZES))
def emphasise_signal(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    emphasised: tl.tensor,
    clip_stride: tl.int64,
    time_stride: tl.int64,
    length: tl.int64,
    preemphasis: tl.float64,
    BLOCK: tl.constexpr,
) -> None:
    """Pre-emphasise whole signals, which are zeros from their lengths on. A program has a block."""
    blocks = tl.cdiv(length, BLOCK)
    clip, time = tl.program_id(0) // blocks, tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    known = length if lengths is None else tl.load(lengths + clip)
    real: tl.constexpr = emphasised.dtype.element_ty
    at = x + clip * clip_stride + time * time_stride
    own = tl.load(at, time < known, 0).to(real)
    earlier = tl.load(at - time_stride, (time > 0) & (time <= known), 0).to(real)
    result = tl.fma(earlier, constant(-preemphasis, own), own)
    tl.store(emphasised + clip * length + time, result, time < length)


UNSPECIALIZED = (
    *("x", "lengths", "energy", "energy_clip_stride", "energy_frame_stride"),
    *("width", "counter", "removes_dc", "is_raw", *SIZES),
)


@triton.jit(do_not_specialize=UNSPECIALIZED)
def prepare_frames(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    prepared: tl.tensor,
    raw_frames: "tl.tensor | None",
    energy: "tl.tensor | None",
    clip_stride: tl.int64,
    time_stride: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    width: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    pad: tl.int64,
    covered: tl.int64,
    counter: tl.int64,
    removes_dc: tl.int32,
    is_raw: tl.int32,
    energy_clip_stride: tl.int64,
    energy_frame_stride: tl.int64,
    noise_scale: tl.float64,
    preemphasis: tl.float64,
    energy_floor: tl.float64,
    BLOCK: tl.constexpr,
) -> None:
    """Prepare one frame in each program.

    The gradient of a raw energy needs `raw_frames`: the frames before their pre-emphasis.
    """
    number = tl.program_id(0).to(tl.int64)
    index, frame = number // frames, number % frames
    own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
    # The second `pad` only fills the field for the mode, which `dithered` does not read.
    clip = Clip(x + index * clip_stride, time_stride, own_length, known, live, width, hop, pad, pad)
    zeros = tl.zeros((BLOCK,), prepared.dtype.element_ty)
    key, scale = hashed((counter + frame).to(tl.uint32)), constant(noise_scale, zeros)
    sums, squares = zeros, zeros
    # `removes_dc` is 0 or 1. Without it the range is empty, and the mean is 0.
    for start in range(0, width * removes_dc, BLOCK):
        sums += dithered(clip, frame, start + tl.arange(0, BLOCK), key, scale)
    mean = (tl.sum(sums).to(tl.float64) / width).to(zeros.dtype)
    for start in range(0, n_fft, BLOCK):
        j = start + tl.arange(0, BLOCK)
        raw = tl.where(j < width, dithered(clip, frame, j, key, scale) - mean, 0)
        earlier = dithered(clip, frame, tl.maximum(j - 1, 0), key, scale) - mean
        emphasised = tl.fma(earlier, constant(-preemphasis, zeros), raw)
        windowed = tl.where(j < width, emphasised * tl.load(window + j, j < width, 0), 0)
        tl.store(prepared + number * n_fft + j, windowed, j < n_fft)
        if raw_frames is not None:
            tl.store(raw_frames + number * width + j, raw, j < width)
        counted = tl.where(is_raw != 0, raw, windowed)
        squares += counted * counted
    if energy is not None:
        total, floor = tl.sum(squares), constant(energy_floor, zeros)
        at = energy + index * energy_clip_stride + frame * energy_frame_stride
        tl.store(at, tl.log(tl.where(total < floor, floor, total)))
