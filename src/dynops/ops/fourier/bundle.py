"""The bundle strategy: one frame in each lane, the whole transform in cache.

Transpose in (and window), run the passes, transpose out (and untangle).
"""

from collections.abc import Callable

from dynops.lang import Packed
from dynops.ops.fourier import roots
from dynops.ops.fourier.complexes import Weighting
from dynops.ops.fourier.loads import Load, Reweigh, load_rows, reweigh
from dynops.ops.fourier.passes import input_places, output_places, pass_stages
from dynops.ops.fourier.schedule import Schedule
from dynops.ops.fourier.stages import BinLayout, stage
from dynops.ops.fourier.stores import store_stage


def bundle_stages(
    schedule: Schedule, weighting: Weighting, layout: BinLayout, offset: Callable[[str], int]
) -> list[Packed]:
    (passes,), vector, buffer = schedule.passes, schedule.vector, offset("points")
    load = stage(
        load_rows,
        Load,
        buffer=buffer,
        places=input_places(passes),
        count=schedule.points,
        vector=vector,
        weighting=weighting,
    )
    if schedule.bluestein:
        fft = _bluestein(schedule, buffer, offset("convolution"))
    else:
        fft = pass_stages(passes, buffer)
    store = store_stage(passes, buffer, schedule.kept, layout, packed=schedule.packed)
    return [load, *fft, store]


def _bluestein(schedule: Schedule, buffer: int, convolution: int) -> list[Packed]:
    """Chirp, FFT, multiply, inverse FFT, chirp. It starts and ends in `buffer`."""
    (passes,), vector, length = schedule.passes, schedule.vector, schedule.length
    inputs, outputs = input_places(passes), output_places(passes, length)
    chirp = roots.chirp(schedule.points, length, vector.dtype)
    spectrum = roots.chirp_spectrum(schedule.points, schedule.kept, length, vector.dtype)

    def weigh(weighting: Weighting, **fields: object) -> Packed:
        return stage(reweigh, Reweigh, vector=vector, weighting=weighting, **fields)

    return [
        weigh(
            Weighting.COMPLEX,
            weights=chirp,
            source=buffer,
            source_places=inputs,
            buffer=buffer,
            places=inputs,
            count=schedule.points,
            length=length,
        ),
        *pass_stages(passes, buffer),
        weigh(
            Weighting.CONJUGATE,
            weights=spectrum,
            source=buffer,
            source_places=outputs,
            buffer=convolution,
            places=inputs,
            count=length,
            length=length,
        ),
        *pass_stages(passes, convolution),
        weigh(
            Weighting.CONJUGATE,
            weights=chirp,
            source=convolution,
            source_places=outputs,
            buffer=buffer,
            places=outputs,
            count=schedule.kept,
            length=schedule.kept,
        ),
    ]
