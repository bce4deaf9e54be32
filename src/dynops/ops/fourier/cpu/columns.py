"""Writing spectra whose bins are not adjacent, by a blocked transpose.

A tile's spectra first go to dense rows in the scratch, and then out together, a bin at a time.
"""

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, kernel, pack_record, simd
from dynops.compiler.pointers import local_pointers, local_record
from dynops.compiler.simd import VectorType
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import (
    MAX_FRAMES,
    BinLayout,
    FrameTile,
    Offsets,
    Stage,
    run_stages,
)
from dynops.ops.fourier.cpu.stores import are_adjacent


class ViaRows(Stage):
    """A stage that runs other stages into dense rows, and then copies the rows out."""

    stages: Pointer[Stage]
    group: int  # how many frames those stages take at once
    rows: int  # offset in the scratch of the rows, one for each frame
    row_pitch: int
    bins: int
    bin_stride: int  # this and `imag_offset` are the output's `BinLayout`
    imag_offset: int


def transpose_block(
    vector: VectorType, width: int, stage: ViaRows, target: Bytes, rows: Bytes
) -> None:
    """Transpose `width` frames by `width` bins. A lane is a complex64, or half a complex128."""
    loaded = [vector.load(rows + frame * stage.row_pitch) for frame in range(width)]
    for index, column in enumerate(simd.transpose(loaded, vector.lanes // width)):
        simd.store(target + index * stage.bin_stride, column)
        prefetch(target + index * stage.bin_stride + 2 * CACHE_LINE, True)  # for a later write


@kernel
def via_rows(
    stage: ViaRows, tile: FrameTile, *, vector: VectorType, doubles: VectorType, width: int
) -> None:
    """Run the inner stages into the rows, and then copy the rows to the tile's targets."""
    part, targets, frames = local_record(FrameTile), local_pointers(MAX_FRAMES), tile.frames
    rows, single, entry = tile.scratch + stage.rows, vector.with_lanes(1), 2 * vector.itemsize
    for frame in range(frames):
        targets[frame] = rows + frame * stage.row_pitch
    part.weights, part.scratch = tile.weights, tile.scratch
    # The inner stages write to the scratch, so a step of 0 keeps their prefetches there.
    part.next_write, part.write_step = rows, 0
    part.next_read, part.read_step = tile.next_read, tile.read_step
    for first in range(0, frames, stage.group):
        part.frames = min(stage.group, frames - first)
        part.sources, part.targets = tile.sources + first, targets + first
        run_stages(stage.stages, part)

    # Frames that are adjacent columns go out in whole blocks, and all the rest number by number.
    done = 0
    as_columns = stage.imag_offset == vector.itemsize and are_adjacent(tile.targets, frames, entry)
    if as_columns and frames % width == 0:
        target, done = tile.targets[0], stage.bins - stage.bins % width
        for k in range(0, done, width):
            for frame in range(0, frames, width):
                at = target + (k * stage.bin_stride + frame * entry)
                transpose_block(doubles, width, stage, at, targets[frame] + k * entry)
    for k in range(done, stage.bins):
        for frame in range(frames):
            at, source = tile.targets[frame] + k * stage.bin_stride, targets[frame] + k * entry
            simd.store(at, single.load(source))
            simd.store(at + stage.imag_offset, single.load(source + vector.itemsize))


def for_layout(
    schedule: Schedule, offset: Offsets, stages: list[Packed], group: int, layout: BinLayout
) -> list[Packed]:
    """Make stages that write dense rows, for `group` frames at a time, write any layout."""
    vector = schedule.vector
    doubles = VectorType(np.dtype(np.float64), vector.nbytes // 8)
    # Compiled even if unused: with one frame any layout is dense, but not at the next length.
    routine = via_rows.compile(vector=vector, doubles=doubles, width=vector.lanes // 2)
    if schedule.dense:
        return stages
    wrapper = pack_record(
        ViaRows,
        routine=routine,
        stages=stages,
        group=group,
        rows=offset("rows"),
        row_pitch=schedule.row_pitch,
        bins=schedule.bins,
        bin_stride=layout.stride,
        imag_offset=layout.imag_offset,
    )
    return [wrapper]
