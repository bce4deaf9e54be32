"""The launches that window, transform and fill frames, with the arguments of each."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dynops.compiler import Packed, pack_list
from dynops.core.batches import merge_axes
from dynops.core.spec import Spec, spec_of
from dynops.core.tables import Dependents
from dynops.ops.audio.framing.cpu.batch import Batch, Filling, fill_frames, filling_table
from dynops.ops.audio.framing.cpu.dft import dft_stages
from dynops.ops.audio.framing.cpu.frames import (
    BOOST,
    Framing,
    Window,
    prepare_window,
    transform_frames,
)
from dynops.ops.audio.framing.cpu.samples import SampleFormat, Widening
from dynops.ops.audio.framing.cpu.strategies import DftSchedule
from dynops.ops.audio.framing.cpu.tiling import FrameTiling, Results, WindowedTiling
from dynops.ops.audio.framing.settings import PAD_MODES, REFLECT_TWICE, SYMMETRIC, is_complex
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.rader import rader_stages
from dynops.ops.fourier.cpu.schedule import FftSchedule, RaderSchedule, Schedule, prefetch_steps
from dynops.ops.fourier.cpu.stages import BinLayout, Offsets
from dynops.ops.fourier.cpu.transform import fft_stages, symmetry_stages
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch

# For each kind of schedule, the function that lists its stages.
STAGES_OF: dict[type, Callable[..., list[Packed]]] = {
    FftSchedule: fft_stages,
    RaderSchedule: rader_stages,
    DftSchedule: dft_stages,
}

# Lists of stages do not depend on the signal's shape, so a new length reuses them.
STAGE_LISTS = Dependents[Packed](64)


def spectrum_stages(
    schedule: Schedule, offset: Offsets, weighting: Weighting, layout: BinLayout, onesided: bool
) -> list[Packed]:
    """The stages from samples to spectra, with the mirrored half if both sides are wanted."""
    transform = STAGES_OF[type(schedule)](schedule, offset, weighting, layout)
    return [*transform, *symmetry_stages(schedule, layout, onesided)]


def shared_spectrum_stages(
    tiling: WindowedTiling, weighting: Weighting, layout: BinLayout, onesided: bool
) -> Packed:
    """`spectrum_stages` as a packed list, which all shapes with the same frames share."""
    schedule, offset, how = tiling.schedule, tiling.offset, (weighting, layout, onesided)
    key = schedule, how, *(region.nbytes for region in tiling.regions if region.per_thread)
    return STAGE_LISTS.find(key, lambda: pack_list(spectrum_stages(schedule, offset, *how)))


def window_launch(
    tiling: WindowedTiling,
    window: Spec | str,
    length: int,
    *,
    widens: bool,
    is_unit: bool,
    **fields: float,
) -> Launch:
    """The launch that prepares the window. `fields` are its `start`, `n_fft` and `scale`.

    With `widens`, a real weight is stored twice, for both parts of a complex sample.
    """
    table = None
    if isinstance(window, str):
        window = spec_of(table := named_window(window, length))
    widening = Widening.BOTH if widens and not is_complex(window) else Widening.NONE
    samples = SampleFormat(window.dtype, tiling.schedule.vector, widening)
    fields |= {"stride": window.strides[0], "length": length, "workspace": tiling.workspace_operand}
    arguments = tiling.pack(Window, table=table, **fields)
    return Launch(prepare_window.compile(samples=samples, is_unit=is_unit), arguments)


def pack_batch(tiling: FrameTiling, results: Results) -> Packed:
    """The `Batch` of a call's signals and these results."""
    s, strides, rank = tiling.settings, results.spec.strides, len(tiling.settings.batch)
    return tiling.pack(
        Batch,
        axes=pack_axes(merge_axes(s.batch, s.signal.strides[:rank], strides[:rank])),
        count=s.clips,
        length=s.length,
        frames=s.frames,
        results=results.operand,
        start=results.start,
        frame_stride=strides[rank + 1],
        rows=results.spec.shape[rank],
        row_stride=results.layout.stride,
        imag_offset=results.layout.imag_offset,
        parts=results.layout.parts,
        workspace=tiling.workspace_operand,
        is_ragged=int(s.is_ragged),
        is_silenced=int(s.is_silenced),
    )


def first_launch(tiling: FrameTiling) -> Launch:
    """The launch that prepares the window for frames, once any `lengths` have been checked."""
    s, schedule = tiling.settings, tiling.schedule
    scale = 0.5 if schedule.packed else 1.0  # the real FFT's post-processing doubles the bins
    scale = scale / math.sqrt(s.n_fft) if s.normalized else scale
    fields = {"start": s.window_start, "n_fft": s.n_fft, "scale": scale}
    widens, is_unit = not schedule.takes_reals, s.has_unit_window
    window = window_launch(tiling, s.window, s.win_length, widens=widens, is_unit=is_unit, **fields)
    if not s.lengths:
        return window
    monitor = partial(filling_table, s, tiling.lengths_operand, tiling.offset("clips"))
    return window._replace(monitor=monitor)


def pack_framing(tiling: FrameTiling, stages: Packed, results: Results) -> Packed:
    """The `Framing` that runs `stages` on each tile, with these results as its targets."""
    s, schedule, rank = tiling.settings, tiling.schedule, len(tiling.settings.batch)
    # The results are prefetched only where a tile's are one stretch of memory.
    spec, layout, size = results.spec, results.layout, schedule.vector.itemsize
    frame_stride, row_bytes = spec.strides[rank + 1], layout.parts * size
    is_dense = layout.stride == row_bytes and frame_stride == spec.shape[rank] * row_bytes
    return tiling.pack(
        Framing,
        batch=pack_batch(tiling, results),
        tiles=next(step.tiles for step in tiling.steps if step.name == "transform"),
        stride=s.signal.strides[-1],
        width=s.width,
        hop=s.hop,
        pad=s.pad,
        pad_mode=(*PAD_MODES, SYMMETRIC, REFLECT_TWICE).index(s.pad_mode),
        preemphasis=s.preemphasis,
        tiny=float(np.finfo(s.real).smallest_normal) * BOOST,
        stages=stages,
        frames_per_tile=tiling.frames_per_tile,
        **prefetch_steps(schedule, frame_stride * is_dense, s.hop * s.signal.strides[-1]),
    )


def sample_format(tiling: FrameTiling) -> SampleFormat:
    """How the signal's samples become those that the stages read."""
    signal, schedule = tiling.settings.signal, tiling.schedule
    widens = not (schedule.takes_reals or is_complex(signal))
    return SampleFormat(signal.dtype, schedule.vector, Widening.ZERO if widens else Widening.NONE)


def framing_launches(tiling: FrameTiling, stages: Packed, results: Results) -> list[Launch]:
    """The launches that prepare the window, and then run `stages` on each tile of frames."""
    emphasises = bool(tiling.settings.preemphasis)
    routine = transform_frames.compile(samples=sample_format(tiling), emphasises=emphasises)
    return [first_launch(tiling), Launch(routine, pack_framing(tiling, stages, results))]


def filling_launches(tiling: FrameTiling, value: float) -> list[Launch]:
    """The launch that fills the frames past each clip with `value`, if the call needs one."""
    if not tiling.settings.lengths or tiling.settings.is_ragged:
        return []
    arguments = tiling.pack(Filling, batch=pack_batch(tiling, tiling.results), value=value)
    return [Launch(fill_frames.compile(vector=tiling.schedule.vector), arguments)]
