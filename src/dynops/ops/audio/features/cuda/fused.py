"""The epilogues of a spectrogram, and the kernels of `log_mel`: fused, or on stored spectra."""

import triton
import triton.language as tl

from dynops.ops.audio.features.cuda.filterbank import Filterbank, store_features
from dynops.ops.audio.framing.cuda.frames import UNSPECIALIZED, Clip, length_and_frames
from dynops.ops.audio.framing.cuda.fused import store_spectra
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.runtime.cuda.launch import JitFunction
from dynops.runtime.cuda.tuples import Number, absolute, constant, squared_norm


@triton.jit
def power_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (squared_norm(bin_),)


@triton.jit
def magnitude_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (absolute(bin_),)


@triton.jit
def any_power_of(bin_: "Number", power: tl.tensor) -> "Number":
    """In float64, because the exponential magnifies the logarithm's rounding."""
    log = tl.log(absolute(bin_).to(tl.float64))
    return (tl.exp(log * constant(power, log)).to(bin_[0].dtype),)


@triton.jit
def softened_magnitude_of(bin_: "Number", epsilon: tl.tensor) -> "Number":
    square = squared_norm(bin_)
    return (tl.sqrt((square + constant(epsilon, square)).to(tl.float64)).to(square.dtype),)


def epilogue_for(power: float, epsilon: float) -> tuple[JitFunction, float]:
    """With the number that it takes."""
    if epsilon:
        return softened_magnitude_of, epsilon
    return {1.0: magnitude_of, 2.0: power_of}.get(power, any_power_of), power


SIZES = ("bins", "clips", "mels", "out_clip_stride", "out_mel_stride", "out_frame_stride")


@triton.jit(do_not_specialize=("out", *UNSPECIALIZED, *SIZES))
def log_mel_fused(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    tables: Tables,
    spare: tl.tensor,
    bands: tl.tensor,
    taps: tl.tensor,
    spectra: tl.tensor,
    peaks: "tl.tensor | None",
    out: tl.tensor,
    clip_stride: tl.int64,
    time_stride: tl.int64,
    length: tl.int64,
    frames: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    pad: tl.int64,
    covered: tl.int64,
    padding: tl.int32,
    bins: tl.int32,
    clips: tl.int32,
    mels: tl.int32,
    out_clip_stride: tl.int64,
    out_mel_stride: tl.int64,
    out_frame_stride: tl.int64,
    scale: tl.float64,
    power: tl.float64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    EPILOGUE: tl.constexpr,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    MELS: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_MIRRORED: tl.constexpr,
) -> None:
    """Programs take tiles in turn. Each reuses its own rows of `spectra`, which stay in cache."""
    bank = Filterbank(bands, taps, mels, offset, floor, log_factor)
    tiles, own = tl.cdiv(frames, FRAMES).to(tl.int32), spectra + tl.program_id(0) * FRAMES * bins
    for tile in tl.range(tl.program_id(0), clips * tiles, tl.num_programs(0), disable_licm=True):
        index, first = (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * FRAMES
        own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
        samples = x + index * clip_stride * PARTS
        clip = Clip(samples, time_stride, own_length, known, live, n_fft, hop, pad, padding)
        store_spectra(
            clip, first, spare, window, tables, scale, power, own, bins, None, FRAMES, bins,
            EPILOGUE, RADICES, FRAMES, PARTS, WINDOW_PARTS, IS_MIRRORED,
        )  # fmt: skip
        tl.debug_barrier()
        target = out + (index * out_clip_stride + first * out_frame_stride)
        peak = store_features(
            bank, own, bins, target, out_mel_stride, out_frame_stride, frames - first, live - first,
            FRAMES, MELS,
        )  # fmt: skip
        if peaks is not None:
            tl.store(peaks + tile, peak)
        tl.debug_barrier()


@triton.jit(do_not_specialize=("out", "lengths", "frames", "hop", "covered", *SIZES))
def filter_spectra(
    lengths: "tl.tensor | None",
    bands: tl.tensor,
    taps: tl.tensor,
    spectra: tl.tensor,
    peaks: "tl.tensor | None",
    out: tl.tensor,
    frames: tl.int64,
    hop: tl.int64,
    covered: tl.int64,
    bins: tl.int64,
    mels: tl.int32,
    out_clip_stride: tl.int64,
    out_mel_stride: tl.int64,
    out_frame_stride: tl.int64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    FRAMES: tl.constexpr,
    MELS: tl.constexpr,
) -> None:
    tile, tiles = tl.program_id(0), tl.cdiv(frames, FRAMES).to(tl.int32)
    index, first = (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * FRAMES
    live = length_and_frames(lengths, index, frames, frames, hop, covered)[2]
    peak = store_features(
        Filterbank(bands, taps, mels, offset, floor, log_factor),
        spectra + (index * frames + first) * bins, bins,
        out + (index * out_clip_stride + first * out_frame_stride),
        out_mel_stride, out_frame_stride, frames - first, live - first, FRAMES, MELS,
    )  # fmt: skip
    if peaks is not None:
        tl.store(peaks + tile, peak)
