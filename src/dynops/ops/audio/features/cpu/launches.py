"""Joins the STFT's kernels and the epilogue's for one tiling."""

import math

from dynops.compiler import Packed, pack_list, pack_record
from dynops.core.spec import Spec
from dynops.ops.audio.features.cpu import clamping, epilogue, normalising
from dynops.ops.audio.features.cpu.filterbank import OwnFilters, designed_bank, make_bank
from dynops.ops.audio.features.cpu.preparing import preparing_stage
from dynops.ops.audio.features.cpu.tiling import FeatureTiling
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Normalisation
from dynops.ops.audio.framing.cpu.batch import Place
from dynops.ops.audio.framing.cpu.launches import (
    STAGE_LISTS,
    STAGES_OF,
    batch_of,
    filling_launches,
    framing_launches,
    spectrum_stages,
    weighting_of,
)
from dynops.ops.fourier.cpu.complexes import InLanes, Level
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.stages import BinLayout, stage
from dynops.runtime.cpu.steps import Launch

FILTERS = 3  # their place among the operands


def kernels(tiling: FeatureTiling) -> list[Launch]:
    f, size = tiling.features, tiling.schedule.vector.itemsize
    # All that these stages depend on, which leaves out the signal's shape.
    recipe = f.power, f.epsilon, f.filters, f.log, f.floor, f.offset, _first_filter(tiling)
    key = tiling.schedule, tiling.route, weighting_of(tiling), tiling.settings.bins
    used = (r.name for r in tiling.regions if r.per_thread or r.name == "filter bank")
    offsets = tuple(int(tiling.offset(name)) for name in used)
    shared = STAGE_LISTS.find(
        (key, recipe, offsets), lambda: pack_list(_levels(tiling) + _filters(tiling))
    )
    place = output = Place(tiling.output, tiling.output_operand)
    layout, last = tiling.layout, _cepstra(tiling) + _emit(tiling, tiling.layout, is_last=True)
    stages = last
    if tiling.waiting:
        place = Place(tiling.waiting, output.operand + 1, tiling.offset("log-mels"))
        stages = _emit(tiling, layout := BinLayout(size, 0), is_last=False)
    rows, frame_stride = place.spec.shape[-2], place.spec.strides[-1]
    launches = framing_launches(
        tiling,
        pack_list([*_preparation(tiling), *shared.referents[:-1], *stages]),
        place,
        layout,
        is_run=layout.stride == size and frame_stride == rows * size,
    )
    if isinstance(f.filters, Spec):
        launches.insert(1, _own_filters(tiling, f.filters))
    launches += [] if f.dynamic_range is None else _clamp(tiling, place)
    launches += [_revisit(tiling, place, output, last)] if tiling.waiting else []
    launches += filling_launches(tiling, f.pad_value)
    return launches + ([_normalise(tiling, output, f.normalisation)] if f.normalisation else [])


def _first_filter(tiling: FeatureTiling) -> int:
    return int(bool(tiling.features.energy) and tiling.features.is_energy_first)


def _preparation(tiling: FeatureTiling) -> list[Packed]:
    if not tiling.settings.preparation:
        return []
    row = 0 if _first_filter(tiling) else tiling.features.mels
    energy = tiling.offset("filtered") + row * tiling.schedule.vector.nbytes
    frames = tiling.offset("prepared"), tiling.route.prepared_pitch
    return [preparing_stage(tiling.settings, tiling.schedule, *frames, energy)]


def _levels(tiling: FeatureTiling) -> list[Packed]:
    s, schedule, route, offset = tiling.settings, tiling.schedule, tiling.route, tiling.offset
    vector, weighting = schedule.vector, weighting_of(tiling)
    power = 2.0 if tiling.features.epsilon else tiling.features.power  # the roots come later
    if route.from_lanes:
        return STAGES_OF[type(schedule)](
            schedule, offset, weighting, InLanes(offset("levels"), power)
        )
    dense = BinLayout(schedule.entry_bytes, vector.itemsize)
    rows = {"rows": offset("levels by frame") if route.by_columns else OF_THE_TILE}
    rows |= {"row_pitch": route.row_pitch, "bins": s.bins}
    by_rows = stage(
        epilogue.levels_by_rows,
        epilogue.ByRows,
        stages=spectrum_stages(schedule, offset, weighting, dense, s.onesided),
        group=route.group,
        spectra=offset("spectra"),
        spectrum_pitch=route.spectrum_pitch,
        power=power,
        vector=vector,
        level=Level.for_power(power),
        **rows,
    )
    if not route.by_columns:
        return [by_rows]
    turn = stage(
        epilogue.rows_to_columns, epilogue.Turn, columns=offset("levels"), vector=vector, **rows
    )
    return [by_rows, turn]


