"""The stages of a transform, and the launches that run them."""

import math

import numpy as np

from dynops.compiler import Packed
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import Entries
from dynops.core.dtypes import Array, DType, parts
from dynops.core.tables import Dependents, table
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import UNSCALED, Scale, Weighting
from dynops.ops.fourier.cpu.loads import Load, load_rows
from dynops.ops.fourier.cpu.passes import input_places
from dynops.ops.fourier.cpu.rader import rader_stages
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.schedule import FftSchedule, Passes, RaderSchedule, prefetch_steps
from dynops.ops.fourier.cpu.stages import BinLayout, stage
from dynops.ops.fourier.cpu.transform import fft_stages, symmetry_stages
from dynops.ops.fourier.fft.cpu import edges
from dynops.ops.fourier.fft.cpu.bluestein import LongBluesteinSchedule, long_bluestein_stages
from dynops.ops.fourier.fft.cpu.four_step import FourStepSchedule, four_step_stages
from dynops.ops.fourier.fft.cpu.signals import Walk, transform_signals
from dynops.ops.fourier.fft.cpu.tiling import (
    TransformTiling,
    is_packed_inverse,
    scales_as_it_stores,
)
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch

# The FFT's stages do not depend on the batch, so a new batch reuses them.
STAGE_LISTS = Dependents[list[Packed]](64)


@table
def _repeated(first: float, second: float, count: int, real: DType) -> Array:
    """A table in which two numbers alternate."""
    return np.resize(np.array([first, second], real), count)


@table
def _bin_places(passes: Passes, last: int) -> Array:
    """The places of a real signal's bins: those of the points, and `last` for the one more."""
    return np.append(input_places(passes), np.int32(last))


def _preprocessing_loads(tiling: TransformTiling, passes: Passes) -> list[Packed]:
    """The stages that fill a bundle's buffer from real signals' bins."""
    buffer, points = tiling.offset("points"), passes.length
    places = _bin_places(passes, tiling.offset("last bin") - buffer)
    common = {"buffer": buffer, "places": places, "vector": passes.vector}
    twiddles = roots.real_twiddles(2 * points, passes.vector.dtype)
    return [
        stage(load_rows, Load, count=points + 1, weighting=Weighting.CONJUGATED, **common),
        stage(
            edges.preprocess_bundle,
            edges.BundlePreprocessing,
            points=points,
            twiddles=twiddles,
            **common,
        ),
    ]


def _fft_stages(tiling: TransformTiling, scale: Scale) -> list[Packed]:
    """The stages of the FFT itself, from a dense row to a dense row."""
    t, schedule, offset = tiling.transform, tiling.schedule, tiling.offset
    weighting = Weighting.CONJUGATED if t.operator == "ifft" else Weighting.NONE
    weighting = Weighting.HALVED if schedule.packed else weighting  # post-processing doubles
    layout = BinLayout(schedule.entry_bytes, schedule.vector.itemsize)
    if isinstance(schedule, FourStepSchedule):
        loading = None if is_packed_inverse(t) else weighting
        places = offset("points"), tiling.rows["middle"], OF_THE_TILE
        return four_step_stages(schedule, *places, loading, scale)
    if isinstance(schedule, LongBluesteinSchedule):
        return long_bluestein_stages(schedule, offset("points"), tiling.rows, t.operator == "ifft")
    if isinstance(schedule, RaderSchedule):
        return rader_stages(schedule, offset, weighting, layout, scale)
    assert isinstance(schedule, FftSchedule)
    stages = fft_stages(schedule, offset, weighting, layout, scale)
    if is_packed_inverse(t) and schedule.is_bundle:
        stages[:1] = _preprocessing_loads(tiling, schedule.passes)
    return stages + symmetry_stages(schedule, layout, onesided=True)


