"""Joins the STFT's kernels and the ending's for one tiling."""

import math

from dynops.compiler import Packed, pack_list, pack_record
from dynops.core.spec import Spec
from dynops.ops.batches import merge_axes, pack_axes
from dynops.ops.fourier.levels import InLanes, Level
from dynops.ops.fourier.rows import OF_THE_TILE
from dynops.ops.fourier.stages import BinLayout, stage
from dynops.ops.spectrogram import clamping, endings
from dynops.ops.spectrogram.filters import OwnFilters, designed_bank, make_bank
from dynops.ops.spectrogram.settings import LOG_FACTORS, MelDesign
from dynops.ops.spectrogram.tiling import FeatureTiling
from dynops.ops.stft.framing import ALL_ALIKE, LENGTHS
from dynops.ops.stft.launches import (
    STAGE_LISTS,
    STAGES_OF,
    frame_stride_of,
    framing_launches,
    spectrum_stages,
    weighting_of,
)
from dynops.runtime.pool import Launch

FILTERS = LENGTHS + 1  # their place among log_mel's operands


def kernels(tiling: FeatureTiling) -> list[Launch]:
    features, size = tiling.features, tiling.schedule.vector.itemsize
    output = FILTERS + bool(features.filters)
    # All that the stages depend on, which leaves out the signal's shape.
    recipe = features.power, features.filters, features.log, features.floor, features.offset
    key = tiling.schedule, tiling.route, tiling.layout, weighting_of(tiling), tiling.settings.bins
    offsets = tuple(
        tiling.offset(region.name) for region in tiling.regions if region.name != "peaks"
    )
    stages = STAGE_LISTS.get(
        (key, recipe, offsets), lambda: pack_list(_levels(tiling) + _ending(tiling))
    )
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
        endings.levels_by_rows,
        endings.ByRows,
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
        endings.rows_to_columns, endings.Turn, columns=offset("levels"), vector=vector, **rows
    )
    return [by_rows, turn]


def _ending(tiling: FeatureTiling) -> list[Packed]:
    features, vector, offset = tiling.features, tiling.schedule.vector, tiling.offset
    if not tiling.route.by_columns:
        return []
    stages, columns = [], offset("levels")
    if filters := features.filters:
        factor, is_designed = LOG_FACTORS[features.log], isinstance(filters, MelDesign)
        stages.append(
            stage(
                endings.apply_filters,
                endings.Filter,
                bank=designed_bank(filters, vector.dtype)
                if isinstance(filters, MelDesign)
                else None,
                own_bank=0 if is_designed else offset("filter bank") - offset("window"),
                filters=features.rows,
                columns=columns,
                results=(columns := offset("filtered")),
                offset=features.offset,
                floor=features.floor,
                log_factor=factor,
                floor_result=factor * math.log(features.floor) if features.floor else -math.inf,
                vector=vector,
            )
        )
    place = {"columns": columns, "count": features.rows, "stride": tiling.layout.stride}
    return [*stages, stage(endings.emit_columns, endings.Emit, vector=vector, **place)]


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
    features, s, (*batch, row_stride, frame_stride) = (
        tiling.features,
        tiling.settings,
        tiling.output.strides,
    )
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
