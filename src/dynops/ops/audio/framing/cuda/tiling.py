"""The launches of an STFT: one fused pass if a frame fits in registers, else several."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import Array, compute_dtype, part_dtype, parts
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.cuda.frames import PADDINGS, SILENCED
from dynops.ops.audio.framing.cuda.fused import as_complex, stft_fused
from dynops.ops.audio.framing.cuda.staged import gather_frames, scatter_bins
from dynops.ops.audio.framing.cuda.windows import frame_window, window_parts
from dynops.ops.audio.framing.settings import StftSettings, check_lengths, length_rule
from dynops.ops.fourier.cuda.passes import StagedPasses
from dynops.ops.fourier.cuda.schedule import (
    RegisterSchedule,
    ThreadGrid,
    check_limits,
    choose_schedule,
    tables_for,
)
from dynops.runtime.cuda.launch import (
    Address,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    JitFunction,
    Scratch,
    Step,
    ValueCheck,
    address,
    batch_stride,
    element_strides,
)

INT64 = np.dtype(np.int64)
BLOCK = 512  # points of a frame for one program, on their way to or from the workspace


class Destination(NamedTuple):
    """Where spectra go, and what is made of each bin."""

    out: Address | Scratch
    clip_stride: int
    frame_stride: int
    bin_stride: int
    epilogue: JitFunction = as_complex
    power: float = 1

    @classmethod
    def of(cls, out: Spec, epilogue: JitFunction, power: float = 1) -> "Destination":
        *_, bins, frames = element_strides(out)
        clips = batch_stride("out", out, 2)
        return cls(
            address("out", out), clips, frames, bins if out.shape[-2] > 1 else 1, epilogue, power
        )


def schedule_of(s: StftSettings) -> RegisterSchedule | None:
    check_limits(s.operator, s.n_fft, math.prod(s.batch) * s.frames)
    return choose_schedule(s.n_fft, compute_dtype(s.signal.dtype), s.is_real)


def grid_of(
    s: StftSettings, schedule: RegisterSchedule, gpu: GpuProperties, registers: int
) -> ThreadGrid:
    grid = schedule.grid(gpu, registers)
    return grid.at_most(math.prod(s.batch) * ceil_div(s.frames, grid.frames))


def checked_lengths(s: StftSettings) -> Scratch | None:
    """Where the kernels find them."""
    return Scratch("lengths", INT64, math.prod(s.batch)) if s.lengths else None


def framed(
    s: StftSettings, schedule: RegisterSchedule | None, launches: list[GridLaunch]
) -> GpuTiling:
    """With the check of `lengths` before them."""
    rule = length_rule(s)
    bounds = rule.least, rule.most
    check = ValueCheck("lengths", partial(check_lengths, rule), checked_lengths(s), bounds)
    steps: list[Step] = [check, *launches] if s.lengths else [*launches]
    if schedule:
        return GpuTiling("fused", schedule.words, steps)
    return GpuTiling("passes", "a frame does not fit in registers", steps)


def clip_arguments(s: StftSettings) -> dict[str, Argument]:
    """What `length_and_frames` takes."""
    covered = SILENCED.value if s.is_silenced else s.covered
    sizes = {"length": s.length, "frames": s.frames, "hop": s.hop, "covered": covered}
    return {"lengths": checked_lengths(s), **sizes}


def signal_arguments(s: StftSettings) -> dict[str, Argument]:
    return {
        **clip_arguments(s),
        "x": address("x", s.signal),
        "clip_stride": batch_stride("x", s.signal, 1),
        "time_stride": element_strides(s.signal)[-1],
        "pad": s.pad,
    }


def _framing(s: StftSettings, window: Array | Scratch) -> dict[str, Argument]:
    return {
        **signal_arguments(s),
        "window": window,
        "n_fft": s.n_fft,
        "padding": PADDINGS[s.pad_mode].value,
        "PARTS": parts(s.signal.dtype),
        "WINDOW_PARTS": window_parts(s.window),
    }


def _finishing(s: StftSettings, epilogue: JitFunction, power: float) -> dict[str, Argument]:
    scale = 1 / math.sqrt(s.n_fft) if s.normalized else 1.0
    return {"bins": s.bins, "scale": scale, "power": float(power), "EPILOGUE": epilogue}


def fused_arguments(
    s: StftSettings,
    schedule: RegisterSchedule,
    grid: ThreadGrid,
    epilogue: JitFunction,
    power: float,
) -> tuple[list[GridLaunch], dict[str, Argument]]:
    """The launches that must come first, and what a kernel passes on to `store_spectra`."""
    real, stored = compute_dtype(s.signal.dtype), s.signal.dtype
    launches, window = frame_window(s.window, s.win_length, s.n_fft, real, s.has_unit_window)
    spare = grid.programs * grid.frames * s.n_fft * parts(stored)
    return launches, {
        **_framing(s, window),
        **_finishing(s, epilogue, power),
        "tables": tables_for(schedule, s.n_fft, real),
        "spare": Scratch("padded frames", part_dtype(stored), spare),
        "clips": math.prod(s.batch),
        "RADICES": schedule.radices,
        "FRAMES": grid.frames,
        "IS_MIRRORED": schedule.is_packed and not s.onesided,
    }


def _placing(target: Destination) -> dict[str, Argument]:
    return {
        "out": target.out,
        "out_clip_stride": target.clip_stride,
        "out_frame_stride": target.frame_stride,
        "out_bin_stride": target.bin_stride,
    }


def _fused(
    s: StftSettings, schedule: RegisterSchedule, grid: ThreadGrid, target: Destination
) -> list[GridLaunch]:
    launches, arguments = fused_arguments(s, schedule, grid, target.epilogue, target.power)
    arguments |= _placing(target) | {"OUT_PARTS": 2 if target.epilogue is as_complex else 1}
    if target.bin_stride == 1:
        arguments["out_bin_stride"] = None
    return [*launches, grid.launch(stft_fused, arguments)]


def staged(
    s: StftSettings, target: Destination, gpu: GpuProperties, by_matrix: bool = False
) -> list[GridLaunch]:
    real = compute_dtype(s.signal.dtype)
    launches, window = frame_window(s.window, s.win_length, s.n_fft, real, s.has_unit_window)
    passes = StagedPasses.of(s.n_fft, real, math.prod(s.batch) * s.frames, s.is_real, by_matrix)
    given = _framing(s, window) | _finishing(s, target.epilogue, target.power) | _placing(target)
    given |= passes.arguments | {"BLOCK": BLOCK}
    for first, count in passes.chunks():
        middle, result = passes.launches(count, gpu)
        own: dict[str, Argument] = given | {"first": first, "source": result}
        launches += [
            GridLaunch(gather_frames, count * ceil_div(passes.length, BLOCK), own),
            *middle,
            GridLaunch(scatter_bins, count * ceil_div(s.bins, BLOCK), own),
        ]
    return launches


def spectra_tiling(
    s: StftSettings, target: Destination, gpu: GpuProperties, registers: int
) -> GpuTiling:
    if schedule := schedule_of(s):
        return framed(
            s, schedule, _fused(s, schedule, grid_of(s, schedule, gpu, registers), target)
        )
    return framed(s, None, staged(s, target, gpu))
