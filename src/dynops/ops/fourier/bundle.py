"""The bundle strategy: one frame in each lane. It suits any smooth length, and short ones best.

Transpose in (and window), run the passes, transpose out (and untangle).
"""

from dynops.compiler import Packed
from dynops.ops.fourier.complexes import Weighting
from dynops.ops.fourier.loads import Load, load_rows
from dynops.ops.fourier.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.schedule import FftSchedule
from dynops.ops.fourier.stages import BinLayout, Offsets, stage
from dynops.ops.fourier.stores import store_stage


def bundle_stages(
    schedule: FftSchedule, offset: Offsets, weighting: Weighting, layout: BinLayout
) -> list[Packed]:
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
        store_stage(schedule, buffer, output_places(passes, schedule.kept), layout),
    ]
