"""The launches of a feature operator: the framing's, with the stages and passes that follow."""

from collections.abc import Sequence

from dynops.compiler import Packed, pack_list
from dynops.core.spec import Spec
from dynops.ops.audio.features.cpu import clamping, epilogue, normalising
from dynops.ops.audio.features.cpu.filterbank import OwnFilters, designed_bank, make_bank
from dynops.ops.audio.features.cpu.preparing import preparing_stage
from dynops.ops.audio.features.cpu.tiling import FeatureTiling
from dynops.ops.audio.features.filters import MelDesign
from dynops.ops.audio.features.pipeline import NO_LOG_ARGUMENTS
from dynops.ops.audio.framing.cpu.launches import (
    STAGE_LISTS,
    STAGES_OF,
    filling_launches,
    framing_launches,
    pack_batch,
    spectrum_stages,
)
from dynops.ops.audio.framing.cpu.tiling import Results
from dynops.ops.fourier.cpu.complexes import InLanes, Level
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.steps import Launch


def kernels(tiling: FeatureTiling) -> list[Launch]:
    """A launch for each of the tiling's steps."""
    f, results = tiling.features, tiling.results
    first = [preparing_stage(tiling, p, "prepared")] if (p := f.stft.preparation) else []
    last, second_pass = [*_cepstra(tiling), *_emit(tiling, results)], []
    if tiling.waiting:  # The log-mels go to the workspace, and the last stages follow the clamp.
        layout, start = BinLayout(f.stft.real.itemsize, 0, parts=1), tiling.offset("log-mels")
        results = Results(tiling.waiting, layout, tiling.workspace_operand, start)
        last, second_pass = (
            _emit(tiling, results, "filtered"),
            [_second_pass(tiling, results, last)],
        )
    stages = pack_list([*first, *_shared_stages(tiling), *last])
    window, transform = framing_launches(tiling, stages, results)
    return [
        window,
        *own_filters(tiling),
        transform,
        *_clamp(tiling, results),
        *second_pass,
        *filling_launches(tiling, f.pad_value),
        *_normalise(tiling),
    ]


def _shared_stages(tiling: FeatureTiling) -> Sequence[object]:
    """The stages from samples to filtered rows, which all shapes with this pipeline share."""
    f = tiling.features
    transform = tiling.schedule, tiling.route, tiling.weighting, tiling.settings.bins
    recipe = f.power, f.epsilon, f.filters, f.log, f.floor, f.offset, f.is_energy_first
    used = (r.name for r in tiling.regions if r.per_thread or r.name == "filter bank")
    key = transform, recipe, *map(int, map(tiling.workspace.offset, used))
    stages = STAGE_LISTS.find(key, lambda: pack_list(level_stages(tiling) + filter_stages(tiling)))
    return stages.referents[:-1]  # without the null that ends the list


def level_stages(tiling: FeatureTiling, keeps_spectra: bool = False) -> list[Packed]:
    """The stages from samples to levels.

    A gradient keeps the spectra of a whole tile, and has a use for levels only if it filters them.
    """
    f, s, schedule, route = tiling.features, tiling.settings, tiling.schedule, tiling.route
    has_levels = bool(f.filters) or not keeps_spectra
    if route.from_lanes:
        # With an epsilon the FFT leaves squares, whose roots are a stage of their own.
        in_lanes = InLanes(tiling.offset("levels"), 2.0 if f.epsilon else f.power)
        stages = STAGES_OF[type(schedule)](schedule, tiling.offset, tiling.weighting, in_lanes)
        if not has_levels:
            return stages[:-1]
        if not f.epsilon:
            return stages
        roots = tiling.stage(epilogue.take_roots, epilogue.Roots, bins=s.bins, epsilon=f.epsilon)
        return [*stages, roots]
    dense = BinLayout(schedule.entry_bytes, schedule.vector.itemsize)
    rows = {"row_pitch": route.row_pitch, "bins": s.bins if has_levels else 0}
    by_rows = tiling.stage(
        epilogue.levels_by_rows,
        epilogue.LevelsByRows,
        level=None if f.epsilon else Level.for_power(f.power),
        stages=spectrum_stages(schedule, tiling.offset, tiling.weighting, dense, s.onesided),
        group=route.group,
        spectrum_pitch=route.spectrum_pitch,
        keeps_spectra=int(keeps_spectra),
        power=f.epsilon or f.power,
        **rows,
    )
    if not (route.by_columns and has_levels):
        return [by_rows]
    return [by_rows, tiling.stage(epilogue.rows_to_columns, epilogue.Transpose, **rows)]


