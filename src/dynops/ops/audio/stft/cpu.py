"""The STFT on a CPU."""

from dataclasses import replace

from dynops.core.device import Device
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.cpu.launches import (
    filling_launches,
    framing_launches,
    shared_spectrum_stages,
)
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import FrameTiling, filling_steps, frame_tiling
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.steps import Launch


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> FrameTiling:
    s = resolve(call)
    real, strides = s.real, outputs[0].strides
    layout = BinLayout(
        stride=strides[len(s.batch)] if s.bins > 1 else 2 * real.itemsize,
        imag_offset=real.itemsize if s.return_complex else strides[-1],
    )
    dense = layout == BinLayout(2 * real.itemsize, real.itemsize)
    schedule = choose_schedule(call.attributes["strategy"], s.n_fft, s.is_real, real, device, dense)
    epilogue = f"store {s.bins} bins of each frame" + (", by way of dense rows" * schedule.via_rows)
    tiling = frame_tiling(s, schedule, outputs[0], layout, schedule.frames_per_tile, [epilogue])
    filling = filling_steps(s, outputs[0], device)
    return replace(tiling, steps=tiling.steps + filling) if filling else tiling


def kernels(tiling: FrameTiling) -> list[Launch]:
    stages = shared_spectrum_stages(
        tiling, tiling.weighting, tiling.layout, tiling.settings.onesided
    )
    return framing_launches(tiling, stages, tiling.results) + filling_launches(tiling, 0)


STFT = Implementation(tile, kernels)
