"""The launches that transform frames: one kernel if a frame fits in registers, else several."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynops.core.dtypes import part_dtype, parts
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.cuda.frames import PADDINGS, SILENCED
from dynops.ops.audio.framing.cuda.fused import stft_fused
from dynops.ops.audio.framing.cuda.staged import gather_frames, scatter_bins
from dynops.ops.audio.framing.cuda.windows import frame_window
from dynops.ops.audio.framing.settings import StftSettings, check_lengths, is_complex, length_rule
from dynops.ops.fourier.cuda.passes import StagedPasses, around_passes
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

Arguments = dict[str, Argument]

INT64 = np.dtype(np.int64)
BLOCK = 512  # points of a frame for one program, on their way to or from the workspace


class Results(NamedTuple):
    """The address and strides of results, named as the kernels' arguments.

    Strides count elements.
    """

    out: Address | Scratch
    out_clip_stride: int
    out_row_stride: int
    out_frame_stride: int

    @classmethod
    def of(cls, out: Spec, name: str = "out") -> "Results":
        """The results in an operand of shape (..., rows, frames)."""
        *_, row_stride, frame_stride = element_strides(out)
        row_stride = row_stride if out.shape[-2] > 1 else 1
        return cls(address(name, out), batch_stride(name, out, 2), row_stride, frame_stride)

    def from_row(self, row: int) -> "Results":
        """The part of these results that starts at `row`."""
        offset = self.out.offset + row * self.out_row_stride * self.out.dtype.itemsize
        return self._replace(out=replace(self.out, offset=offset))


def schedule_of(s: StftSettings) -> RegisterSchedule | None:
    """The FFT's schedule in registers, or None if a frame does not fit in them."""
    check_limits(s.operator, s.n_fft, s.clips * s.frames)
    return choose_schedule(s.n_fft, s.real, s.is_real)


def grid_of(
    s: StftSettings, schedule: RegisterSchedule, gpu: GpuProperties, registers: int
) -> ThreadGrid:
    """The grid of a fused kernel, with no more programs than there are tiles."""
    grid = schedule.grid(gpu, registers)
    return grid.at_most(s.clips * ceil_div(s.frames, grid.frames))


def checked_lengths(s: StftSettings) -> Scratch | None:
    """The region in which the kernels find a checked copy of `lengths`, if there are any."""
    return Scratch("lengths", INT64, s.clips) if s.lengths else None


def gpu_tiling(schedule: RegisterSchedule | None, steps: list[Step]) -> GpuTiling:
    """The tiling with these steps, named for whether a frame fits in registers."""
    if schedule:
        return GpuTiling("fused", schedule.words, steps)
    return GpuTiling("passes", "a frame does not fit in registers", steps)


def length_checks(s: StftSettings) -> list[Step]:
    """The step that checks and copies `lengths`, if there are any."""
    rule = length_rule(s)
    bounds = rule.least, rule.most
    check = ValueCheck("lengths", partial(check_lengths, rule), checked_lengths(s), bounds)
    return [check] if s.lengths else []


def clip_arguments(s: StftSettings) -> Arguments:
    """The arguments from which `length_and_frames` finds a clip's end."""
    covered = SILENCED.value if s.is_silenced else s.covered
    sizes = {"length": s.length, "frames": s.frames, "hop": s.hop, "covered": covered}
    return {"lengths": checked_lengths(s), **sizes}


def signal_arguments(s: StftSettings) -> Arguments:
    """The arguments from which a kernel finds a clip's samples, and its end."""
    return {
        **clip_arguments(s),
        "x": address("x", s.signal),
        "clip_stride": batch_stride("x", s.signal, 1),
        "time_stride": element_strides(s.signal)[-1],
        "pad": s.pad,
    }


def _framing(s: StftSettings) -> tuple[list[GridLaunch], Arguments]:
    """The launches that prepare the window, and the arguments for reading windowed frames."""
    launches, window = frame_window(s.window, s.win_length, s.n_fft, s.real, s.has_unit_window)
    return launches, signal_arguments(s) | {
        "window": window,
        "n_fft": s.n_fft,
        "bins": s.bins,
        "padding": PADDINGS[s.pad_mode].value,
        "scale": 1 / math.sqrt(s.n_fft) if s.normalized else 1.0,
        "PARTS": parts(s.signal.dtype),
        "WINDOW_PARTS": 1 + is_complex(s.window),
    }


def fused_launches(
    kernel: JitFunction,
    s: StftSettings,
    schedule: RegisterSchedule,
    grid: ThreadGrid,
    own: Arguments,
) -> list[GridLaunch]:
    """The window's launches, and then a fused kernel's, which also gets its `own` arguments."""
    launches, arguments = _framing(s)
    spare = grid.programs * grid.frames * s.n_fft * parts(s.signal.dtype)
    arguments |= {
        "tables": tables_for(schedule, s.n_fft, s.real),
        "spare": Scratch("padded frames", part_dtype(s.signal.dtype), spare),
        "clips": s.clips,
        "RADICES": schedule.radices,
        "FRAMES": grid.frames,
        "IS_MIRRORED": schedule.is_packed and not s.onesided,
    }
    return [*launches, grid.launch(kernel, arguments | own)]


def staged_launches(
    s: StftSettings, target: Arguments, gpu: GpuProperties, by_matrix: bool = False
) -> list[GridLaunch]:
    """The launches that transform frames by way of the workspace."""
    launches, given = _framing(s)
    passes = StagedPasses.of(s.n_fft, s.real, s.clips * s.frames, s.is_real, by_matrix)
    return launches + around_passes(
        passes, gather_frames, scatter_bins, s.bins, BLOCK, given | target, gpu
    )


def spectra_tiling(
    s: StftSettings, target: Arguments, gpu: GpuProperties, registers: int
) -> GpuTiling:
    """The tiling that stores spectra. `target` has the arguments of the results and epilogue."""
    if schedule := schedule_of(s):
        if target["out_row_stride"] == 1:  # which lets the kernel use constant offsets
            target = target | {"out_row_stride": None}
        grid = grid_of(s, schedule, gpu, registers)
        launches = fused_launches(stft_fused, s, schedule, grid, target)
    else:
        launches = staged_launches(s, target, gpu)
    return gpu_tiling(schedule, [*length_checks(s), *launches])
