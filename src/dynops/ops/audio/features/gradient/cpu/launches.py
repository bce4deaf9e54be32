"""The launches of the backward pass, and its two lists of stages."""

import math

from dynops.compiler import Packed, pack_list
from dynops.ops.audio.features.cpu import epilogue
from dynops.ops.audio.features.cpu.launches import (
    filter_fields,
    filter_stages,
    level_stages,
    own_filters,
)
from dynops.ops.audio.features.cpu.preparing import Prepare, preparing_fields, preparing_stage
from dynops.ops.audio.features.gradient.cpu import columns, frames, spectra
from dynops.ops.audio.features.gradient.cpu.tiling import INVERSE, GradientTiling
from dynops.ops.audio.features.gradient.cpu.unpreparing import unprepare_frames
from dynops.ops.audio.framing.cpu.launches import (
    first_launch,
    pack_framing,
    sample_format,
    spectrum_stages,
)
from dynops.ops.audio.framing.cpu.tiling import Results
from dynops.ops.audio.framing.preparation import Preparation
from dynops.ops.fourier import roots
from dynops.ops.fourier.cpu.complexes import UNSCALED, Level, Weighting
from dynops.ops.fourier.cpu.passes import input_places, output_places
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm
from dynops.ops.fourier.cpu.schedule import FftSchedule, prefetch_steps
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.steps import Launch


def kernels(tiling: GradientTiling) -> list[Launch]:
    """A launch for each of the tiling's steps."""
    s, vector = tiling.settings, tiling.schedule.vector
    form = SpectrumForm.MIRRORED if s.n_fft % 2 else SpectrumForm.PACKED
    first, second = _to_levels(tiling), _to_samples(tiling, form)
    if p := s.preparation:
        first, second = [*_preparing(tiling, p), *first], [*second, _unpreparing(tiling, p)]
    grad = Results(tiling.output, tiling.layout, tiling.output_operand - 1)
    arguments = tiling.pack(
        frames.Backward,
        framing=pack_framing(tiling, pack_list(first), grad),
        tile_frames=tiling.tile_frames,
        stages=second,
        group=tiling.group,
        read_step=prefetch_steps(tiling.inverse, 0, tiling.hop * vector.itemsize)["read_step"],
        start=tiling.start,
        support=tiling.support,
        hop=tiling.hop,
        halo=tiling.halo,
        output=tiling.output_operand,
        before=max(s.pad, 0),
        after=max(s.pad_after, 0),
        pitch=tiling.pitch,
    )
    pull_back = frames.pull_back_frames.compile(
        samples=sample_format(tiling), emphasises=bool(s.preemphasis), form=None if p else form
    )
    return [
        first_launch(tiling),
        *own_filters(tiling),
        Launch(pull_back, arguments),
        Launch(frames.finish_clips.compile(vector=vector), arguments),
    ]


def _to_levels(tiling: GradientTiling) -> list[Packed]:
    """The stages that transform a tile again, and leave the gradient for its levels."""
    f, route, vector, offset = tiling.features, tiling.route, tiling.schedule.vector, tiling.offset
    stages, bins = level_stages(tiling, keeps_spectra=True), f.stft.bins
    if not route.by_columns:
        return stages
    target = offset("by filtered" if f.filters else "levels")
    rows = {"columns": target, "count": f.rows, "stride": tiling.layout.stride}
    stages += filter_stages(tiling, log_factor=0)
    stages.append(tiling.stage(columns.load_columns, epilogue.Emit, **rows))
    if f.filters:
        by_results = offset("by filtered") + f.is_energy_first * vector.nbytes
        fields = filter_fields(tiling) | {"by_results": by_results, "bins": bins}
        stages.append(tiling.stage(columns.spread_filters, columns.Spread, **fields))
    if not route.from_lanes:
        fields = {"row_pitch": route.row_pitch, "bins": bins}
        stages.append(tiling.stage(columns.columns_to_rows, epilogue.Transpose, **fields))
    return stages


def _to_samples(tiling: GradientTiling, form: SpectrumForm) -> list[Packed]:
    """The stages that pull a group's spectra back, and invert them."""
    f, s, schedule, inverse = tiling.features, tiling.settings, tiling.schedule, tiling.inverse
    dense = BinLayout(inverse.entry_bytes, s.real.itemsize)
    transform = spectrum_stages(
        inverse, lambda name: tiling.offset(INVERSE + name), Weighting.NONE, dense, onesided=False
    )
    fields = {
        "level": Level.for_power(f.power),
        "points": inverse.n,
        "twiddles": None if s.n_fft % 2 else roots.real_twiddles(s.n_fft, s.real),
        "power": f.power,
        # The inverse counts each bin twice. A packed transform's window is halved already.
        "slope": f.power * (1 if schedule.packed else 0.5),
        "softening": math.sqrt(f.epsilon),
    }
    if not tiling.route.from_lanes:
        fields |= {"spectrum_pitch": tiling.route.spectrum_pitch, "bins": s.bins}
        return [tiling.stage(spectra.pull_rows, spectra.PullRows, form=form, **fields), *transform]
    assert isinstance(schedule, FftSchedule)
    pull = tiling.stage(
        spectra.pull_lanes,
        spectra.PullLanes,
        buffer=tiling.offset("points"),
        places=output_places(schedule.passes, schedule.kept),
        count=inverse.n // 2 + 1,
        inverse_places=input_places(schedule.passes),
        **fields | UNSCALED._asdict(),
    )
    return [pull, *transform[1:]]  # in the place of the stage that would transpose rows into lanes


def _preparing(tiling: GradientTiling, p: Preparation) -> list[Packed]:
    """The stages that prepare frames again. A raw energy needs them before their pre-emphasis."""
    whole = p._replace(energy=None)
    if not p.has_raw_energy:
        return [preparing_stage(tiling, whole, "prepared")]
    raw, rest = whole._replace(preemphasis=0.0), whole._replace(dither=0.0, removes_dc=False)
    return [preparing_stage(tiling, raw, "raw"), preparing_stage(tiling, rest, "prepared")]


def _unpreparing(tiling: GradientTiling, p: Preparation) -> Packed:
    """The stage that goes back through the window and the preparation."""
    vector, offset, fields = tiling.schedule.vector, tiling.offset, preparing_fields(tiling, p)
    if p.energy:
        fields["energy"] = offset("by filtered") + tiling.features.energy_row * vector.nbytes
    counted = offset("raw" if p.has_raw_energy else "prepared")
    return tiling.stage(unprepare_frames, Prepare, prepared=counted, **fields)
