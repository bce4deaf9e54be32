"""Joins the framing kernels and a strategy's stages for one tiling."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dynops.compiler import Packed, pack_record
from dynops.compiler.simd import VectorType
from dynops.core.spec import Spec, spec_of
from dynops.core.tables import Dependents
from dynops.ops.audio.framing.cpu.batch import (
    ALL_ALIKE,
    Blank,
    Filling,
    Place,
    fill_frames,
    filling_table,
    pack_batch,
)
from dynops.ops.audio.framing.cpu.dft import dft_stages
from dynops.ops.audio.framing.cpu.frames import (
    BOOST,
    NO_BOOST,
    Framing,
    Window,
    prepare_window,
    transform_frames,
)
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening
from dynops.ops.audio.framing.cpu.strategies import DftSchedule
from dynops.ops.audio.framing.cpu.tiling import StftTiling
from dynops.ops.audio.framing.settings import PAD_MODES, REFLECT_TWICE, SYMMETRIC
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.rader import rader_stages
from dynops.ops.fourier.cpu.schedule import FftSchedule, RaderSchedule, Schedule
from dynops.ops.fourier.cpu.stages import BinLayout, Offsets
from dynops.ops.fourier.cpu.transform import fft_stages, symmetry_stages
from dynops.runtime.cpu.steps import Launch

STAGES_OF: dict[type, Callable[..., list[Packed]]] = {
    FftSchedule: fft_stages,
    RaderSchedule: rader_stages,
    DftSchedule: dft_stages,
}

# They do not depend on the signal's shape, so a new length is planned without them.
STAGE_LISTS = Dependents[Packed](64)


def weighting_of(tiling: StftTiling) -> Weighting:
    window = tiling.settings.window
    return (
        Weighting.COMPLEX
        if isinstance(window, Spec) and window.dtype.kind == "c"
        else Weighting.PARTS
    )


def spectrum_stages(
    schedule: Schedule, offset: Offsets, weighting: Weighting, layout: BinLayout, onesided: bool
) -> list[Packed]:
    transform = STAGES_OF[type(schedule)](schedule, offset, weighting, layout)
    return [*transform, *symmetry_stages(schedule, layout, onesided)]


def window_launch(
    window: Spec | str,
    length: int,
    vector: VectorType,
    widening: Widening,
    is_unit: bool = False,
    **place: float,
) -> Launch:
    """`place` has the other fields of `Window`."""
    table = None if isinstance(window, Spec) else named_window(window, length)
    spec = window if isinstance(window, Spec) else spec_of(table)  # type: ignore[arg-type]
    samples = SampleFormat(
        spec.dtype, vector, Widening.NONE if spec.dtype.kind == "c" else widening
    )
    arguments = pack_record(Window, table=table, stride=spec.strides[0], length=length, **place)
    return Launch(prepare_window.compile(samples=samples, is_unit=is_unit), arguments)


def batch_of(tiling: StftTiling, place: Place) -> Packed:
    s = tiling.settings
    table = tiling.offset("clips") if s.lengths else ALL_ALIKE
    return pack_batch(s, place, tiling.output_operand + 1, table)


def framing_launches(
    tiling: StftTiling, stages: Packed, place: Place, layout: BinLayout, *, is_run: bool
) -> list[Launch]:
    """The window, then the frames. With `is_run`, a tile's results are one stretch of memory."""
    s, schedule, rank = tiling.settings, tiling.schedule, len(tiling.settings.batch)
    scale = 0.5 if schedule.packed else 1.0  # untangling doubles the bins
    boosted = tiling.offset("boosted window") if tiling.is_boosted else NO_BOOST
    window = window_launch(
        s.window,
        s.win_length,
        schedule.vector,
        Widening.NONE if schedule.takes_reals else Widening.BOTH,
        s.has_unit_window,
        start=s.window_start,
        n_fft=s.n_fft,
        scale=scale / math.sqrt(s.n_fft) if s.normalized else scale,
        workspace=tiling.output_operand + 1,
        weights=tiling.offset("window"),
        boosted=boosted,
    )
    if s.lengths:
        monitor = partial(filling_table, s, tiling.lengths_operand, tiling.offset("clips"))
        window = window._replace(monitor=monitor)
    entries, frame_stride = place.spec.shape[rank], place.spec.strides[rank + 1]
    arguments = pack_record(
        Framing,
        batch=batch_of(tiling, place),
        tiles=next(step.tiles for step in tiling.steps if step.name == "transform"),
        stride=s.signal.strides[-1],
        width=s.width,
        hop=s.hop,
        pad=s.pad,
        pad_mode=(*PAD_MODES, SYMMETRIC, REFLECT_TWICE).index(s.pad_mode),
        blank=pack_record(Blank, entries=entries, **layout._asdict()),
        weights=tiling.offset("window"),
        boosted=boosted,
        tiny=float(np.finfo(schedule.vector.dtype).smallest_normal) * BOOST,
        staging=tiling.offset("staging"),
        stages=stages,
        frames_per_tile=tiling.frames_per_tile,
        **prefetch_steps(schedule, frame_stride * is_run, s.hop * s.signal.strides[-1]),
    )
    as_stored = s.signal.dtype.kind == "c" or schedule.takes_reals
    samples = SampleFormat(
        s.signal.dtype, schedule.vector, Widening.NONE if as_stored else Widening.ZERO
    )
    return [window, Launch(transform_frames.compile(samples=samples), arguments)]


def filling_launches(tiling: StftTiling, value: float) -> list[Launch]:
    """One for each of `filling_steps`."""
    s = tiling.settings
    if not s.lengths or s.is_ragged:
        return []
    blank = pack_record(Blank, entries=tiling.output.shape[len(s.batch)], **tiling.layout._asdict())
    batch = batch_of(tiling, Place(tiling.output, tiling.output_operand))
    arguments = pack_record(Filling, batch=batch, blank=blank, value=value)
    return [Launch(fill_frames.compile(vector=tiling.schedule.vector), arguments)]


def prefetch_steps(schedule: Schedule, early_bytes: int, late_bytes: int) -> dict[str, int]:
    """Spread a frame's output over all stages but the last, and its new input over the last."""
    most = schedule.vector.nbytes  # as much as a stage prefetches for a point
    write_turns, read_turns = schedule.prefetch_turns
    return {
        "write_step": min(math.ceil(early_bytes / write_turns), most),
        "read_step": max(0, min(math.ceil(late_bytes / read_turns), most)),
    }
