"""The list of stages that a schedule stands for."""

from dynops.compiler import Packed
from dynops.ops.fourier import roots
from dynops.ops.fourier.bundle import bundle_stages
from dynops.ops.fourier.columns import for_layout
from dynops.ops.fourier.complexes import Weighting
from dynops.ops.fourier.fold import fold_stages
from dynops.ops.fourier.rows import OF_THE_TILE, Source, untangle_stage, weigh_stage
from dynops.ops.fourier.schedule import FftSchedule
from dynops.ops.fourier.stages import BinLayout, Offsets


def fft_stages(
    schedule: FftSchedule, offset: Offsets, weighting: Weighting, layout: BinLayout
) -> list[Packed]:
    """From a tile's samples and window to `schedule.bins` bins of each frame."""
    if not schedule.folded:
        return bundle_stages(schedule, offset, weighting, layout)
    frame = Source(OF_THE_TILE, None, weighting)
    stages = (_bluestein if schedule.bluestein else fold_stages)(schedule, offset, frame)
    return for_layout(schedule, offset, stages, schedule.group, layout)


def _bluestein(schedule: FftSchedule, offset: Offsets, frame: Source) -> list[Packed]:
    """Window; two FFTs that weigh by the chirp and by its spectrum; the chirp again."""
    vector, row, points, length = (
        schedule.vector,
        offset("convolution"),
        schedule.points,
        schedule.length,
    )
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
    return [*stages, weigh_stage(vector, convolved, row, points), untangle_stage(schedule, row)]
