"""The kernels from frames to filtered features, and the epilogues that turn a bin into a level.

`log_mel_fused` transforms a tile of frames in registers, leaves their levels as rows in a small
buffer, and filters them from there. `filter_spectra` filters rows that are already in the
workspace: the levels of long frames, or log-mels for the cosine transform.

A level is a bin's magnitude to some power. `framing/cuda/frames.py` explains a clip's arguments,
and `filterbank.py` those of the filters. In `out_row_stride`, a row is one feature of the result.
"""

import triton
import triton.language as tl

from dynops.ops.audio.features.cuda.filterbank import Filterbank, store_features
from dynops.ops.audio.framing.cuda.frames import UNSPECIALIZED, Clip, length_and_frames
from dynops.ops.audio.framing.cuda.fused import store_spectra
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.runtime.cuda.tuples import Number, absolute, constant, squared_norm


@triton.jit
def power_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (squared_norm(bin_),)


@triton.jit
def magnitude_of(bin_: "Number", power: tl.tensor) -> "Number":
    return (absolute(bin_),)


@triton.jit
def any_power_of(bin_: "Number", power: tl.tensor) -> "Number":
    """A bin's magnitude to any power.

    It is in float64, because `exp` magnifies the log's rounding.
    """
    log = tl.log(absolute(bin_).to(tl.float64))
    return (tl.exp(log * constant(power, log)).to(bin_[0].dtype),)


@triton.jit
def softened_magnitude_of(bin_: "Number", epsilon: tl.tensor) -> "Number":
    """`sqrt(abs(bin) ** 2 + epsilon)`. The kernels pass `epsilon` in their argument `power`."""
    square = squared_norm(bin_)
    return (tl.sqrt((square + constant(epsilon, square)).to(tl.float64)).to(square.dtype),)


SIZES = ("bins", "clips", "mels", "out_clip_stride", "out_row_stride", "out_frame_stride")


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
    out_row_stride: tl.int64,
    out_frame_stride: tl.int64,
    scale: tl.float64,
    power: tl.float64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    floor_result: tl.float64,
    EPILOGUE: tl.constexpr,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    MELS: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_MIRRORED: tl.constexpr,
) -> None:
    """Transform and filter all frames. The programs take tiles in turn.

    Each program reuses its own rows of `spectra`, which therefore stay in cache.
    """
    bank = Filterbank(bands, taps, mels, offset, floor, log_factor, floor_result)
    tiles, own = tl.cdiv(frames, FRAMES).to(tl.int32), spectra + tl.program_id(0) * FRAMES * bins
    for tile in tl.range(tl.program_id(0), clips * tiles, tl.num_programs(0), disable_licm=True):
        index, first = (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * FRAMES
        own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
        samples = x + index * clip_stride * PARTS
        clip = Clip(samples, time_stride, own_length, known, live, n_fft, hop, pad, padding)
        # All `FRAMES` rows go to `own`, `bins` apart. `None` says that a row's levels are adjacent.
        store_spectra(
            clip, first, spare, window, tables, scale, power, own, bins, None, FRAMES, bins,
            EPILOGUE, RADICES, FRAMES, PARTS, WINDOW_PARTS, IS_MIRRORED,
        )  # fmt: skip
        tl.debug_barrier()  # threads now read levels that others stored
        target = out + (index * out_clip_stride + first * out_frame_stride)
        peak = store_features(
            bank, own, bins, target, out_row_stride, out_frame_stride, frames - first, live - first,
            FRAMES, MELS,
        )  # fmt: skip
        if peaks is not None:
            tl.store(peaks + tile, peak)
        tl.debug_barrier()  # the next tile overwrites the levels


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
    out_row_stride: tl.int64,
    out_frame_stride: tl.int64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    floor_result: tl.float64,
    FRAMES: tl.constexpr,
    MELS: tl.constexpr,
) -> None:
    """Filter the rows of `spectra`, a tile of frames in each program."""
    tile, tiles = tl.program_id(0), tl.cdiv(frames, FRAMES).to(tl.int32)
    index, first = (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * FRAMES
    # Only the count of live frames is wanted, so `frames` also stands in for the length.
    live = length_and_frames(lengths, index, frames, frames, hop, covered)[2]
    peak = store_features(
        Filterbank(bands, taps, mels, offset, floor, log_factor, floor_result),
        spectra + (index * frames + first) * bins, bins,
        out + (index * out_clip_stride + first * out_frame_stride),
        out_row_stride, out_frame_stride, frames - first, live - first, FRAMES, MELS,
    )  # fmt: skip
    if peaks is not None:
        tl.store(peaks + tile, peak)
