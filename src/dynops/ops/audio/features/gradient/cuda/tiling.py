"""The launches of the backward pass."""

from dataclasses import replace

from dynops.core.dtypes import complex_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.audio.features.cuda import tiling as forward
from dynops.ops.audio.features.gradient.cuda import spectra
from dynops.ops.audio.features.gradient.cuda.frames import pull_back_fused, pull_back_spectra
from dynops.ops.audio.features.gradient.cuda.samples import fold_padding, unprepare_frames
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.cuda.frames import PADDINGS
from dynops.ops.audio.framing.cuda.fused import as_complex
from dynops.ops.audio.framing.cuda.inverting import LONGEST_HOP, check_hop, in_segments
from dynops.ops.audio.framing.cuda.tiling import (
    Arguments,
    Results,
    clip_arguments,
    fused_launches,
    gpu_tiling,
    length_checks,
    schedule_of,
    staged_launches,
)
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.audio.istft import op as istft
from dynops.runtime.cuda.launch import (
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    address,
    batch_stride,
    element_strides,
)

REGISTERS = 168  # for a thread. With the forward pass's 128, two transforms in one kernel spill
BLOCK = 128


def _pulling(f: Features, grad: Results, frames: int) -> tuple[list[GridLaunch], Arguments]:
    """The launches that pack any filters, and the arguments for pulling back so many frames."""
    s, level = f.stft, forward.epilogue_of(f)
    steps, bank = list[GridLaunch](), Arguments(bands=None, taps=None, room=None)
    if f.filters:
        steps, bank = forward.filterbank(f.filters, s.real)
        bank["room"] = Scratch("levels", s.real, frames * (s.bins + f.mels))
    through = {2.0: spectra.through_power, 1.0: spectra.through_root}.get(f.power)
    return steps, bank | {
        **{name.replace("out", "grad"): value for name, value in grad._asdict().items()},
        "spectra": Scratch("spectra", s.real, frames * 2 * s.bins),
        "bins": s.bins,
        "mels": f.mels,
        "power": level["power"],
        **f.log_arguments,
        "LEVEL": level["EPILOGUE"],
        "THROUGH": through or spectra.through_any,
    }


def _adjoint(s: StftSettings, given: Arguments, gpu: GpuProperties) -> list[GridLaunch]:
    """The launches of the STFT's adjoint, on the `spec`, `window` and `out` that are given."""
    spec = replace(s, signal=Spec((s.clips, s.length), s.real))
    by_spectra = spec.frame_major(s.bins, complex_dtype(s.real))
    options = {"n_fft": s.n_fft, "hop_length": s.hop, "normalized": s.normalized}
    call = Call("stft_adjoint", {"spec": by_spectra}, options | {"return_complex": False})
    adjoint = istft.STFT_ADJOINT
    steps = adjoint.implementation(gpu.kind).tiling(call, adjoint.infer(call), gpu).steps
    return [each._replace(arguments={**each.arguments, **given}) for each in steps]


def _to_padded(
    f: Features, source: forward.Source, grad: Results, by_padded: Scratch, gpu: GpuProperties
) -> list[GridLaunch]:
    """The launches that give the gradient for a source, with its padding."""
    s = source.framing
    if schedule := schedule_of(s):
        grid = schedule.grid(gpu, REGISTERS)
        grid, segments = in_segments(grid, s.clips, s.span, s.n_fft, s.hop, s.real, 1)
        steps, own = _pulling(f, grad, grid.programs * grid.frames)
        own |= source.arguments | segments | {"by_padded": by_padded}
        return steps + fused_launches(pull_back_fused, s, schedule, grid, own)
    frames = forward.STAGED_FRAMES
    tiles = s.clips * ceil_div(s.frames, frames)
    steps, own = _pulling(f, grad, tiles * frames)
    stored = own["spectra"]
    assert isinstance(stored, Scratch)
    target = Results(stored, s.frames * s.bins, 1, s.bins)._asdict() | source.arguments
    steps += staged_launches(s, target | {"EPILOGUE": as_complex, "power": 1.0}, gpu)
    window = steps[-1].arguments["window"]
    steps.append(GridLaunch(pull_back_spectra, tiles, clip_arguments(s) | own | {"FRAMES": frames}))
    return steps + _adjoint(s, {"spec": stored, "window": window, "out": by_padded}, gpu)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    f, (out,) = resolve(call), outputs
    s = f.stft
    if s.hop > LONGEST_HOP and s.length - s.covered < LONGEST_HOP:  # which leaves one frame
        f = replace(f, stft=(s := replace(s, hop=LONGEST_HOP)))
    check_hop(s.operator, s.hop)
    grad = Results.of(f.by_rows(call.inputs["grad"]), "grad")
    source, mels = forward.source_of(f, grad), grad.from_row(int(f.is_energy_first))
    before, pitch = source.launches, source.framing.span
    by_padded = Scratch("padded gradient", s.real, s.clips * pitch)
    steps = _to_padded(f, source, mels, by_padded, gpu)
    if p := s.preparation:
        (preparing,), pitch = before, s.frames * s.width
        by_prepared, by_padded = by_padded, Scratch("frames' gradient", s.real, s.clips * pitch)
        # The frames are prepared again, but the place of their energies now holds a gradient.
        again = {"energy": None, "raw_frames": by_padded if p.has_raw_energy else None}
        before = [preparing._replace(arguments={**preparing.arguments, **again})]
        both = {**preparing.arguments, "by_prepared": by_prepared, "by_frames": by_padded}
        steps.append(GridLaunch(unprepare_frames, s.clips * s.frames, both))
    folding = clip_arguments(s) | {
        "by_padded": by_padded,
        "pitch": pitch,
        "out": address("out", out),
        "out_clip_stride": batch_stride("out", out, 1),
        "out_time_stride": element_strides(out)[-1],
        "width": s.width,
        "pad": s.pad,
        "padding": 0 if s.preparation else PADDINGS[s.pad_mode].value,
        "preemphasis": float(s.preemphasis),
        "IS_BY_FRAME": bool(s.preparation),
        "BLOCK": BLOCK,
    }
    steps.append(GridLaunch(fold_padding, s.clips * ceil_div(s.length, BLOCK), folding))
    return gpu_tiling(schedule_of(s), [*length_checks(s), *before, *steps])
