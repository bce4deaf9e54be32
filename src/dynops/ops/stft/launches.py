"""Joins the framing kernels and a strategy's stages for one tiling."""

import math
from collections.abc import Callable

from dynops.core.dtypes import DType
from dynops.core.spec import Spec, spec_of
from dynops.core.tables import Dependents
from dynops.lang import Packed, pack, pack_list
from dynops.ops.batches import merge_axes, pack_axes
from dynops.ops.fourier.complexes import Weighting
from dynops.ops.fourier.rader import rader_stages
from dynops.ops.fourier.schedule import FftSchedule, RaderSchedule
from dynops.ops.fourier.symmetry import symmetry_stages
from dynops.ops.fourier.transform import fft_stages
from dynops.ops.stft.dft import dft_stages
from dynops.ops.stft.framing import (
    PAD_MODES,
    Framing,
    Window,
    prepare_window,
    transform_frames,
)
from dynops.ops.stft.samples import Samples, Widening
from dynops.ops.stft.strategies import DftSchedule
from dynops.ops.stft.tiling import StftTiling
from dynops.ops.stft.windows import named_window
from dynops.runtime.pool import Launch

STAGES_OF: dict[type, Callable[..., list[Packed]]] = {
    FftSchedule: fft_stages,
    RaderSchedule: rader_stages,
    DftSchedule: dft_stages,
}

# They do not depend on the signal's shape, so a new length is planned without them.
_STAGES: Dependents[Packed] = Dependents(entries=64)


def kernels(tiling: StftTiling) -> list[Launch]:
    return [_window(tiling), _transform(tiling)]


def _samples(tiling: StftTiling, stored: DType, widening: Widening) -> Samples:
    as_stored = stored.kind == "c" or tiling.schedule.takes_reals
    return Samples(stored, tiling.schedule.vector, Widening.NONE if as_stored else widening)


def _window(tiling: StftTiling) -> Launch:
    s = tiling.settings
    if isinstance(s.window, Spec):
        table, spec = None, s.window
    else:
        table = named_window(s.window, s.win_length)
        spec = spec_of(table)
    scale = 0.5 if tiling.schedule.packed else 1.0  # untangling doubles the bins
    arguments = pack(
        Window,
        table=table,
        stride=spec.strides[0],
        length=s.win_length,
        start=s.window_start,
        n_fft=s.n_fft,
        scale=scale / math.sqrt(s.n_fft) if s.normalized else scale,
        weights=tiling.offset("window"),
    )
    samples = _samples(tiling, spec.dtype, Widening.BOTH)
    return Launch(prepare_window.compile(samples=samples), arguments)


def _transform(tiling: StftTiling) -> Launch:
    s, rank = tiling.settings, len(tiling.settings.batch)
    axes = merge_axes(s.batch, s.signal.strides[:rank], tiling.output.strides[:rank])
    arguments = pack(
        Framing,
        axes=pack_axes(axes),
        total=math.prod(s.batch) * s.frames,
        frames=s.frames,
        length=s.length,
        stride=s.signal.strides[-1],
        n_fft=s.n_fft,
        hop=s.hop,
        pad=s.pad,
        pad_mode=PAD_MODES.index(s.pad_mode),
        frame_stride=tiling.output.strides[rank + 1],
        weights=tiling.offset("window"),
        staging=tiling.offset("staging"),
        stages=_stages(tiling),
        frames_per_tile=tiling.schedule.frames_per_tile,
        **_prefetch_steps(tiling, tiling.output.strides[rank + 1]),
    )
    samples = _samples(tiling, s.signal.dtype, Widening.ZERO)
    return Launch(transform_frames.compile(samples=samples), arguments)


def _prefetch_steps(tiling: StftTiling, frame_stride: int) -> dict[str, int]:
    """Spread a tile's output over all stages but the last, and its new input over the last."""
    s, schedule = tiling.settings, tiling.schedule
    most = schedule.vector.nbytes  # as much as a stage prefetches for a point
    write_turns, read_turns = schedule.prefetch_turns
    is_run = schedule.dense and frame_stride == s.bins * schedule.entry_bytes
    write = math.ceil(frame_stride / write_turns) if is_run else 0
    read = math.ceil(s.hop * s.signal.strides[-1] / read_turns)
    return {
        "write_step": min(write, most),
        "read_step": max(0, min(read, most)),
    }


def _stages(tiling: StftTiling) -> Packed:
    s, schedule, layout = tiling.settings, tiling.schedule, tiling.layout
    is_complex = isinstance(s.window, Spec) and s.window.dtype.kind == "c"
    weighting = Weighting.COMPLEX if is_complex else Weighting.PARTS

    def make() -> Packed:
        transform = STAGES_OF[type(schedule)](schedule, tiling.offset, weighting, layout)
        return pack_list([*transform, *symmetry_stages(schedule, layout, s.onesided)])

    return _STAGES.get((schedule, weighting, layout, s.onesided), make)
