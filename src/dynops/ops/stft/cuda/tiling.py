"""The launches of an STFT: one fused pass if a frame fits in registers, else several."""

import math
from typing import NamedTuple

from dynops.core.dtypes import Array, complex_dtype, compute_dtype, part_dtype, parts
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.fourier.cuda.passes import StagedPasses
from dynops.ops.fourier.cuda.schedule import (
    RegisterSchedule,
    ThreadGrid,
    choose_schedule,
    tables_for,
)
from dynops.ops.stft.cuda.framing import PADDINGS
from dynops.ops.stft.cuda.fused import as_complex, stft_fused
from dynops.ops.stft.cuda.staged import gather_frames, scatter_bins
from dynops.ops.stft.cuda.windows import frame_window, window_parts
from dynops.ops.stft.settings import StftSettings, resolve
from dynops.runtime.cuda.launch import (
    Address,
    Argument,
    Gpu,
    GridLaunch,
    JitFunction,
    Scratch,
    address,
    batch_stride,
    element_strides,
)

BLOCK = 512  # points of a frame for one program, on their way to or from the workspace


class Destination(NamedTuple):
    """Where spectra go, with each frame's bins adjacent, and what is made of each bin."""

    out: Address | Scratch
    clip_stride: int
    frame_stride: int
    epilogue: JitFunction = as_complex
    power: float = 1

    @classmethod
    def of(cls, operator: str, out: Spec, epilogue: JitFunction, power: float = 1) -> "Destination":
        *_, bin_stride, frame_stride = element_strides(out)
        if bin_stride != 1 and out.shape[-2] > 1:
            raise InvalidValueError(
                f"{operator}: on a GPU, a frame's bins must be adjacent in out."
            )
        return cls(address("out", out), batch_stride(out, 2), frame_stride, epilogue, power)


def schedule_of(s: StftSettings) -> RegisterSchedule | None:
    return choose_schedule(s.n_fft, compute_dtype(s.signal.dtype), s.is_real)


def grid_of(s: StftSettings, schedule: RegisterSchedule, gpu: Gpu) -> ThreadGrid:
    grid = schedule.grid(gpu)
    return grid.at_most(math.prod(s.batch) * ceil_div(s.frames, grid.frames))


def _framing(s: StftSettings, window: Array | Scratch) -> dict[str, Argument]:
    return {
        "x": address("x", s.signal),
        "lengths": s.lengths and address("lengths", s.lengths),
        "window": window,
        "clip_stride": batch_stride(s.signal, 1),
        "time_stride": element_strides(s.signal)[-1],
        **{
            name: getattr(s, name)
            for name in ("length", "frames", "n_fft", "hop", "pad", "covered")
        },
        "padding": PADDINGS[s.pad_mode].value,
        "PARTS": parts(s.signal.dtype),
        "WINDOW_PARTS": window_parts(s.window),
    }


def _finishing(s: StftSettings, epilogue: JitFunction, power: float) -> dict[str, Argument]:
    scale = 1 / math.sqrt(s.n_fft) if s.normalized else 1.0
    return {"bins": s.bins, "scale": scale, "power": float(power), "EPILOGUE": epilogue}


def fused_arguments(
    s: StftSettings,
    schedule: RegisterSchedule,
    grid: ThreadGrid,
    epilogue: JitFunction,
    power: float,
) -> tuple[list[GridLaunch], dict[str, Argument]]:
    """The launches that must come first, and what a kernel passes on to `store_spectra`."""
    real, stored = compute_dtype(s.signal.dtype), s.signal.dtype
    launches, window = frame_window(s.window, s.win_length, s.n_fft, real)
    spare = grid.programs * grid.frames * s.n_fft * parts(stored)
    return launches, {
        **_framing(s, window),
        **_finishing(s, epilogue, power),
        "tables": tables_for(schedule, s.n_fft, real),
        "spare": Scratch("padded frames", part_dtype(stored), spare),
        "clips": math.prod(s.batch),
        "RADICES": schedule.radices,
        "FRAMES": grid.frames,
        "IS_MIRRORED": schedule.is_packed and not s.onesided,
    }


def _placing(target: Destination) -> dict[str, Argument]:
    return {
        "out": target.out,
        "out_clip_stride": target.clip_stride,
        "out_frame_stride": target.frame_stride,
    }


def _fused(
    s: StftSettings, schedule: RegisterSchedule, target: Destination, gpu: Gpu
) -> list[GridLaunch]:
    grid = grid_of(s, schedule, gpu)
    launches, arguments = fused_arguments(s, schedule, grid, target.epilogue, target.power)
    arguments |= _placing(target) | {"OUT_PARTS": 2 if target.epilogue is as_complex else 1}
    return [*launches, grid.launch(stft_fused, arguments)]


def _staged(s: StftSettings, target: Destination, gpu: Gpu) -> list[GridLaunch]:
    real = compute_dtype(s.signal.dtype)
    launches, window = frame_window(s.window, s.win_length, s.n_fft, real)
    passes = StagedPasses.of(s.n_fft, real, math.prod(s.batch) * s.frames, s.is_real)
    given = _framing(s, window) | _finishing(s, target.epilogue, target.power) | _placing(target)
    given |= passes.arguments | {"BLOCK": BLOCK}
    for first, count in passes.chunks():
        middle, result = passes.launches(count, gpu)
        own: dict[str, Argument] = given | {"first": first, "source": result}
        launches += [
            GridLaunch.of(gather_frames, count * ceil_div(passes.length, BLOCK), own),
            *middle,
            GridLaunch.of(scatter_bins, count * ceil_div(s.bins, BLOCK), own),
        ]
    return launches


def spectra_launches(s: StftSettings, target: Destination, gpu: Gpu) -> list[GridLaunch]:
    schedule = schedule_of(s)
    return _fused(s, schedule, target, gpu) if schedule else _staged(s, target, gpu)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[GridLaunch]:
    s, (out,) = resolve(call), outputs
    if not s.return_complex:
        if out.strides[-1] != out.dtype.itemsize:
            raise InvalidValueError("stft: on a GPU, a bin's two parts must be adjacent in out.")
        out = Spec(out.shape[:-1], complex_dtype(out.dtype), out.strides[:-1])
    return spectra_launches(s, Destination.of(s.operator, out, as_complex), gpu)