def _filters(tiling: FeatureTiling) -> list[Packed]:
    features, vector, offset = tiling.features, tiling.schedule.vector, tiling.offset
    if not (filters := features.filters):
        return []
    factor = LOG_FACTORS[features.log]
    is_own, levels = isinstance(filters, Spec), offset("levels")
    apply = stage(
        epilogue.apply_filters,
        epilogue.Filter,
        bank=None if isinstance(filters, Spec) else designed_bank(filters, vector.dtype),
        own_bank=offset("filter bank") - offset("window") if is_own else 0,
        filters=features.mels,
        columns=levels,
        results=offset("filtered") + _first_filter(tiling) * vector.nbytes,
        offset=features.offset,
        floor=features.floor,
        log_factor=factor,
        floor_result=factor * math.log(features.floor) if features.floor else -math.inf,
        vector=vector,
    )
    if not features.epsilon:
        return [apply]
    root = {"columns": levels, "bins": tiling.settings.bins, "epsilon": features.epsilon}
    return [stage(epilogue.take_roots, epilogue.Root, vector=vector, **root), apply]


def _cepstra(tiling: FeatureTiling) -> list[Packed]:
    """The cosine transform is one more bank of filters, with no logarithm."""
    if not (cepstra := tiling.features.cepstra):
        return []
    apply = stage(
        epilogue.apply_filters,
        epilogue.Filter,
        bank=designed_bank(cepstra, tiling.schedule.vector.dtype),
        filters=cepstra.n_mfcc,
        columns=tiling.offset("filtered"),
        results=tiling.offset("cepstra"),
        vector=tiling.schedule.vector,
        **dict.fromkeys(("own_bank", "offset", "floor", "log_factor", "floor_result"), 0),
    )
    return [apply]


def _emit(tiling: FeatureTiling, layout: BinLayout, *, is_last: bool) -> list[Packed]:
    f = tiling.features
    if not tiling.route.by_columns:
        return []
    source = "cepstra" if f.cepstra and is_last else "filtered" if f.filters else "levels"
    count = f.rows if is_last else f.filtered_rows
    place = {"columns": tiling.offset(source), "count": count, "stride": layout.stride}
    return [stage(epilogue.emit_columns, epilogue.Emit, vector=tiling.schedule.vector, **place)]


def _own_filters(tiling: FeatureTiling, filters: Spec) -> Launch:
    (rows, bins), (row_stride, bin_stride) = filters.shape, filters.strides
    arguments = pack_record(
        OwnFilters,
        operand=FILTERS,
        rows=rows,
        bins=bins,
        row_stride=row_stride,
        bin_stride=bin_stride,
        workspace=tiling.output_operand + 1,
        bank=tiling.offset("filter bank"),
    )
    return Launch(
        make_bank.compile(single=tiling.schedule.vector.with_lanes(1), stored=filters.dtype),
        arguments,
    )


def _clamp(tiling: FeatureTiling, place: Place) -> list[Launch]:
    features = tiling.features
    arguments = pack_record(
        clamping.Clamp,
        batch=batch_of(tiling, place),
        rows=features.filtered_rows,
        row_stride=place.spec.strides[-2],
        peaks=tiling.offset("peaks"),
        dynamic_range=features.dynamic_range,
        shift=features.rescaling[0],
        scale=features.rescaling[1],
    )
    passes = clamping.find_peaks, clamping.clamp
    return [Launch(each.compile(vector=tiling.schedule.vector), arguments) for each in passes]


def _revisit(tiling: FeatureTiling, waiting: Place, output: Place, stages: list[Packed]) -> Launch:
    arguments = pack_record(
        epilogue.Revisit,
        waiting=batch_of(tiling, waiting),
        results=batch_of(tiling, output),
        shares=tiling.shares,
        rows=tiling.features.filtered_rows,
        columns=tiling.offset("filtered"),
        stages=stages,
    )
    return Launch(epilogue.revisit.compile(vector=tiling.schedule.vector), arguments)


def _normalise(tiling: FeatureTiling, output: Place, how: Normalisation) -> Launch:
    arguments = pack_record(
        normalising.Normalise,
        batch=batch_of(tiling, output),
        rows=tiling.features.rows,
        row_stride=output.spec.strides[-2],
        **{name: int(value) for name, value in how._asdict().items()},
    )
    half = tiling.schedule.vector.with_lanes(tiling.schedule.vector.lanes // 2)
    return Launch(normalising.normalise.compile(vector=half), arguments)
