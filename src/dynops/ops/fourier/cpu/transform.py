"""The list of stages that a schedule stands for."""

from dynops.compiler import Packed, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.columns import for_layout
from dynops.ops.fourier.cpu.complexes import UNSCALED, Scale, Weighting
from dynops.ops.fourier.cpu.fold import fold_stages
from dynops.ops.fourier.cpu.loads import Load, load_rows
from dynops.ops.fourier.cpu.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.cpu.rows import OF_THE_TILE, Source, postprocess_stage, weigh_stage
from dynops.ops.fourier.cpu.schedule import FftSchedule, Schedule
from dynops.ops.fourier.cpu.stages import BinLayout, FrameTile, Offsets, Stage, stage
from dynops.ops.fourier.cpu.stores import store_stage


def fft_stages(
    schedule: FftSchedule,
    offset: Offsets,
    weighting: Weighting,
    layout: BinLayout,
    scale: Scale = UNSCALED,
) -> list[Packed]:
    """The stages from a tile's samples and window to `schedule.bins` bins of each frame.

    A packed transform and Bluestein's take no `scale`.
    """
    if not schedule.folded:
        return bundle_stages(schedule, offset, weighting, layout, scale)
    frame = Source(OF_THE_TILE, None, weighting)
    if schedule.bluestein:
        stages = _bluestein(schedule, offset, frame)
    else:
        stages = fold_stages(schedule, offset, frame, scale=scale)
    return for_layout(schedule, offset, stages, schedule.group, layout)


def _bluestein(schedule: FftSchedule, offset: Offsets, frame: Source) -> list[Packed]:
    """Bluestein's stages: the window, an FFT after the chirp, one after its spectrum, the chirp."""
    vector, row = schedule.vector, offset("convolution")
    points, length = schedule.points, schedule.length
    chirp = roots.chirp(points, length, vector.dtype)
    spectrum = roots.chirp_spectrum(points, schedule.kept, length, vector.dtype)
    stages = [
        weigh_stage(vector, frame, row, points, zeros=length - points),
        *fold_stages(schedule, offset, Source(row, chirp, Weighting.COMPLEX), row),
        *fold_stages(schedule, offset, Source(row, spectrum, Weighting.CONJUGATE), row),
    ]
    convolved = Source(row, chirp, Weighting.CONJUGATE)
    if not schedule.packed:
        return [*stages, weigh_stage(vector, convolved, OF_THE_TILE, schedule.kept)]
    return [*stages, weigh_stage(vector, convolved, row, points), postprocess_stage(schedule, row)]


def bundle_stages(
    schedule: FftSchedule, offset: Offsets, weighting: Weighting, layout: BinLayout, scale: Scale
) -> list[Packed]:
    """The stages of a bundle: transpose the frames in, run the passes, and store the bins."""
    passes, vector, buffer = schedule.passes, schedule.vector, offset("points")
    load = stage(
        load_rows,
        Load,
        buffer=buffer,
        places=input_places(passes),
        count=schedule.points,
        vector=vector,
        weighting=weighting,
    )
    return [
        load,
        *pass_stages(passes, buffer, vector.lanes),
        store_stage(schedule, buffer, output_places(passes, schedule.kept), layout, scale),
    ]


class Symmetry(Stage):
    n: int  # samples in a frame
    mirrored: int  # how many bins after bin 0 have a conjugate to be written
    bin_stride: int  # this and `imag_offset` are the output's `BinLayout`
    imag_offset: int


@kernel
def apply_symmetry(stage: Symmetry, tile: FrameTile, *, single: VectorType) -> None:
    """Make bin 0 real, and write each bin n - k as the conjugate of bin k."""
    stride, imag = stage.bin_stride, stage.imag_offset
    for frame in range(tile.frames):
        low = tile.targets[frame]
        high = low + stage.n * stride
        simd.store(low + imag, single.splat(0))
        for _ in range(stage.mirrored):
            low += stride
            high += -stride
            simd.store(high, single.load(low))
            simd.store(high + imag, -single.load(low + imag))


def symmetry_stages(schedule: Schedule, layout: BinLayout, onesided: bool) -> list[Packed]:
    """The stage, if any, that fills a real frame's upper bins or clears rounding noise in bin 0."""
    exact = schedule.packed or not schedule.bluestein
    if not schedule.is_real or (onesided and exact):
        return []
    return [
        stage(
            apply_symmetry,
            Symmetry,
            n=schedule.n,
            mirrored=0 if onesided else schedule.n - schedule.bins,
            bin_stride=layout.stride,
            imag_offset=layout.imag_offset,
            single=schedule.vector.with_lanes(1),
        )
    ]
