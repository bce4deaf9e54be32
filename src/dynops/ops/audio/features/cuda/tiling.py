"""The launches of spectrograms and of all the features that are made from them."""

from dataclasses import replace

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.core.tables import table
from dynops.ops.audio.features.cuda.filterbank import limit_range, pack_filters
from dynops.ops.audio.features.cuda.finishing import finish_clips
from dynops.ops.audio.features.cuda.fused import (
    any_power_of,
    filter_spectra,
    log_mel_fused,
    magnitude_of,
    power_of,
    softened_magnitude_of,
)
from dynops.ops.audio.features.cuda.preparing import emphasise_signal, prepare_frames
from dynops.ops.audio.features.filters import Cepstra, MelDesign, bands
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features, Normalisation
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.cuda.tiling import (
    Arguments,
    Results,
    clip_arguments,
    fused_launches,
    gpu_tiling,
    grid_of,
    length_checks,
    schedule_of,
    signal_arguments,
    spectra_tiling,
    staged_launches,
)
from dynops.ops.audio.framing.cuda.windows import frame_window
from dynops.ops.audio.framing.settings import StftSettings
from dynops.runtime.cuda.launch import (
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    address,
    element_strides,
)

MELS = 32  # filters at a time
STAGED_FRAMES = 4  # of a tile, when the spectra are in the workspace
BLOCK, LIMIT_MELS, MOST_SHARES = 256, 8, 1024


@table
def _bands(design: MelDesign | Cepstra) -> Array:
    """A design's first bins and numbers of taps, of shape (2, filters)."""
    return np.array([(first, len(taps)) for first, taps in bands(design)], np.int32).T.copy()


@table
def _taps(design: MelDesign | Cepstra, real: DType) -> Array:
    """A design's weights, of shape (taps, filters)."""
    taps = np.zeros((max(1, _bands(design)[1].max()), len(bands(design))), real)
    for mel, (_, weights) in enumerate(bands(design)):
        taps[: len(weights), mel] = weights
    return taps


def filterbank(
    filters: MelDesign | Cepstra | Spec, real: DType
) -> tuple[list[GridLaunch], Arguments]:
    """The launches that pack a bank of filters, if any, and the arguments that then find it."""
    if not isinstance(filters, Spec):
        return [], {"bands": _bands(filters), "taps": _taps(filters, real)}
    (mels, bins), (mel_stride, bin_stride) = filters.shape, element_strides(filters)
    bank: Arguments = {
        "bands": Scratch("bands", np.dtype(np.int32), 2 * mels),
        "taps": Scratch("taps", real, mels * bins),
    }
    arguments = {**bank, "filters": address("filters", filters), "mels": mels, "bins": bins}
    arguments |= {"mel_stride": mel_stride, "bin_stride": bin_stride, "BLOCK": BLOCK}
    return [GridLaunch(pack_filters, mels, arguments)], bank


def epilogue_of(f: Features) -> Arguments:
    """The arguments that make a kernel turn each bin into its level."""
    if f.epsilon:
        return {"EPILOGUE": softened_magnitude_of, "power": float(f.epsilon), "OUT_PARTS": 1}
    function = {1.0: magnitude_of, 2.0: power_of}.get(f.power, any_power_of)
    return {"EPILOGUE": function, "power": float(f.power), "OUT_PARTS": 1}


def preparing(f: Features, energy: Results) -> tuple[GridLaunch, Scratch, StftSettings]:
    """The launch that prepares frames and stores any energies, its frames, and their framing."""
    s, p = f.stft, f.stft.preparation
    assert p
    prepared = Scratch("prepared frames", s.real, s.clips * s.frames * s.n_fft)
    arguments = signal_arguments(s) | {
        "window": frame_window(s.window, s.width, s.width, prepared.dtype)[1],
        "prepared": prepared,
        "energy": energy.out if p.energy else None,
        "energy_clip_stride": energy.out_clip_stride,
        "energy_frame_stride": energy.out_frame_stride,
        "width": s.width,
        "n_fft": s.n_fft,
        "counter": preparation.first_counter(p.seed),
        "removes_dc": int(p.removes_dc),
        "is_raw": int(bool(p.energy and p.energy.is_raw)),
        "noise_scale": p.dither / preparation.NOISE_DEVIATION,
        "preemphasis": float(p.preemphasis),
        "energy_floor": p.energy.floor if p.energy else 0.0,
        "BLOCK": BLOCK,
    }
    return GridLaunch(prepare_frames, s.clips * s.frames, arguments), prepared, _side_by_side(s)


def _side_by_side(s: StftSettings) -> StftSettings:
    """The framing that reads prepared frames, which lie side by side and are windowed already."""
    signal, sizes = Spec((s.clips, s.frames * s.n_fft), s.real), ("hop", "win_length", "covered")
    plain = replace(s, signal=signal, window="boxcar", lengths=None, pad=0, pad_mode="constant")
    return replace(plain, preparation=None, is_silenced=False, **dict.fromkeys(sizes, s.n_fft))  # type: ignore[arg-type]


