"""The STFT on a CPU."""

from dynops.compiler import Packed, pack_list
from dynops.core.device import Device
from dynops.core.dtypes import compute_dtype
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.audio.framing.cpu.batch import Place
from dynops.ops.audio.framing.cpu.launches import (
    STAGE_LISTS,
    filling_launches,
    framing_launches,
    spectrum_stages,
    weighting_of,
)
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import StftTiling, filling_steps, framed
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.steps import Launch


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> StftTiling:
    s = resolve(call)
    real, strides = compute_dtype(s.signal.dtype), outputs[0].strides
    layout = BinLayout(
        stride=strides[len(s.batch)] if s.bins > 1 else 2 * real.itemsize,
        imag_offset=real.itemsize if s.return_complex else strides[-1],
    )
    dense = layout == BinLayout(2 * real.itemsize, real.itemsize)
    schedule = choose_schedule(call.attributes["strategy"], s.n_fft, s.is_real, real, device, dense)
    epilogue = f"store {s.bins} bins of each frame" + (", by way of dense rows" * schedule.via_rows)
    fields = framed(s, schedule, outputs[0], layout, schedule.frames_per_tile, [epilogue])
    fields["steps"] += filling_steps(s, outputs[0], device)
    return StftTiling(**fields)


def kernels(tiling: StftTiling) -> list[Launch]:
    s, schedule, layout = tiling.settings, tiling.schedule, tiling.layout

    def make() -> Packed:
        return pack_list(
            spectrum_stages(schedule, tiling.offset, weighting_of(tiling), layout, s.onesided)
        )

    stages = STAGE_LISTS.find((schedule, weighting_of(tiling), layout, s.onesided), make)
    is_run = (
        schedule.dense and tiling.output.strides[len(s.batch) + 1] == s.bins * schedule.entry_bytes
    )
    place = Place(tiling.output, tiling.output_operand)
    return framing_launches(tiling, stages, place, layout, is_run=is_run) + filling_launches(
        tiling, 0
    )


STFT = Implementation(tile, kernels)
