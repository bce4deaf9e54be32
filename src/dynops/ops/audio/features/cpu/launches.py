"""The launches of a feature operator: the framing's, with the stages and passes that follow."""

from collections.abc import Sequence

from dynops.compiler import Packed, pack_list
from dynops.core.spec import Spec
from dynops.ops.audio.features.cpu import clamping, epilogue, normalising
from dynops.ops.audio.features.cpu.filterbank import OwnFilters, designed_bank, make_bank
from dynops.ops.audio.features.cpu.preparing import preparing_stage
from dynops.ops.audio.features.cpu.tiling import FeatureTiling
from dynops.ops.audio.features.filters import MelDesign
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features, Normalisation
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
    f, output = tiling.features, tiling.results
    results, last_stages = output, _cepstra(tiling) + _emit(tiling, output)
    stages = last_stages
    if tiling.waiting:  # The log-mels go to the workspace, and `last_stages` run after the clamp.
        layout = BinLayout(tiling.waiting.dtype.itemsize, 0, parts=1)
        results = Results(tiling.waiting, layout, output.operand + 1, tiling.offset("log-mels"))
        stages = _emit(tiling, results, "filtered")
    preparing = [preparing_stage(tiling, p, "prepared")] if (p := f.stft.preparation) else []
    all_stages = pack_list([*preparing, *_shared_stages(tiling), *stages])
    launches = framing_launches(tiling, all_stages, results)
    if isinstance(f.filters, Spec):
        launches.insert(1, own_filters(tiling, f.filters))
    launches += [] if f.dynamic_range is None else _clamp(tiling, results)
    launches += [_second_pass(tiling, results, last_stages)] if tiling.waiting else []
    launches += filling_launches(tiling, f.pad_value)
    return launches + ([_normalise(tiling, f.normalisation)] if f.normalisation else [])


def _shared_stages(tiling: FeatureTiling) -> Sequence[object]:
    """The stages from samples to filtered rows, which all shapes with this pipeline share."""
    f = tiling.features
    transform = tiling.schedule, tiling.route, tiling.weighting, tiling.settings.bins
    recipe = f.power, f.epsilon, f.filters, f.log, f.floor, f.offset, f.is_energy_first
    used = (r.name for r in tiling.regions if r.per_thread or r.name == "filter bank")
    key = transform, recipe, *map(int, map(tiling.workspace.offset, used))
    stages = STAGE_LISTS.find(key, lambda: pack_list(level_stages(tiling) + filter_stages(tiling)))
    return stages.referents[:-1]  # without the null that ends the list


def level_of(f: Features) -> Level | None:
    """How a bin becomes its level. None stands for the magnitude with `epsilon` under its root."""
    return None if f.epsilon else Level.for_power(f.power)


def level_stages(tiling: FeatureTiling, keeps_spectra: bool = False) -> list[Packed]:
    """The stages from samples to levels.

    A gradient keeps the spectra of a whole tile, and has a use for levels only if it filters them.
    """
    s, schedule, route, offset = tiling.settings, tiling.schedule, tiling.route, tiling.offset
    vector, weighting = schedule.vector, tiling.weighting
    epsilon = tiling.features.epsilon
    power = 2.0 if epsilon else tiling.features.power  # the roots come later
    has_levels = bool(tiling.features.filters) or not keeps_spectra
    if route.from_lanes:
        in_lanes = InLanes(offset("levels"), power)
        stages = STAGES_OF[type(schedule)](schedule, offset, weighting, in_lanes)
        if not (has_levels and epsilon):
            return stages if has_levels else stages[:-1]
        roots = epilogue.take_roots.compile(vector=vector)
        return [*stages, tiling.pack(epilogue.Roots, routine=roots, bins=s.bins, epsilon=epsilon)]
    dense = BinLayout(schedule.entry_bytes, vector.itemsize)
    rows = {"row_pitch": route.row_pitch, "bins": s.bins * has_levels}
    by_rows = tiling.pack(
        epilogue.LevelsByRows,
        routine=epilogue.levels_by_rows.compile(vector=vector, level=level_of(tiling.features)),
        stages=spectrum_stages(schedule, offset, weighting, dense, s.onesided),
        group=route.group,
        spectrum_pitch=route.spectrum_pitch,
        keeps_spectra=int(keeps_spectra),
        power=epsilon or power,
        **rows,
    )
    if not (route.by_columns and has_levels):
        return [by_rows]
    transpose = epilogue.rows_to_columns.compile(vector=vector)
    return [by_rows, tiling.pack(epilogue.Transpose, routine=transpose, **rows)]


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
        "offset": f.offset,
        "floor": f.floor,
        "log_factor": LOG_FACTORS[f.log],
        "floor_result": f.floor_result,
    }


