"""The last pass over each clip's features: normalising, and filling the frames past its end.

A row is one feature over all frames, and a frame is live unless it lies past its clip's end.
"""

import triton
import triton.language as tl

from dynops.ops.audio.features import pipeline
from dynops.ops.audio.framing.cuda.frames import length_and_frames
from dynops.runtime.cuda.tuples import constant

LEAST_VARIANCE = tl.constexpr(pipeline.LEAST_VARIANCE)


@triton.jit(
    do_not_specialize=(
        *("out", "lengths", "out_clip_stride", "out_row_stride", "out_frame_stride"),
        *("mels", "frames", "hop", "covered", "centres", "scales", "ddof"),
    )
)
def finish_clips(
    out: tl.tensor,
    lengths: "tl.tensor | None",
    out_clip_stride: tl.int64,
    out_row_stride: tl.int64,
    out_frame_stride: tl.int64,
    mels: tl.int32,
    frames: tl.int64,
    hop: tl.int64,
    covered: tl.int64,
    centres: tl.int32,
    scales: tl.int32,
    ddof: tl.int32,
    guard: tl.float64,
    pad_value: tl.float64,
    BLOCK: tl.constexpr,
) -> None:
    """Normalise one row of a clip in each program, and fill its frames past the clip's end.

    The sums are in float64, and of distances from the first frame, which keeps the variance's
    digits.
    """
    clip, mel = (tl.program_id(0) // mels).to(tl.int64), tl.program_id(0) % mels
    # Only the count of live frames is wanted, so `frames` also stands in for the length.
    live = length_and_frames(lengths, clip, frames, frames, hop, covered)[2]
    row = out + (clip * out_clip_stride + mel * out_row_stride)
    origin = tl.load(row).to(tl.float64)
    sums, squares = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    # `centres` and `scales` are 0 or 1. With neither, the range is empty and nothing is summed.
    for start in range(0, live * (centres | scales), BLOCK):
        frame = start + tl.arange(0, BLOCK)
        value = tl.load(row + frame * out_frame_stride, frame < live, 0).to(tl.float64)
        distance = tl.where(frame < live, value - origin, 0)
        sums, squares = sums + distance, squares + distance * distance
    shift = tl.sum(sums) / tl.maximum(live, 1)
    variance = (tl.sum(squares) - tl.sum(sums) * shift) / tl.maximum(live - ddof, 1)
    least = constant(LEAST_VARIANCE, shift)
    deviation = tl.sqrt(tl.where(variance < least, least, variance)) + constant(guard, shift)
    factor = tl.where(scales != 0, 1 / deviation, 1)
    mean = tl.where(centres != 0, origin + shift, 0)
    tl.debug_barrier()  # all have read the first frame
    for start in range(0, frames, BLOCK):
        frame = start + tl.arange(0, BLOCK)
        value = tl.load(row + frame * out_frame_stride, frame < live, 0).to(tl.float64)
        result = tl.where(frame < live, (value - mean) * factor, constant(pad_value, shift))
        tl.store(row + frame * out_frame_stride, result, frame < frames)
