"""The tiles and buffers for transforming frames. A tile is as many as the stages take at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler import Packed
from dynops.compiler.kernel import Kernel
from dynops.compiler.pointers import RecordClass, fields, offset_fields
from dynops.core.device import Device
from dynops.core.spec import Spec, aligned, ceil_div
from dynops.core.workspace import Region
from dynops.ops.audio.framing.cpu.batch import ABSENT, ENTRY_BYTES
from dynops.ops.audio.framing.settings import StftSettings, is_complex
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import BinLayout, Stage
from dynops.runtime.cpu.tiling import CpuTiling, Step

# All threads' scratch together stays within this, or in proportion for longer frames. It binds
# only at some tens of threads, where memory bandwidth is the limit anyway.
SCRATCH_BUDGET, SCRATCH_BUDGET_N_FFT = 12 << 20, 8192
TILE_OVERHEAD_NANOSECONDS = 30
FILLED_BYTES_PER_NANOSECOND = 20
HALOS_IN_A_TILE = 4  # a thread that takes a single tile repeats at most this share of the work
OPTIONAL_FIELDS = {"boosted_window", "clips", "lengths", "levels_by_frame"}  # of type `Offset`
# The indices of the output and of `lengths` among each operator's operands.
OPERANDS = {
    "stft": (3, 2),
    "spectrogram": (3, 2),
    "log_mel": (4, 2),
    "mfcc": (4, 2),
    "fbank": (2, 1),
}


class Results(NamedTuple):
    """An array that results go to, of shape (..., rows, frames) and perhaps an axis of parts."""

    spec: Spec
    layout: BinLayout
    operand: int
    start: int = 0  # in bytes


@dataclass(frozen=True)
class WindowedTiling(CpuTiling):
    """What the tilings of the forward and the inverse transforms have in common."""

    schedule: Schedule
    output: Spec
    output_operand: int  # the output's index among the operands

    @property
    def workspace_operand(self) -> int:
        return self.output_operand + 1

    def pack(self, record: RecordClass, /, **values: object) -> Packed:
        """Fill a kernel's record. An optional region that this call lacks has the offset ABSENT."""
        for field in OPTIONAL_FIELDS.intersection(offset_fields(record)):
            if field.replace("_", " ") not in [region.name for region in self.regions]:
                values[field] = ABSENT
        return super().pack(record, **values)

    def stage(self, kernel: Kernel, record: type[Stage], /, **arguments: object) -> Packed:
        """Compile a stage for this tiling's vectors, and fill its record as `pack` does.

        The arguments that are not fields of the record are the kernel's other constants.
        """
        values = {name: arguments.pop(name) for name in fields(record) if name in arguments}
        routine = kernel.compile(vector=self.schedule.vector, **arguments)
        return self.pack(record, routine=routine, **values)


@dataclass(frozen=True)
class FrameTiling(WindowedTiling):
    """The tiling of an operator that transforms the frames of a signal."""

    lengths_operand: int
    settings: StftSettings
    layout: BinLayout
    frames_per_tile: int

    @property
    def results(self) -> Results:
        return Results(self.output, self.layout, self.output_operand)

    @property
    def weighting(self) -> Weighting:
        return Weighting.COMPLEX if is_complex(self.settings.window) else Weighting.PARTS


def overlapping_tile(group: int, halo: int) -> int:
    """The frames in a tile of an overlap-add, in whole groups. It repeats `halo` earlier ones."""
    return group * max(1, ceil_div(HALOS_IN_A_TILE * halo, group))


def window_step(n_fft: int) -> Step:
    stages = ("cast, scale and centre the window",)
    return Step("window", f"{n_fft} weights", tiles=1, tile_nanoseconds=n_fft, stages=stages)


def affordable_threads(n_fft: int, scratch: Sequence[Region], device: Device) -> int:
    """The most threads whose scratch together stays within the budget."""
    budget = SCRATCH_BUDGET * ceil_div(n_fft, SCRATCH_BUDGET_N_FFT)
    return min(device.cores, budget // sum(aligned(region.nbytes) for region in scratch))


def filling_steps(s: StftSettings, output: Spec, device: Device) -> tuple[Step, ...]:
    """The step that fills the frames past each clip's end, if the call needs one."""
    if not s.lengths or s.is_ragged:
        return ()
    nanoseconds = output.nbytes / s.clips / FILLED_BYTES_PER_NANOSECOND
    return (Step("fill", "the frames past 1 clip", s.clips, nanoseconds, device.cores),)


def frame_tiling(
    s: StftSettings,
    schedule: Schedule,
    output: Spec,
    layout: BinLayout,
    per_tile: int,
    epilogue: Sequence[str],
    buffers: Sequence[Region] = (),
    *,
    is_linear: bool = True,
) -> FrameTiling:
    """The steps and regions that window and transform frames, `per_tile` at a time.

    `epilogue` says in words what then happens to a tile, and `buffers` is the scratch for that.
    With `is_linear`, the results grow in proportion to the signal, so tiny frames can be boosted.
    """
    # Only frames that cannot be read in place pass through "staging".
    staging = Region("staging", per_tile * schedule.frame_bytes, per_thread=True)
    scratch = (staging, *schedule.regions, *buffers)
    transform = Step(
        "transform",
        tile=f"{per_tile} frames" if per_tile > 1 else "1 frame",
        tiles=ceil_div(math.prod(s.batch) * s.result_frames, per_tile),
        tile_nanoseconds=per_tile * schedule.frame_nanoseconds() + TILE_OVERHEAD_NANOSECONDS,
        max_threads=affordable_threads(s.n_fft, scratch, schedule.device),
        stages=(
            "read frames in place, or stage those that need padding, gathering or a cast",
            "multiply by the window",
            *schedule.describe(),
            *epilogue,
        ),
    )
    lengths = [Region("clips", ENTRY_BYTES * (s.clips + 1))] if s.lengths else []
    boosted = [Region("boosted window", schedule.frame_bytes)] * (s.normalized and is_linear)
    regions = Region("window", schedule.frame_bytes), *boosted, *lengths, *scratch
    common = schedule.strategy, schedule.why, (window_step(s.n_fft), transform), regions
    return FrameTiling(*common, schedule, output, *OPERANDS[s.operator], s, layout, per_tile)