def filter_stages(tiling: FeatureTiling, **changes: float) -> list[Packed]:
    """The stages from levels to filtered rows, if there are filters."""
    if not tiling.features.filters:
        return []
    apply = epilogue.apply_filters.compile(vector=tiling.schedule.vector)
    return [tiling.pack(epilogue.Filter, routine=apply, **filter_fields(tiling) | changes)]


def _cepstra(tiling: FeatureTiling) -> list[Packed]:
    """The stage of any cosine transform, which is one more bank of filters with no logarithm."""
    if not (cepstra := tiling.features.cepstra):
        return []
    apply = tiling.pack(
        epilogue.Filter,
        routine=epilogue.apply_filters.compile(vector=tiling.schedule.vector),
        bank=designed_bank(cepstra, tiling.settings.real),
        filters=cepstra.n_mfcc,
        columns=tiling.offset("filtered"),
        results=tiling.offset("cepstra"),
        **dict.fromkeys(("own_bank", "offset", "floor", "log_factor", "floor_result"), 0),
    )
    return [apply]


def _emit(tiling: FeatureTiling, results: Results, region: str = "") -> list[Packed]:
    """The stage that stores the columns in `region`, by default the pipeline's last ones."""
    if not tiling.route.by_columns:
        return []
    f, emit = tiling.features, epilogue.emit_columns.compile(vector=tiling.schedule.vector)
    region = region or ("cepstra" if f.cepstra else "filtered" if f.filters else "levels")
    rows = {"count": results.spec.shape[-2], "stride": results.layout.stride}
    return [tiling.pack(epilogue.Emit, routine=emit, columns=tiling.offset(region), **rows)]


def own_filters(tiling: FeatureTiling, filters: Spec) -> Launch:
    arguments = tiling.pack(
        OwnFilters,
        rows=filters.shape[0],
        bins=filters.shape[1],
        row_stride=filters.strides[0],
        bin_stride=filters.strides[1],
        workspace=tiling.output_operand + 1,
    )
    single = tiling.schedule.vector.with_lanes(1)
    return Launch(make_bank.compile(single=single, stored=filters.dtype), arguments)


def _clamp(tiling: FeatureTiling, results: Results) -> list[Launch]:
    f, batch = tiling.features, pack_batch(tiling, results)
    shift, scale = f.rescaling
    arguments = tiling.pack(
        clamping.Clamp, batch=batch, dynamic_range=f.dynamic_range, shift=shift, scale=scale
    )
    passes = clamping.find_peaks, clamping.clamp
    return [Launch(each.compile(vector=tiling.schedule.vector), arguments) for each in passes]


def _second_pass(tiling: FeatureTiling, waiting: Results, stages: list[Packed]) -> Launch:
    arguments = tiling.pack(
        epilogue.SecondPass,
        waiting=pack_batch(tiling, waiting),
        results=pack_batch(tiling, tiling.results),
        shares=tiling.shares,
        stages=stages,
    )
    return Launch(epilogue.second_pass.compile(vector=tiling.schedule.vector), arguments)


def _normalise(tiling: FeatureTiling, how: Normalisation) -> Launch:
    vector, options = tiling.schedule.vector, how.arguments
    arguments = tiling.pack(
        normalising.Normalise, batch=pack_batch(tiling, tiling.results), **options
    )
    half = vector.with_lanes(vector.lanes // 2)  # as float64, float32 lanes fill a whole vector
    return Launch(normalising.normalise.compile(vector=half), arguments)