def emphasising(s: StftSettings) -> tuple[GridLaunch, Scratch, StftSettings]:
    """The launch that pre-emphasises the signal, its result, and the framing that reads that."""
    signal = Scratch("emphasised signal", s.real, s.clips * s.length)
    arguments = signal_arguments(s) | Arguments(emphasised=signal, BLOCK=BLOCK)
    arguments["preemphasis"] = float(s.preemphasis)
    programs = s.clips * ceil_div(s.length, BLOCK)
    dense, lengths = Spec((s.clips, s.length), s.real), None if s.is_silenced else s.lengths
    framing = replace(s, signal=dense, lengths=lengths, preemphasis=0, is_silenced=False)
    return GridLaunch(emphasise_signal, programs, arguments), signal, framing


def reading(signal: Scratch, launches: list[GridLaunch]) -> list[GridLaunch]:
    """The launches, with a signal in the workspace in the place of `x`."""
    return [each._replace(arguments={**each.arguments, "x": signal}) for each in launches]


def _filtering(
    f: Features, s: StftSettings, mels: Results, gpu: GpuProperties, registers: int
) -> list[GridLaunch]:
    """The launches from a signal that is framed by `s` to the clamped log-mels."""
    assert f.filters
    schedule, real = schedule_of(s), s.real
    grid = grid_of(s, schedule, gpu, registers) if schedule else None
    frames = grid.frames if grid else STAGED_FRAMES
    tiles = ceil_div(s.frames, frames)
    peaks = None if f.dynamic_range is None else Scratch("peaks", real, s.clips * tiles)
    shared = clip_arguments(s) | mels._asdict() | {"mels": f.mels, "peaks": peaks}
    steps, bank = filterbank(f.filters, real)
    filtering = shared | bank | {"bins": s.bins, "FRAMES": frames, "MELS": MELS}
    filtering |= {"offset": float(f.offset), "floor": float(f.floor)}
    filtering |= {"log_factor": LOG_FACTORS[f.log], "floor_result": f.floor_result} | epilogue_of(f)
    if schedule and grid:
        filtering["spectra"] = Scratch("spectra", real, grid.programs * frames * s.bins)
        steps += fused_launches(log_mel_fused, s, schedule, grid, filtering)
    else:
        filtering["spectra"] = spectra = Scratch("spectra", real, s.clips * s.frames * s.bins)
        stored = Results(spectra, s.frames * s.bins, 1, s.bins)
        steps += staged_launches(s, stored._asdict() | epilogue_of(f), gpu)
        steps.append(GridLaunch(filter_spectra, s.clips * tiles, filtering))
    if f.dynamic_range is not None:
        shares = min(ceil_div(s.frames, BLOCK) * ceil_div(f.mels, LIMIT_MELS), MOST_SHARES)
        shift, factor = map(float, f.rescaling)
        limiting = {"dynamic_range": float(f.dynamic_range), "shift": shift, "factor": factor}
        limiting |= {"tiles": tiles, "shares": shares, "MELS": LIMIT_MELS, "BLOCK": BLOCK}
        steps.append(GridLaunch(limit_range, s.clips * shares, shared | limiting))
    return steps


def _cepstra(f: Features, cepstra: Cepstra, mels: Results, out: Results) -> GridLaunch:
    """The launch of the cosine transform, which is one more bank of filters with no logarithm."""
    s = f.stft
    arguments = clip_arguments(s) | out._asdict() | filterbank(cepstra, s.real)[1]
    arguments |= {"spectra": mels.out, "bins": f.filtered_rows, "mels": f.rows, "peaks": None}
    arguments |= dict.fromkeys(("offset", "floor", "log_factor", "floor_result"), 0.0)
    arguments |= {"FRAMES": STAGED_FRAMES, "MELS": MELS}
    return GridLaunch(filter_spectra, s.clips * ceil_div(s.frames, STAGED_FRAMES), arguments)


def _finishing(f: Features, out: Results) -> GridLaunch:
    """The launch that normalises the result, and fills the frames past each clip."""
    how = f.normalisation or Normalisation(False, False, 0)
    arguments = clip_arguments(f.stft) | how.arguments
    arguments |= out._asdict() | {"mels": f.rows, "pad_value": float(f.pad_value), "BLOCK": BLOCK}
    return GridLaunch(finish_clips, f.stft.clips * f.rows, arguments)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int) -> GpuTiling:
    f = resolve(call)
    s = f.stft
    out = filtered = Results.of(f.by_rows(outputs[0]))
    if not f.filters:
        tiling = spectra_tiling(s, out._asdict() | epilogue_of(f), gpu, registers)
        filling = [_finishing(f, out)] if s.lengths and f.epsilon else []
        return tiling._replace(steps=[*tiling.steps, *filling])

    if f.cepstra:
        size = s.frames * f.filtered_rows
        filtered = Results(Scratch("log-mels", s.real, s.clips * size), size, 1, f.filtered_rows)
    if s.preparation:
        first, signal, framing = preparing(f, filtered.from_row(f.energy_row))
        mels = filtered.from_row(int(f.is_energy_first))
        steps = [first, *reading(signal, _filtering(f, framing, mels, gpu, registers))]
    elif s.preemphasis:
        first, signal, framing = emphasising(s)
        steps = [first, *reading(signal, _filtering(f, framing, filtered, gpu, registers))]
    else:
        steps = _filtering(f, s, filtered, gpu, registers)
    steps += [_cepstra(f, f.cepstra, filtered, out)] if f.cepstra else []
    needs_filling = s.lengths and not s.is_silenced and (f.pad_value or s.preparation)
    steps += [_finishing(f, out)] if f.normalisation or needs_filling else []
    return gpu_tiling(schedule_of(s), [*length_checks(s), *steps])
