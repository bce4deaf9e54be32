"""The STFT in one kernel, for frames that fit in registers.

A program takes a tile of consecutive frames of one clip. It pads and windows them as it reads them,
runs the FFT in registers, and stores each bin through an epilogue, which leaves it complex or makes
one real number of it. Strides count elements.

`frames.py` explains a clip's arguments, and `fourier/cuda/registers.py` the columns, rows and
stacks that hold a frame. In `out_row_stride`, a row is one bin of the result.
"""

import triton
import triton.language as tl

from dynops.ops.audio.framing.cuda.frames import (
    UNSPECIALIZED,
    Clip,
    length_and_frames,
    locate_tile,
    read_frames,
)
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows
from dynops.ops.fourier.cuda.schedule import Tables
from dynops.ops.fourier.cuda.transform import Points, complex_dft, real_dft
from dynops.runtime.cuda.tuples import Number, conjugate, constant, scaled, store_number


@triton.jit
def as_complex(bin_: "Number", power: tl.tensor) -> "Number":
    """The epilogue of the STFT itself, which leaves a bin as it is."""
    return bin_


@triton.jit
def store_spectra(
    clip: Clip,
    first: tl.tensor,
    spare: tl.tensor,
    window: tl.tensor,
    tables: Tables,
    scale: tl.tensor,
    power: tl.tensor,
    target: tl.tensor,
    pitch: tl.tensor,
    bin_stride: "tl.tensor | None",
    count: tl.tensor,
    bins: tl.tensor,
    EPILOGUE: tl.constexpr,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    IS_MIRRORED: tl.constexpr,
) -> None:
    """Transform `FRAMES` frames from `first` on, and store `count` of them `pitch` apart.

    With no `bin_stride` the bins are adjacent, and their offsets are constants. `spare` has room
    for each program's tile of padded frames, and `power` is only passed on to the epilogue.
    """
    is_packed: tl.constexpr = tables.real_twiddles is not None
    lanes = input_lanes(RADICES, FRAMES)
    own = spare + tl.program_id(0) * FRAMES * clip.n_fft * PARTS
    origin, step = locate_tile(clip, first, own, FRAMES, PARTS)
    z = read_frames(
        origin + lanes.frame * step * PARTS, lanes.column, input_rows(RADICES), window,
        None if tables.chirp is None else clip.n_fft, PARTS, WINDOW_PARTS, is_packed,
    )  # fmt: skip
    scale = constant(scale, z[0])
    if is_packed:
        stacks = real_dft(z, tables, scale, RADICES, FRAMES)
    else:
        p = complex_dft(z, tables, RADICES, FRAMES)
        is_bin = p.is_used & (p.row < bins - p.column)
        stacks = (Points(p.frame, p.column, p.row, is_bin, scaled(p.value, scale)),)
    stride = 1 if bin_stride is None else bin_stride.to(tl.int64)
    for i in tl.static_range(len(stacks)):
        frame, column, row, is_used, value = stacks[i]
        result, is_stored = EPILOGUE(value, power), is_used & (frame < count)
        # `len(result)` is 1 for a real result, and 2 for a complex one.
        start = target + len(result) * (frame * pitch + column * stride)
        store_number(start, row * stride, result, is_stored)
        if IS_MIRRORED:  # both sides of a real frame's spectrum
            is_stored &= (column + row > 0) & (2 * (column + row) < bins)
            mirror = target + len(result) * (frame * pitch + (bins - column) * stride)
            store_number(mirror, -row * stride, EPILOGUE(conjugate(value), power), is_stored)


OUT_STRIDES = ("out_clip_stride", "out_frame_stride", "out_row_stride")


@triton.jit(do_not_specialize=(*UNSPECIALIZED, "bins", "clips", *OUT_STRIDES))
def stft_fused(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    window: tl.tensor,
    tables: Tables,
    spare: tl.tensor,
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
    out_clip_stride: tl.int64,
    out_frame_stride: tl.int64,
    out_row_stride: "tl.tensor | None",
    scale: tl.float64,
    power: tl.float64,
    EPILOGUE: tl.constexpr,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOW_PARTS: tl.constexpr,
    OUT_PARTS: tl.constexpr,
    IS_MIRRORED: tl.constexpr,
) -> None:
    """Transform all frames. The programs take tiles of `FRAMES` frames of one clip in turn."""
    tiles = tl.cdiv(frames, FRAMES).to(tl.int32)
    for tile in tl.range(tl.program_id(0), clips * tiles, tl.num_programs(0), disable_licm=True):
        index, first = (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * FRAMES
        own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
        samples = x + index * clip_stride * PARTS
        clip = Clip(samples, time_stride, own_length, known, live, n_fft, hop, pad, padding)
        target = out + (index * out_clip_stride + first * out_frame_stride) * OUT_PARTS
        store_spectra(
            clip, first, spare, window, tables, scale, power,
            target, out_frame_stride, out_row_stride,
            tl.minimum(frames - first, FRAMES).to(tl.int32), bins,
            EPILOGUE, RADICES, FRAMES, PARTS, WINDOW_PARTS, IS_MIRRORED,
        )  # fmt: skip
