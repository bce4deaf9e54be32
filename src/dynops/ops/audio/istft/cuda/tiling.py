"""The launches of an inverse STFT, and of the STFT's adjoint."""

from dataclasses import replace
from functools import partial

from dynops.core.dtypes import parts
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.framing.cuda.inverting import BLOCK, check_hop, in_segments
from dynops.ops.audio.framing.cuda.tiling import INT64, Arguments, gpu_tiling
from dynops.ops.audio.framing.cuda.windows import frame_window
from dynops.ops.audio.framing.settings import is_complex
from dynops.ops.audio.istft import envelope
from dynops.ops.audio.istft.cuda.fused import istft_fused
from dynops.ops.audio.istft.cuda.staged import add_frames, gather_bins, window_frames
from dynops.ops.audio.istft.settings import IstftSettings, resolve
from dynops.ops.fourier.cuda.passes import StagedPasses, around_passes
from dynops.ops.fourier.cuda.schedule import (
    CHOICES,
    RegisterSchedule,
    ThreadGrid,
    check_limits,
    choose_schedule,
    tables_for,
)
from dynops.runtime.cuda.launch import (
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    Step,
    ValueCheck,
    address,
    batch_stride,
    element_strides,
)

REGISTERS = CHOICES["registers"][0]  # for the adjoint, which is not tuned


def _fused(
    s: IstftSettings, schedule: RegisterSchedule, given: Arguments, grid: ThreadGrid
) -> list[GridLaunch]:
    """The launch for frames that fit in registers, with each clip cut into segments."""
    o, end = s.overlap, s.overlap.start + s.overlap.length
    grid, segments = in_segments(grid, s.clips, end, o.n_fft, o.hop, s.real, 1 + s.return_complex)
    arguments = given | segments | {"RADICES": schedule.radices}
    arguments["tables"] = tables_for(schedule, o.n_fft, s.real)
    arguments["bin_stride"] = None if given["bin_stride"] == 1 else given["bin_stride"]
    return [grid.launch(istft_fused, arguments)]


def _staged(s: IstftSettings, given: Arguments, gpu: GpuProperties) -> list[GridLaunch]:
    """The launches for frames that go through the workspace."""
    o = s.overlap
    passes = StagedPasses.of(o.n_fft, s.real, s.clips * o.frames, not s.is_complex)
    size = passes.frames * o.n_fft * (1 + s.return_complex)
    given = given | {"rows": Scratch("windowed frames", s.real, size)}
    launches = around_passes(passes, gather_bins, window_frames, passes.points, BLOCK, given, gpu)
    return [*launches, GridLaunch(add_frames, s.clips * ceil_div(o.length, BLOCK), given)]


def tile(
    call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int = REGISTERS
) -> GpuTiling:
    s, (out,) = resolve(call), outputs
    if s.is_adjoint and s.overlap.frames == 1:  # One frame has no use for its hop, however long.
        s = replace(s, overlap=replace(s.overlap, hop=s.overlap.n_fft))
    elif s.is_adjoint:
        check_hop("stft", s.overlap.hop)
    o, operator = s.overlap, "stft" if s.is_adjoint else "istft"
    check_limits(operator, o.n_fft, s.clips * max(o.frames, o.length // o.hop))
    steps, lengths = list[Step](), None
    if s.lengths:
        lengths = Scratch("lengths", INT64, s.lengths.size)
        beside = "window" if isinstance(s.window, Spec) else None
        check = partial(envelope.check_clips, s)
        steps.append(ValueCheck("lengths", check, lengths, (0, o.length), beside))
    elif isinstance(s.window, Spec) and not s.is_adjoint:
        steps.append(ValueCheck("window", partial(envelope.check, o)))
    before, window = frame_window(s.window, o.win_length, o.n_fft, s.real)
    given: Arguments = {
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
        "scale": 1 / s.gain,
        "PARTS": parts(out.dtype),
        "WINDOW_PARTS": 1 + is_complex(s.window),
        "IS_ADJOINT": s.is_adjoint,
        "BLOCK": BLOCK,
    }
    if schedule := choose_schedule(o.n_fft, s.real, not s.is_complex):
        launches = _fused(s, schedule, given, schedule.grid(gpu, registers))
    else:
        launches = _staged(s, given, gpu)
    return gpu_tiling(schedule, [*steps, *before, *launches])
