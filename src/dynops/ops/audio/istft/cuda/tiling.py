"""The launches of an inverse STFT, and of the STFT's adjoint."""

import math
from dataclasses import replace
from functools import partial

from dynops.core.dtypes import Array, parts
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.cuda.tiling import INT64
from dynops.ops.audio.framing.cuda.windows import frame_window, window_parts
from dynops.ops.audio.istft import envelope
from dynops.ops.audio.istft.cuda.fused import istft_fused
from dynops.ops.audio.istft.cuda.staged import add_frames, gather_bins, window_frames
from dynops.ops.audio.istft.settings import IstftSettings, Overlap, resolve, resolve_adjoint
from dynops.ops.fourier.cuda.passes import StagedPasses
from dynops.ops.fourier.cuda.schedule import (
    CHOICES,
    RegisterSchedule,
    ThreadGrid,
    check_limits,
    choose_schedule,
    tables_for,
)
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    Step,
    ValueCheck,
    address,
    batch_stride,
    element_strides,
    power_of_two,
)

BLOCK = 1024
LONGEST_HOP = 1 << 23  # offsets within a tile have 32 bits
RING_BYTES = 64 << 20  # of all programs; a hop far below the frame's length leaves room for fewer


def _fused(
    s: IstftSettings, schedule: RegisterSchedule, given: dict[str, Argument], grid: ThreadGrid
) -> list[GridLaunch]:
    o, clips = s.overlap, math.prod(s.batch)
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


def _staged(s: IstftSettings, given: dict[str, Argument], gpu: GpuProperties) -> list[GridLaunch]:
    o, clips = s.overlap, math.prod(s.batch)
    passes, steps = StagedPasses.of(o.n_fft, s.real, clips * o.frames, not s.is_complex), []
    size = passes.frames * o.n_fft * (1 + s.return_complex)
    given = given | passes.arguments | {"rows": Scratch("windowed frames", s.real, size)}
    for first, count in passes.chunks():
        middle, result = passes.launches(count, gpu)
        own: dict[str, Argument] = given | {"first": first, "source": result}
        steps += [
            GridLaunch(gather_bins, count * ceil_div(passes.length, BLOCK), own),
            *middle,
            GridLaunch(window_frames, count * ceil_div(passes.points, BLOCK), own),
        ]
    return [*steps, GridLaunch(add_frames, clips * ceil_div(o.length, BLOCK), given)]


def _check_window(overlap: Overlap, window: Array) -> None:
    envelope.check(window, overlap)


def _check_clips(s: IstftSettings, lengths: Array, window: Array | None = None) -> None:
    envelope.check_clips(str(s.window) if window is None else window, s.overlap, lengths)


def _overlapped(
    operator: str, s: IstftSettings, out: Spec, gpu: GpuProperties, registers: int
) -> GpuTiling:
    o = s.overlap
    check_limits(operator, o.n_fft, math.prod(s.batch) * max(o.frames, o.length // o.hop))
    steps, lengths = list[Step](), None
    if s.lengths:
        lengths = Scratch("lengths", INT64, s.lengths.size)
        beside = "window" if isinstance(s.window, Spec) else None
        steps.append(
            ValueCheck("lengths", partial(_check_clips, s), lengths, (0, o.length), beside)
        )
    elif isinstance(s.window, Spec) and not s.is_adjoint:
        steps.append(ValueCheck("window", partial(_check_window, o)))
    before, window = frame_window(s.window, o.win_length, o.n_fft, s.real)
    scale = 1 / (math.sqrt(o.n_fft) if s.normalized else 1 if s.is_adjoint else o.n_fft)
    given: dict[str, Argument] = {
        "spec": address("spec", s.spectra),
        "lengths": lengths,
        "window": window,
        "out": address("out", out),
        "clip_stride": batch_stride("spec", s.spectra, 2),
        "frame_stride": element_strides(s.spectra)[-1],
        "bin_stride": element_strides(s.spectra)[-2],
        "out_clip_stride": batch_stride("out", out, 1),
        "out_time_stride": element_strides(out)[-1],
        **{name: getattr(o, name) for name in ("start", "length", "frames", "n_fft", "hop")},
        "scale": scale / 2 if s.is_adjoint and not s.is_complex else scale,
        "PARTS": parts(out.dtype),
        "WINDOW_PARTS": window_parts(s.window),
        "IS_ADJOINT": s.is_adjoint,
        "BLOCK": BLOCK,
    }
    if schedule := choose_schedule(o.n_fft, s.real, not s.is_complex):
        fused = _fused(s, schedule, given, schedule.grid(gpu, registers))
        return GpuTiling("fused", schedule.words, [*steps, *before, *fused])
    steps += [*before, *_staged(s, given, gpu)]
    return GpuTiling("passes", "a frame does not fit in registers", steps)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int) -> GpuTiling:
    return _overlapped("istft", resolve(call), outputs[0], gpu, registers)


def tile_adjoint(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    s = resolve_adjoint(call)
    if s.overlap.frames == 1:
        s = replace(s, overlap=replace(s.overlap, hop=s.overlap.n_fft))
    elif s.overlap.hop > LONGEST_HOP:
        raise InvalidValueError(
            f"stft: on a GPU, a gradient needs a hop_length of at most {LONGEST_HOP}."
        )
    return _overlapped("stft", s, outputs[0], gpu, CHOICES["registers"][0])
