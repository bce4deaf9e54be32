"""The STFT's tiles and buffers. A tile is as many frames as its stages take at once."""

import math
from dataclasses import dataclass

from dynops.core.device import Device
from dynops.core.dtypes import compute_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.core.tiling import Region, Step, Tiling, aligned, ceil_div
from dynops.ops.fourier.schedule import Schedule
from dynops.ops.fourier.stages import BinLayout
from dynops.ops.stft.settings import Settings, resolve
from dynops.ops.stft.strategies import choose_schedule

# All threads' scratch together stays within this, or in proportion for longer frames. It binds
# only at some tens of threads, where memory bandwidth is the limit anyway.
SCRATCH_BUDGET, SCRATCH_BUDGET_N_FFT = 12 << 20, 8192
TILE_OVERHEAD_NANOSECONDS = 30


@dataclass(frozen=True)
class StftTiling(Tiling):
    settings: Settings
    schedule: Schedule
    output: Spec
    layout: BinLayout


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> StftTiling:
    s = resolve(call)
    real, strides = compute_dtype(s.signal.dtype), outputs[0].strides
    layout = BinLayout(
        stride=strides[len(s.batch)] if s.bins > 1 else 2 * real.itemsize,
        imag_offset=real.itemsize if s.return_complex else strides[-1],
    )
    dense = layout == (2 * real.itemsize, real.itemsize)
    schedule = choose_schedule(call.attributes["strategy"], s.n_fft, s.real, real, device, dense)
    per_tile, frame_bytes = schedule.frames_per_tile, schedule.frame_bytes

    # Only frames that cannot be read in place pass through "staging".
    scratch = (Region("staging", per_tile * frame_bytes, per_thread=True), *schedule.regions)
    budget = SCRATCH_BUDGET * ceil_div(s.n_fft, SCRATCH_BUDGET_N_FFT)
    affordable = budget // sum(aligned(region.nbytes) for region in scratch)

    window = Step(
        "window",
        tile=f"{s.n_fft} weights",
        tiles=1,
        tile_nanoseconds=s.n_fft,
        stages=("cast, scale and centre the window",),
    )
    transform = Step(
        "transform",
        tile=f"{per_tile} frames" if per_tile > 1 else "1 frame",
        tiles=ceil_div(math.prod(s.batch) * s.frames, per_tile),
        tile_nanoseconds=per_tile * schedule.frame_nanoseconds() + TILE_OVERHEAD_NANOSECONDS,
        max_threads=min(device.cores, affordable),
        stages=(
            "read frames in place, or stage those that need padding, gathering or a cast",
            "multiply by the window",
            *schedule.describe(),
            f"store {s.bins} bins of each frame" + (", by way of dense rows" * schedule.via_rows),
        ),
    )
    return StftTiling(
        strategy=schedule.strategy,
        why=schedule.why,
        steps=(window, transform),
        regions=(Region("window", frame_bytes), *scratch),
        settings=s,
        schedule=schedule,
        output=outputs[0],
        layout=layout,
    )
