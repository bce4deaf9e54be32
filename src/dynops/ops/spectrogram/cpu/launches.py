"""Joins the STFT's kernels and the epilogue's for one tiling."""

import math

from dynops.compiler import Packed, pack_list, pack_record
from dynops.core.batches import merge_axes
from dynops.core.spec import Spec
from dynops.ops.fourier.cpu.complexes import InLanes, Level
from dynops.ops.fourier.cpu.rows import OF_THE_TILE
from dynops.ops.fourier.cpu.stages import BinLayout, stage
from dynops.ops.spectrogram.cpu import clamping, epilogue
from dynops.ops.spectrogram.cpu.filterbank import OwnFilters, designed_bank, make_bank
from dynops.ops.spectrogram.cpu.tiling import FeatureTiling
from dynops.ops.spectrogram.settings import LOG_FACTORS, MelDesign
from dynops.ops.stft.cpu.framing import ALL_ALIKE, LENGTHS
from dynops.ops.stft.cpu.launches import (
    STAGE_LISTS,
    STAGES_OF,
    frame_stride_of,
    framing_launches,
    spectrum_stages,
    weighting_of,
)
from dynops.runtime.cpu.batches import pack_axes
from dynops.runtime.cpu.steps import Launch

FILTERS = LENGTHS + 1  # their place among log_mel's operands


def kernels(tiling: FeatureTiling) -> list[Launch]:
    features, size = tiling.features, tiling.schedule.vector.itemsize
    output = FILTERS + bool(features.filters)
    # All that the stages but the last depend on, which leaves out the signal's shape.
    recipe = features.power, features.filters, features.log, features.floor, features.offset
    key = tiling.schedule, tiling.route, weighting_of(tiling), tiling.settings.bins
    used = (r.name for r in tiling.regions if r.per_thread or r.name == "filter bank")
    offsets = tuple(int(tiling.offset(name)) for name in used)
    shared = STAGE_LISTS.find(
        (key, recipe, offsets), lambda: pack_list(_levels(tiling) + _filters(tiling))
    )
    stages = pack_list([*shared.referents[:-1], *_emit(tiling)])
    is_run = tiling.layout.stride == size and frame_stride_of(tiling) == features.rows * size
    launches = framing_launches(tiling, stages, output, features.rows, is_run=is_run)
    if isinstance(features.filters, Spec):
        launches.insert(1, _own_filters(tiling, features.filters, output))
    return launches + (_clamp(tiling, output) if features.dynamic_range is not None else [])


def _levels(tiling: FeatureTiling) -> list[Packed]:
    s, schedule, route, offset = tiling.settings, tiling.schedule, tiling.route, tiling.offset
    vector, power, weighting = schedule.vector, tiling.features.power, weighting_of(tiling)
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
    factor, is_designed = LOG_FACTORS[features.log], isinstance(filters, MelDesign)
    apply = stage(
        epilogue.apply_filters,
        epilogue.Filter,
        bank=designed_bank(filters, vector.dtype) if isinstance(filters, MelDesign) else None,
        own_bank=0 if is_designed else offset("filter bank") - offset("window"),
        filters=features.rows,
        columns=offset("levels"),
        results=offset("filtered"),
        offset=features.offset,
        floor=features.floor,
        log_factor=factor,
        floor_result=factor * math.log(features.floor) if features.floor else -math.inf,
        vector=vector,
    )
    return [apply]


def _emit(tiling: FeatureTiling) -> list[Packed]:
    if not tiling.route.by_columns:
        return []
    columns = tiling.offset("filtered" if tiling.features.filters else "levels")
    place = {"columns": columns, "count": tiling.features.rows, "stride": tiling.layout.stride}
    return [stage(epilogue.emit_columns, epilogue.Emit, vector=tiling.schedule.vector, **place)]


def _own_filters(tiling: FeatureTiling, filters: Spec, output: int) -> Launch:
    (rows, bins), (row_stride, bin_stride) = filters.shape, filters.strides
    arguments = pack_record(
        OwnFilters,
        operand=FILTERS,
        rows=rows,
        bins=bins,
        row_stride=row_stride,
        bin_stride=bin_stride,
        workspace=output + 1,
        bank=tiling.offset("filter bank"),
    )
    return Launch(
        make_bank.compile(single=tiling.schedule.vector.with_lanes(1), stored=filters.dtype),
        arguments,
    )


def _clamp(tiling: FeatureTiling, output: int) -> list[Launch]:
    features, s = tiling.features, tiling.settings
    (*batch, row_stride, frame_stride) = tiling.output.strides
    arguments = pack_record(
        clamping.Clamp,
        axes=pack_axes(merge_axes(s.batch, batch, batch)),
        output=output,
        rows=features.rows,
        row_stride=row_stride,
        frames=s.frames,
        frame_stride=frame_stride,
        lengths=tiling.offset("lengths") if s.lengths else ALL_ALIKE,
        covered=s.covered,
        hop=s.hop,
        peaks=tiling.offset("peaks"),
        dynamic_range=features.dynamic_range,
        shift=features.rescaling[0],
        scale=features.rescaling[1],
    )
    passes = clamping.find_peaks, clamping.clamp
    return [Launch(each.compile(vector=tiling.schedule.vector), arguments) for each in passes]