def filter_fields(tiling: FeatureTiling) -> dict[str, object]:
    """The fields of a `Filter` that takes levels to filtered rows, but for its routine."""
    f, vector, offset = tiling.features, tiling.schedule.vector, tiling.offset
    bank = designed_bank(f.filters, vector.dtype) if isinstance(f.filters, MelDesign) else None
    return {
        "bank": bank,
        "own_bank": offset("filter bank") - offset("window") if bank is None else 0,
        "filters": f.mels,
        "columns": offset("levels"),
        "results": offset("filtered") + f.is_energy_first * vector.nbytes,
        **f.log_arguments,
    }


def filter_stages(tiling: FeatureTiling, **changes: float) -> list[Packed]:
    """The stages from levels to filtered rows, if there are filters."""
    if not tiling.features.filters:
        return []
    return [
        tiling.stage(epilogue.apply_filters, epilogue.Filter, **filter_fields(tiling) | changes)
    ]


def _cepstra(tiling: FeatureTiling) -> list[Packed]:
    """The stage of any cosine transform, which is one more bank of filters with no logarithm."""
    if not (cepstra := tiling.features.cepstra):
        return []
    apply = tiling.stage(
        epilogue.apply_filters,
        epilogue.Filter,
        bank=designed_bank(cepstra, tiling.settings.real),
        filters=cepstra.n_mfcc,
        columns=tiling.offset("filtered"),
        results=tiling.offset("cepstra"),
        own_bank=0,
        **NO_LOG_ARGUMENTS,
    )
    return [apply]


def _emit(tiling: FeatureTiling, results: Results, region: str = "") -> list[Packed]:
    """The stage that stores the columns in `region`, by default the pipeline's last ones."""
    if not tiling.route.by_columns:
        return []
    f = tiling.features
    region = region or ("cepstra" if f.cepstra else "filtered" if f.filters else "levels")
    rows = {"count": results.spec.shape[-2], "stride": results.layout.stride}
    return [
        tiling.stage(epilogue.emit_columns, epilogue.Emit, columns=tiling.offset(region), **rows)
    ]


def own_filters(tiling: FeatureTiling) -> list[Launch]:
    """The launch that packs the caller's own filters into a bank, if there are any."""
    if not isinstance(filters := tiling.features.filters, Spec):
        return []
    arguments = tiling.pack(
        OwnFilters,
        rows=filters.shape[0],
        bins=filters.shape[1],
        row_stride=filters.strides[0],
        bin_stride=filters.strides[1],
        workspace=tiling.workspace_operand,
    )
    single = tiling.schedule.vector.with_lanes(1)
    return [Launch(make_bank.compile(single=single, stored=filters.dtype), arguments)]


def _clamp(tiling: FeatureTiling, results: Results) -> list[Launch]:
    """The two passes that limit the results to a dynamic range, if there is one."""
    if (f := tiling.features).dynamic_range is None:
        return []
    batch, (shift, scale) = pack_batch(tiling, results), f.rescaling
    arguments = tiling.pack(
        clamping.Clamp, batch=batch, dynamic_range=f.dynamic_range, shift=shift, scale=scale
    )
    passes = clamping.find_peaks, clamping.clamp
    return [Launch(each.compile(vector=tiling.schedule.vector), arguments) for each in passes]


def _second_pass(tiling: FeatureTiling, waiting: Results, stages: list[Packed]) -> Launch:
    """The launch that runs `stages` on the log-mels that have waited for their clamp."""
    arguments = tiling.pack(
        epilogue.SecondPass,
        waiting=pack_batch(tiling, waiting),
        results=pack_batch(tiling, tiling.results),
        shares=tiling.shares,
        stages=stages,
    )
    return Launch(epilogue.second_pass.compile(vector=tiling.schedule.vector), arguments)


def _normalise(tiling: FeatureTiling) -> list[Launch]:
    """The launch that normalises each row of the results, if the call asks for that."""
    if not (how := tiling.features.normalisation):
        return []
    vector, batch = tiling.schedule.vector, pack_batch(tiling, tiling.results)
    arguments = tiling.pack(normalising.Normalise, batch=batch, **how.arguments)
    half = vector.with_lanes(vector.lanes // 2)  # as float64, float32 lanes fill a whole vector
    return [Launch(normalising.normalise.compile(vector=half), arguments)]
