"""The STFT's tiles and buffers. A tile is as many frames as its stages take at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dynops.core.device import Device
from dynops.core.spec import Spec, aligned, ceil_div
from dynops.core.workspace import Region
from dynops.ops.audio.framing.cpu.batch import ENTRY_BYTES
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.tiling import CpuTiling, Step

# All threads' scratch together stays within this, or in proportion for longer frames. It binds
# only at some tens of threads, where memory bandwidth is the limit anyway.
SCRATCH_BUDGET, SCRATCH_BUDGET_N_FFT = 12 << 20, 8192
TILE_OVERHEAD_NANOSECONDS = 30
FILLED_BYTES_PER_NANOSECOND = 20


@dataclass(frozen=True)
class StftTiling(CpuTiling):
    settings: StftSettings
    schedule: Schedule
    output: Spec
    layout: BinLayout
    frames_per_tile: int
    is_boosted: bool  # whether tiny frames are done again, with larger weights
    lengths_operand: int = 2  # their places among the operands. The workspace follows the output
    output_operand: int = 3


def window_step(n_fft: int) -> Step:
    stages = ("cast, scale and centre the window",)
    return Step("window", f"{n_fft} weights", tiles=1, tile_nanoseconds=n_fft, stages=stages)


def affordable_threads(n_fft: int, scratch: Sequence[Region], device: Device) -> int:
    budget = SCRATCH_BUDGET * ceil_div(n_fft, SCRATCH_BUDGET_N_FFT)
    return min(device.cores, budget // sum(aligned(region.nbytes) for region in scratch))


def filling_steps(s: StftSettings, output: Spec, device: Device) -> tuple[Step, ...]:
    if not s.lengths or s.is_ragged:
        return ()
    nanoseconds = output.nbytes / s.clips / FILLED_BYTES_PER_NANOSECOND
    return (Step("fill", "the frames past 1 clip", s.clips, nanoseconds, device.cores),)


def framed(
    s: StftSettings,
    schedule: Schedule,
    output: Spec,
    layout: BinLayout,
    per_tile: int,
    epilogue: Sequence[str],
    buffers: Sequence[Region] = (),
    *,
    is_linear: bool = True,
) -> dict[str, Any]:
    """The fields of a tiling for any operator that transforms frames, and then does `epilogue`.

    With `is_linear`, the results grow in proportion to the signal.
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
    is_boosted = s.normalized and is_linear
    boosted = [Region("boosted window", schedule.frame_bytes)] * is_boosted
    return {
        "strategy": schedule.strategy,
        "why": schedule.why,
        "steps": (window_step(s.n_fft), transform),
        "regions": (Region("window", schedule.frame_bytes), *boosted, *lengths, *scratch),
        "settings": s,
        "schedule": schedule,
        "output": output,
        "layout": layout,
        "frames_per_tile": per_tile,
        "is_boosted": is_boosted,
    }
