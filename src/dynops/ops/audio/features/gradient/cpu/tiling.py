"""The tiles and buffers of the backward pass. A tile is a run of frames."""

from dataclasses import dataclass, replace

from dynops.core.device import Device
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.audio.features.cpu.tiling import (
    FeatureTiling,
    Route,
    buffer_sizes,
    own_bank,
    per_thread,
    pitches_of,
)
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import frame_tiling, overlapping_tile
from dynops.ops.fourier.cpu.schedule import Schedule
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.tiling import Step

WORK_PER_FFT = 3  # the time of a whole frame, in that of its forward FFT
INVERSE = "inverse "  # before the names of the inverse FFT's own buffers


@dataclass(frozen=True, kw_only=True)
class GradientTiling(FeatureTiling):
    """The forward pass's tiling, whose `output` is here the given gradient, and what follows it."""

    inverse: Schedule
    group: int  # frames that are inverted at once
    pitch: int  # this and the rest are as in `frames.Backward`
    tile_frames: int
    start: int
    support: int
    hop: int
    halo: int


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> GradientTiling:
    f = resolve(call)
    s, grad = f.stft, f.by_rows(call.inputs["grad"])
    if outputs[0] != Spec(s.signal.shape, s.real):
        raise InvalidValueError(f"{call.operator}: out must be in C order.")
    points = s.n_fft if s.n_fft % 2 else s.n_fft // 2
    schedule = choose_schedule("auto", s.n_fft, True, s.real, device, True)
    inverse = choose_schedule("auto", points, False, s.real, device, True)
    vector, lanes, size = schedule.vector, schedule.vector.lanes, s.real.itemsize
    layout = BinLayout(grad.strides[-2] if f.rows > 1 else size, 0, parts=1)

    in_lanes = schedule.is_bundle and schedule.packed
    by_columns = in_lanes or bool(f.filters) or layout.stride != size
    is_wide = by_columns or schedule.is_bundle or inverse.is_bundle
    per_tile = lanes if is_wide else min(lanes, schedule.frames_per_tile)
    group, forward_group = (min(per_tile, each.frames_per_tile) for each in (inverse, schedule))
    route = Route(in_lanes, by_columns, forward_group, *pitches_of(s, lanes))

    start = s.window_start - s.window_start % lanes  # so that whole vectors are aligned
    support, hop = s.window_start + s.win_length - start, min(s.hop, s.span)
    halo, pitch = ceil_div(support, hop) - 1, odd_lines(2 * points * size + 2 * vector.nbytes)
    sizes = buffer_sizes(f, route, lanes)
    sizes |= {INVERSE + name: nbytes for name, nbytes in inverse.buffers().items()}
    sizes |= {
        "raw": bool(f.energy and f.energy.is_raw) * sizes["prepared"],
        "spectra": (not in_lanes) * per_tile * route.spectrum_pitch,
        "by filtered": sizes["filtered"],
        "points in": group * pitch,
        "points out": group * pitch,
        "overlap": (support + hop + 2 * lanes) * size,
    }
    words = [f"pull back the gradient for {f.rows} rows to one for {s.bins} bins"]
    words += [*inverse.describe(), "multiply by the window, overlap and add"]
    base = frame_tiling(
        s, schedule, grad, layout, per_tile, words, per_thread(sizes), is_linear=False
    )

    window, transform = base.steps
    tile_frames = overlapping_tile(per_tile, halo)
    transform = replace(
        transform,
        tile=f"{tile_frames} frames",
        tiles=ceil_div(s.clips * s.frames, tile_frames),
        tile_nanoseconds=WORK_PER_FFT * tile_frames * schedule.frame_nanoseconds(),
    )
    padding = max(s.pad, 0) + max(s.pad_after, 0)
    touched = s.length if s.lengths or s.preemphasis else 0
    finish = Step("finish", "1 clip", s.clips, padding + touched / lanes, transform.threads)
    packing, bank = own_bank(f)
    steps, ends = (window, *packing, transform, finish), Region("ends", s.clips * padding * size)
    weights, *others = base.regions  # The overlap-add reads whole vectors of them, or pairs.
    regions = replace(weights, nbytes=weights.nbytes + 2 * vector.nbytes), *others, ends, *bank
    output = base.output_operand + 1  # `grad` comes before it
    base = replace(base, steps=steps, regions=regions, output_operand=output)
    return GradientTiling(
        **vars(base),
        features=f,
        route=route,
        inverse=inverse,
        group=group,
        pitch=pitch,
        tile_frames=tile_frames,
        start=start,
        support=support,
        hop=hop,
        halo=halo,
    )