def _stages_before(tiling: TransformTiling, vector: VectorType) -> list[Packed]:
    """The stages, if any, that make the dense rows which the FFT reads."""
    t, rows, stages = tiling.transform, tiling.rows, list[Packed]()
    entries = Entries(vector, t.x.dtype, 1 if tiling.schedule.takes_reals else 2, widens_last=False)
    edges.gather.compile(entries=entries)  # even if unused: the next length may need zeros
    if "gathered" in rows:
        sizes = {"stride": t.x.strides[t.axis], "present": t.present, "count": t.taken}
        stages.append(
            stage(edges.gather, edges.Gathering, row=rows["gathered"], entries=entries, **sizes)
        )
    if "preprocessed" in rows:
        preprocessing = stage(
            edges.preprocess_rows,
            edges.Preprocessing,
            bins=rows.get("gathered", OF_THE_TILE),
            row=rows["preprocessed"],
            points=tiling.schedule.n,
            twiddles=roots.real_twiddles(t.n, t.real) if is_packed_inverse(t) else None,
            vector=vector,
            is_packed=is_packed_inverse(t),
        )
        stages.append(preprocessing)
    return stages


def _stages_after(tiling: TransformTiling, vector: VectorType, scale: Scale) -> list[Packed]:
    """The stage, if any, that scales the FFT's rows and moves them to the output."""
    t, out = tiling.transform, tiling.output
    scattering = stage(  # even if unused: with one signal any layout is dense, but not with two
        edges.scatter,
        edges.Scattering,
        count=t.count,
        step=vector.itemsize * (1 if is_packed_inverse(t) else 2),
        stride=out.strides[t.axis],
        scales=_repeated(*scale, vector.lanes + 1, t.real),
        zero=-0.0 if scale == UNSCALED else 0.0,
        vector=vector,
        parts=parts(out.dtype),
    )
    return [scattering] * tiling.is_scattered


def kernels(tiling: TransformTiling) -> list[Launch]:
    """One launch for all the stages, or one for each stage if threads share the signals."""
    t, schedule, rows = tiling.transform, tiling.schedule, tiling.rows
    scale = Scale(t.scale, -t.scale if t.is_inverse else t.scale)
    early, late = (scale, UNSCALED) if scales_as_it_stores(schedule) else (UNSCALED, scale)
    key = t.operator, t.n, schedule, early, *map(rows.get, schedule.slot_rows)
    stages = STAGE_LISTS.find(key, _fft_stages, tiling, early)
    before = _stages_before(tiling, schedule.vector)
    after = _stages_after(tiling, schedule.vector, late)

    axes = t.axes(tiling.output)
    inner, (input_step, output_step) = axes[-1] if axes else (1, (0, 0))
    # Only signals that follow one another in memory are prefetched.
    written = output_step if output_step == t.count * tiling.output.dtype.itemsize else 0
    read = input_step if input_step == t.x.shape[t.axis] * t.x.dtype.itemsize else 0
    fields = {
        "axes": pack_axes(axes),
        "count": math.prod(t.batch),
        "inner": inner,
        "input_step": input_step,
        "output_step": output_step,
        "per_tile": tiling.per_tile,
        "group": schedule.frames_per_tile,
        "parts": tiling.parts,
        "is_shared": int(tiling.parts > 1),
        "slots": tiling.offset("slots"),
        "pitch": tiling.pitch,
        "source": rows.get("preprocessed", rows.get("gathered", OF_THE_TILE)),
        "target": rows.get("results", OF_THE_TILE),
        "weights": _repeated(1, 1, t.n, t.real) if isinstance(schedule, RaderSchedule) else None,
        **prefetch_steps(schedule, written, read),
    }
    lists = {"before": before, "stages": stages, "after": after}
    steps = [lists]
    if tiling.parts > 1:
        empty = {name: list[Packed]() for name in lists}
        steps = [empty | {name: [each]} for name, own in lists.items() for each in own]
    return [Launch(transform_signals.compile(), tiling.pack(Walk, **fields, **s)) for s in steps]
