"""The launches of an inverse STFT. Whether the window can be inverted is checked elsewhere."""

import math

from dynops.core.dtypes import parts
from dynops.core.errors import InvalidTypeError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.fourier.cuda.passes import StagedPasses
from dynops.ops.fourier.cuda.schedule import RegisterSchedule, choose_schedule, tables_for
from dynops.ops.istft.cuda.fused import istft_fused
from dynops.ops.istft.cuda.staged import add_frames, gather_bins, window_frames
from dynops.ops.istft.settings import IstftSettings, resolve
from dynops.ops.stft.cuda.windows import frame_window
from dynops.runtime.cuda.launch import (
    Argument,
    Gpu,
    GridLaunch,
    Scratch,
    address,
    batch_stride,
    element_strides,
    power_of_two,
)

BLOCK = 1024
RING_BYTES = 64 << 20  # of all programs; a hop far below the frame's length leaves room for fewer


def _fused(
    s: IstftSettings, schedule: RegisterSchedule, given: dict[str, Argument], gpu: Gpu
) -> list[GridLaunch]:
    o, clips, grid = s.overlap, math.prod(s.batch), schedule.grid(gpu)
    frames = grid.frames
    ring, earlier = power_of_two(frames + o.depth - 1), o.depth - 1
    ring_size = ring * o.n_fft * (1 + s.return_complex)
    room = max(1, RING_BYTES // (ring_size * s.real.itemsize))
    grid = grid.at_most(room)

    # One segment for each program, in whole tiles, and no shorter than what it has to repeat.
    hops = ceil_div(o.start + o.length, o.hop)
    least = max(ceil_div(hops, max(1, grid.programs // clips)), earlier, 1)
    segment_hops = ceil_div(least + earlier, frames) * frames - earlier
    segments = ceil_div(hops, segment_hops)
    grid = grid.at_most(clips * segments)
    arguments = given | {
        "tables": tables_for(schedule, o.n_fft, s.real),
        "rings": Scratch("rings", s.real, grid.programs * ring_size),
        "bin_stride": None if given["bin_stride"] == 1 else given["bin_stride"],
        "clips": clips,
        "segments": segments,
        "segment_hops": segment_hops,
        "ring": ring,
        "RADICES": schedule.radices,
        "FRAMES": frames,
    }
    return [grid.launch(istft_fused, arguments)]


def _staged(s: IstftSettings, given: dict[str, Argument], gpu: Gpu) -> list[GridLaunch]:
    o, clips = s.overlap, math.prod(s.batch)
    passes, steps = StagedPasses.of(o.n_fft, s.real, clips * o.frames, not s.return_complex), []
    size = passes.frames * o.n_fft * (1 + s.return_complex)
    given = given | passes.arguments | {"rows": Scratch("windowed frames", s.real, size)}
    for first, count in passes.chunks():
        middle, result = passes.launches(count, gpu)
        own: dict[str, Argument] = given | {"first": first, "source": result}
        steps += [
            GridLaunch.of(gather_bins, count * ceil_div(passes.length, BLOCK), own),
            *middle,
            GridLaunch.of(window_frames, count * ceil_div(passes.points, BLOCK), own),
        ]
    return [*steps, GridLaunch.of(add_frames, clips * ceil_div(o.length, BLOCK), given)]


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[GridLaunch]:
    s, (out,) = resolve(call), outputs
    if s.has_complex_window:
        raise InvalidTypeError("istft: on a GPU, the window must be real.")
    if not out.size:
        return []
    o = s.overlap
    before, window = frame_window(s.window, o.win_length, o.n_fft, s.real)
    given: dict[str, Argument] = {
        "spec": address("spec", s.spectra),
        "window": window,
        "out": address("out", out),
        "clip_stride": batch_stride(s.spectra, 2),
        "frame_stride": element_strides(s.spectra)[-1],
        "bin_stride": element_strides(s.spectra)[-2],
        "out_clip_stride": batch_stride(out, 1),
        "out_time_stride": element_strides(out)[-1],
        **{name: getattr(o, name) for name in ("start", "length", "frames", "n_fft", "hop")},
        "scale": 1 / (math.sqrt(o.n_fft) if s.normalized else o.n_fft),
        "PARTS": parts(out.dtype),
        "BLOCK": BLOCK,
    }
    schedule = choose_schedule(o.n_fft, s.real, not s.return_complex)
    return before + (_fused(s, schedule, given, gpu) if schedule else _staged(s, given, gpu))
