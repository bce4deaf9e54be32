"""The launches of spectrograms and of all the features that are made from them."""

from dataclasses import replace
from typing import NamedTuple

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
from dynops.ops.audio.features.pipeline import NO_LOG_ARGUMENTS, Features, Normalisation
from dynops.ops.audio.features.settings import resolve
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
from dynops.ops.audio.framing.preparation import Preparation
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
BLOCK = 256  # samples, bins or frames at a time
LIMIT_MELS = 8  # rows that the clamp takes at a time
MOST_SHARES = 1024  # programs that clamp one clip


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


class Source(NamedTuple):
    """What the FFT's kernels read: the signal itself, or a copy that is prepared or emphasised."""

    framing: StftSettings
    arguments: Arguments  # `x`, if it is a copy in the workspace
    launches: list[GridLaunch]  # which make that copy


def source_of(f: Features, rows: Results) -> Source:
    """A call's source. Kaldi's preparation also stores any energies, in their row of `rows`."""
    if p := f.stft.preparation:
        return _prepared(f.stft, p, rows.from_row(f.energy_row))
    return _emphasised(f.stft) if f.stft.preemphasis else Source(f.stft, {}, [])


def _prepared(s: StftSettings, p: Preparation, energy: Results) -> Source:
    """Kaldi's frames, which lie side by side and are windowed already."""
    prepared = Scratch("prepared frames", s.real, s.clips * s.frames * s.n_fft)
    arguments = signal_arguments(s) | p.arguments
    arguments |= {
        "window": frame_window(s.window, s.width, s.width, s.real)[1],
        "prepared": prepared,
        "raw_frames": None,
        "energy": energy.out if p.energy else None,
        "energy_clip_stride": energy.out_clip_stride,
        "energy_frame_stride": energy.out_frame_stride,
        "width": s.width,
        "n_fft": s.n_fft,
        "BLOCK": BLOCK,
    }
    signal = Spec((s.clips, s.frames * s.n_fft), s.real)
    plain = replace(s, signal=signal, lengths=None, is_silenced=False, preparation=None)
    unpadded = replace(plain, pad=0, pad_mode="constant", covered=s.n_fft)
    framing = replace(unpadded, window="boxcar", win_length=s.n_fft, hop=s.n_fft)
    launch = GridLaunch(prepare_frames, s.clips * s.frames, arguments)
    return Source(framing, {"x": prepared}, [launch])


def _emphasised(s: StftSettings) -> Source:
    """The whole signal after its pre-emphasis, with zeros past each clip."""
    signal = Scratch("emphasised signal", s.real, s.clips * s.length)
    arguments = signal_arguments(s)
    arguments |= {"emphasised": signal, "preemphasis": float(s.preemphasis), "BLOCK": BLOCK}
    dense, lengths = Spec((s.clips, s.length), s.real), None if s.is_silenced else s.lengths
    framing = replace(s, signal=dense, lengths=lengths, preemphasis=0, is_silenced=False)
    launch = GridLaunch(emphasise_signal, s.clips * ceil_div(s.length, BLOCK), arguments)
    return Source(framing, {"x": signal}, [launch])


def _filtering(
    f: Features, source: Source, mels: Results, gpu: GpuProperties, registers: int
) -> list[GridLaunch]:
    """The launches from a source to the clamped log-mels."""
    assert f.filters
    s = source.framing
    schedule, real = schedule_of(s), s.real
    grid = grid_of(s, schedule, gpu, registers) if schedule else None
    frames = grid.frames if grid else STAGED_FRAMES
    tiles = ceil_div(s.frames, frames)
    peaks = None if f.dynamic_range is None else Scratch("peaks", real, s.clips * tiles)
    shared = clip_arguments(s) | mels._asdict() | {"mels": f.mels, "peaks": peaks}
    steps, bank = filterbank(f.filters, real)
    filtering = shared | bank | {"bins": s.bins, "FRAMES": frames, "MELS": MELS}
    filtering |= f.log_arguments
    transforming = source.arguments | epilogue_of(f)
    if schedule and grid:
        filtering["spectra"] = Scratch("spectra", real, grid.programs * frames * s.bins)
        steps += fused_launches(log_mel_fused, s, schedule, grid, filtering | transforming)
    else:
        filtering["spectra"] = spectra = Scratch("spectra", real, s.clips * s.frames * s.bins)
        stored = Results(spectra, s.frames * s.bins, 1, s.bins)
        steps += staged_launches(s, stored._asdict() | transforming, gpu)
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
    arguments |= NO_LOG_ARGUMENTS | {"FRAMES": STAGED_FRAMES, "MELS": MELS}
    return GridLaunch(filter_spectra, s.clips * ceil_div(s.frames, STAGED_FRAMES), arguments)


def _finishing(f: Features, out: Results) -> GridLaunch:
    """The launch that normalises the result, and fills the frames past each clip."""
    how = f.normalisation or Normalisation(centres=False, scales=False, ddof=0)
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
    source, mels = source_of(f, filtered), filtered.from_row(int(f.is_energy_first))
    steps = source.launches + _filtering(f, source, mels, gpu, registers)
    steps += [_cepstra(f, f.cepstra, filtered, out)] if f.cepstra else []
    needs_filling = s.lengths and not s.is_silenced and (f.pad_value or s.preparation)
    steps += [_finishing(f, out)] if f.normalisation or needs_filling else []
    return gpu_tiling(schedule_of(s), [*length_checks(s), *steps])
