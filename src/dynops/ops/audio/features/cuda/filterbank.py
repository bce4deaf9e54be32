"""Banded filters on a tile of spectra, the logarithm, and the limit on a clip's dynamic range.

The filters are a banded matrix product. Filter m starts at bin `bands[0, m]` and has `bands[1, m]`
taps. Its tap t is `taps[t, m]`, so that neighbouring threads take neighbouring filters.

A level is a bin's magnitude to some power. A tile is `FRAMES` consecutive frames of one clip, and a
frame is live unless it lies past the clip's end. Strides count elements.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.frames import length_and_frames
from dynops.runtime.cuda.tuples import constant, load_number, store_number

UNROLLED_TAPS = tl.constexpr(4)  # their loads are in flight together


class Filterbank(NamedTuple):
    """A bank of filters, and the logarithm that follows it."""

    bands: tl.tensor
    taps: tl.tensor
    mels: tl.tensor  # the number of filters
    offset: tl.tensor  # a number that is added to each output before its logarithm
    floor: tl.tensor  # the least value whose logarithm is taken
    log_factor: tl.tensor  # multiplies the natural logarithm; 0 for no logarithm
    floor_result: tl.tensor  # the result at the floor, even one that the dtype cannot hold


@triton.jit(do_not_specialize=("filters", "mels", "bins", "mel_stride", "bin_stride"))
def pack_filters(
    filters: tl.tensor,
    bands: tl.tensor,
    taps: tl.tensor,
    mels: tl.int32,
    bins: tl.int32,
    mel_stride: tl.int64,
    bin_stride: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Pack the caller's filters into bands and taps, one for each program, without end zeros."""
    mel = tl.program_id(0)
    weights, low, high = filters + mel * mel_stride, bins, 0
    for start in range(0, bins, BLOCK):
        k = start + tl.arange(0, BLOCK)
        is_tap = tl.load(weights + k * bin_stride, k < bins, 0) != 0
        low = tl.minimum(low, tl.min(tl.where(is_tap, k, bins)))
        high = tl.maximum(high, tl.max(tl.where(is_tap, k + 1, 0)))
    tl.store(bands + mel, low)
    tl.store(bands + mels + mel, tl.maximum(high - low, 0))
    for start in range(low, high, BLOCK):
        k = start + tl.arange(0, BLOCK)
        tap = tl.load(weights + k * bin_stride, k < high)
        tl.store(taps + (k - low).to(tl.int64) * mels + mel, tap, k < high)


@triton.jit
def _greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The greater of two values, or NaN if either is. Plain `tl.maximum` drops a NaN."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _greatest(values: tl.tensor) -> tl.tensor:
    """The greatest of some values, or NaN if any is. `tl.max` drops a NaN."""
    return tl.reduce(values, None, _greater)


@triton.jit
def filtered(bank: Filterbank, rows: tl.tensor, mel: tl.tensor) -> tl.tensor:
    """The outputs of the filters `mel`, on the levels that start at `rows`."""
    levels = rows + load_number(bank.bands, mel, 1, mel < bank.mels)[0]
    width = load_number(bank.bands + bank.mels, mel, 1, mel < bank.mels)[0]
    weights, total = bank.taps + mel, tl.zeros(mel.shape, bank.taps.dtype.element_ty)
    for done in range(0, tl.max(width), UNROLLED_TAPS):
        for tap in tl.static_range(UNROLLED_TAPS):
            is_tap = done + tap < width
            weight = load_number(weights, 0, 1, is_tap)[0]
            total = tl.fma(weight, load_number(levels, 0, 1, is_tap)[0], total)
            weights += bank.mels
            levels += 1
    return total


@triton.jit
def store_features(
    bank: Filterbank,
    spectra: tl.tensor,
    pitch: tl.tensor,
    target: tl.tensor,
    mel_stride: tl.tensor,
    frame_stride: tl.tensor,
    count: tl.tensor,
    live: tl.tensor,
    FRAMES: tl.constexpr,
    MELS: tl.constexpr,
) -> tl.tensor:
    """Filter a tile of levels, and store `count` frames, which are zeros from `live` on.

    Returns the peak of the live frames.
    """
    frame = tl.arange(0, FRAMES)[:, None]
    peaks = tl.full((FRAMES, MELS), float("-inf"), spectra.dtype.element_ty)
    rows = spectra + tl.maximum(tl.minimum(frame, count - 1), 0) * pitch
    for start in range(0, bank.mels, MELS):
        # `0 * frame` broadcasts the filters' numbers over the frames.
        mel = start + tl.arange(0, MELS)[None, :] + 0 * frame
        is_mel = mel < bank.mels
        total = filtered(bank, rows, mel)
        if bank.log_factor != 0:
            total += constant(bank.offset, total)
            total = tl.where(
                total <= constant(bank.floor, total),
                constant(bank.floor_result, total),
                constant(bank.log_factor, total) * tl.log(total),
            )
        peaks = tl.where(is_mel & (frame < live), _greater(peaks, total), peaks)
        features = tl.trans(tl.where(frame < live, total, 0))
        index = tl.trans(mel * mel_stride + frame * frame_stride)
        store_number(target, index, (features,), tl.trans(is_mel & (frame < count)))
    return _greatest(peaks)


@triton.jit(
    do_not_specialize=(
        *("lengths", "out_clip_stride", "out_row_stride", "out_frame_stride"),
        *("mels", "frames", "hop", "covered", "tiles", "shares"),
    )
)
def limit_range(
    out: tl.tensor,
    peaks: tl.tensor,
    lengths: "tl.tensor | None",
    out_clip_stride: tl.int64,
    out_row_stride: tl.int64,
    out_frame_stride: tl.int64,
    mels: tl.int32,
    frames: tl.int64,
    hop: tl.int64,
    covered: tl.int64,
    tiles: tl.int32,
    shares: tl.int32,
    dynamic_range: tl.float64,
    shift: tl.float64,
    factor: tl.float64,
    MELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Clamp each clip to a range below its peak, and rescale it.

    `shares` programs take each clip. Each first finds the clip's peak from those of its tiles.
    """
    clip = (tl.program_id(0) // shares).to(tl.int64)
    # Only the count of live frames is wanted, so `frames` also stands in for the length.
    live = length_and_frames(lengths, clip, frames, frames, hop, covered)[2]
    greatest = tl.full((BLOCK,), float("-inf"), peaks.dtype.element_ty)
    for start in range(0, tiles, BLOCK):
        tile = tl.minimum(start + tl.arange(0, BLOCK), tiles - 1)
        greatest = _greater(greatest, tl.load(peaks + clip * tiles + tile))
    least = _greatest(greatest) - constant(dynamic_range, greatest)
    across = tl.cdiv(live, BLOCK).to(tl.int32)
    for block in range(tl.program_id(0) % shares, across * tl.cdiv(mels, MELS), shares):
        mel = block // across * MELS + tl.arange(0, MELS)[:, None]
        frame = (block % across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
        index = clip * out_clip_stride + mel * out_row_stride + frame * out_frame_stride
        is_live = (mel < mels) & (frame < live)
        limited = _greater(load_number(out, index, 1, is_live)[0], least)
        rescaled = (limited + constant(shift, least)) * constant(factor, least)
        store_number(out, index, (rescaled,), is_live)
