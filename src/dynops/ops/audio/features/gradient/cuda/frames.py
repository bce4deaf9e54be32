"""The kernels from a gradient for rows to one for the padded signal.

`pull_back_fused` walks along segments of clips, as `framing/cuda/inverting.py` explains. Each
program transforms a tile into its own rows of `spectra`, which therefore stay in cache, pulls them
back and inverts them. Frames that do not fit in registers go through the workspace in passes, with
`pull_back_spectra` between their transform and its adjoint.
"""

import triton
import triton.language as tl

from dynops.ops.audio.features.cuda.filterbank import Filterbank
from dynops.ops.audio.features.gradient.cuda.spectra import Given, pull_back_tile
from dynops.ops.audio.framing.cuda.frames import UNSPECIALIZED, Clip, length_and_frames
from dynops.ops.audio.framing.cuda.fused import as_complex, store_spectra
from dynops.ops.audio.framing.cuda.inverting import invert_tile
from dynops.ops.audio.framing.cuda.overlap_add import Signal
from dynops.ops.fourier.cuda.registers import input_lanes
from dynops.ops.fourier.cuda.schedule import Tables

GRAD = "grad", "grad_clip_stride", "grad_row_stride", "grad_frame_stride"
SEGMENTS = "clips", "segments", "segment_hops", "ring"


@triton.jit(do_not_specialize=(*UNSPECIALIZED, *GRAD, *SEGMENTS, "bins", "mels"))
def pull_back_fused(
    x: tl.tensor,
    lengths: "tl.tensor | None",
    grad: tl.tensor,
    window: tl.tensor,
    tables: Tables,
    bands: "tl.tensor | None",
    taps: "tl.tensor | None",
    spare: tl.tensor,
    spectra: tl.tensor,
    room: "tl.tensor | None",
    rings: tl.tensor,
    by_padded: tl.tensor,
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
    mels: tl.int32,
    grad_clip_stride: tl.int64,
    grad_row_stride: tl.int64,
    grad_frame_stride: tl.int64,
    clips: tl.int32,
    segments: tl.int32,
    segment_hops: tl.int64,
    ring: tl.int32,
    scale: tl.float64,
    power: tl.float64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    LEVEL: tl.constexpr,
    THROUGH: tl.constexpr,
    RADICES: tl.constexpr,
    FRAMES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Store the gradient for all that each clip's live frames cover of its padded signal."""
    bank = Filterbank(bands, taps, mels, offset, floor, log_factor, floor)
    program, span = tl.program_id(0).to(tl.int64), n_fft + (frames - 1) * hop
    own, rows = spectra + program * FRAMES * 2 * bins, rings + program * ring * n_fft
    own_room = own if room is None else room + program * FRAMES * (bins + mels)
    for task in tl.range(tl.program_id(0), clips * segments, tl.num_programs(0), disable_licm=True):
        index, begin = (task // segments).to(tl.int64), task % segments * segment_hops
        own_length, known, live = length_and_frames(lengths, index, length, frames, hop, covered)
        samples, by_samples = x + index * clip_stride, by_padded + index * span
        clip = Clip(samples, time_stride, own_length, known, live, n_fft, hop, pad, padding)
        signal = Signal(by_samples, 1, 0, span, live, n_fft.to(tl.int32), hop.to(tl.int32), span)
        earlier = tl.cdiv(n_fft, hop) - 1
        end = tl.minimum(begin + segment_hops, live + earlier)
        for first in tl.range(tl.maximum(begin - earlier, 0), end, FRAMES, disable_licm=True):
            store_spectra(
                clip, first, spare, window, tables, scale, power, own, bins, None, FRAMES, bins,
                as_complex, RADICES, FRAMES, 1, 1, False,
            )  # fmt: skip
            tl.debug_barrier()  # threads now read bins that others stored
            start = grad + (index * grad_clip_stride + first * grad_frame_stride)
            given = Given(start, grad_row_stride, grad_frame_stride, live - first)
            pull_back_tile(own, FRAMES, bins, given, bank, own_room, power, LEVEL, THROUGH, FRAMES)
            tl.debug_barrier()
            # The adjoint counts each bin twice, and so takes half the scale.
            spectrum = own + 2 * input_lanes(RADICES, FRAMES).frame * bins
            invert_tile(
                signal, spectrum, 1, window, tables, 0.5 * scale, rows, ring, first, begin, end,
                RADICES, FRAMES, 1, 1, True, BLOCK,
            )  # fmt: skip


@triton.jit(do_not_specialize=("lengths", "frames", "hop", "covered", "bins", "mels", *GRAD))
def pull_back_spectra(
    lengths: "tl.tensor | None",
    grad: tl.tensor,
    bands: "tl.tensor | None",
    taps: "tl.tensor | None",
    spectra: tl.tensor,
    room: "tl.tensor | None",
    frames: tl.int64,
    hop: tl.int64,
    covered: tl.int64,
    bins: tl.int32,
    mels: tl.int32,
    grad_clip_stride: tl.int64,
    grad_row_stride: tl.int64,
    grad_frame_stride: tl.int64,
    power: tl.float64,
    offset: tl.float64,
    floor: tl.float64,
    log_factor: tl.float64,
    LEVEL: tl.constexpr,
    THROUGH: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    """Pull back the spectra in the workspace, a tile of frames in each program."""
    tile, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(frames, FRAMES)
    index, first = tile // tiles, tile % tiles * FRAMES
    # Only the count of live frames is wanted, so `frames` also stands in for the length.
    live = length_and_frames(lengths, index, frames, frames, hop, covered)[2]
    start = grad + (index * grad_clip_stride + first * grad_frame_stride)
    own = spectra + (index * frames + first) * 2 * bins
    pull_back_tile(
        own, frames - first, bins, Given(start, grad_row_stride, grad_frame_stride, live - first),
        Filterbank(bands, taps, mels, offset, floor, log_factor, floor),
        own if room is None else room + tile * FRAMES * (bins + mels),
        power, LEVEL, THROUGH, FRAMES,
    )  # fmt: skip
