"""The inverse STFT's tiles and buffers. A tile is a run of frames."""

from dataclasses import dataclass

from dynops.compiler.pointers import WORD
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, aligned, ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import (
    WindowedTiling,
    affordable_threads,
    overlapping_tile,
    window_step,
)
from dynops.ops.audio.framing.settings import is_complex
from dynops.ops.audio.istft.settings import IstftSettings, resolve
from dynops.ops.fourier.cpu.preprocessing import SpectrumForm
from dynops.runtime.cpu.tiling import Step

WORK_PER_FFT = 1.5  # the time of a whole frame, in that of its FFT
LENGTHS = 2  # their index among the operands. The adjoint has none, and has its output there


@dataclass(frozen=True)
class IstftTiling(WindowedTiling):
    settings: IstftSettings
    form: SpectrumForm
    tile_frames: int  # this and the next are as in `overlap_add.Synthesis`
    pitch: int
    window_length: int  # with its zeros, in samples


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> IstftTiling:
    s = resolve(call)
    o, size, parts = s.overlap, s.real.itemsize, 1 + s.is_complex
    if s.is_complex:
        form = SpectrumForm.COMPLEX_WINDOW if is_complex(s.window) else SpectrumForm.COMPLEX
    else:
        form = SpectrumForm.MIRRORED if o.n_fft % 2 else SpectrumForm.PACKED
    points = o.n_fft // 2 if form is SpectrumForm.PACKED else o.n_fft
    schedule = choose_schedule("auto", points, False, s.real, device, True)
    group, vector = schedule.frames_per_tile, schedule.vector
    tile_frames = overlapping_tile(group, o.depth - 1)

    pitch = odd_lines(2 * points * size + 2 * vector.nbytes)
    accumulator = aligned(parts * (o.n_fft + o.hop) * size) + vector.nbytes
    sizes = {"staging": 2 * s.bins * size, "points in": group * pitch, "points out": group * pitch}
    sizes |= {"overlap": accumulator, "envelope": accumulator}
    scratch = [Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items()]
    scratch += schedule.regions
    lengths = [Region("lengths", WORD * s.lengths.size)] if s.lengths else []
    window_bytes = aligned(parts * o.n_fft * size)
    synthesis = Step(
        "synthesise",
        tile=f"{tile_frames} frames",
        tiles=ceil_div(s.clips * o.frames, tile_frames),
        tile_nanoseconds=WORK_PER_FFT * tile_frames * schedule.frame_nanoseconds(),
        max_threads=affordable_threads(o.n_fft, scratch, device),
        stages=(
            f"conjugate {s.bins} bins into {points} {form} points",
            *schedule.describe(),
            "multiply by the window, overlap and add, and divide by the sum of its squares",
        ),
    )
    return IstftTiling(
        schedule.strategy,
        schedule.why,
        (window_step(o.n_fft), synthesis),
        (Region("window", window_bytes), *lengths, *scratch),
        schedule,
        outputs[0],
        LENGTHS if s.is_adjoint else LENGTHS + 1,
        s,
        form,
        tile_frames,
        pitch,
        window_bytes // (parts * size),
    )
