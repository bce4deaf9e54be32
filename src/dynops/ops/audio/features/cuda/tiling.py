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
from dynops.ops.audio.features.cuda.fused import epilogue_for, filter_spectra, log_mel_fused
from dynops.ops.audio.features.cuda.preparing import prepare_frames
from dynops.ops.audio.features.filters import Cepstra, MelDesign, bands
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features, Normalisation
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing import preparation
from dynops.ops.audio.framing.cuda.tiling import (
    Destination,
    clip_arguments,
    framed,
    fused_arguments,
    grid_of,
    schedule_of,
    signal_arguments,
    spectra_tiling,
    staged,
)
from dynops.ops.audio.framing.cuda.windows import frame_window
from dynops.ops.audio.framing.settings import StftSettings
from dynops.runtime.cuda.launch import (
    Address,
    Argument,
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    address,
    batch_stride,
    element_strides,
)

MELS = 32  # filters at a time
STAGED_FRAMES = 4  # of a tile, when the spectra are in the workspace
BLOCK, LIMIT_MELS, MOST_SHARES = 256, 8, 1024


@table
def _bands(design: MelDesign | Cepstra) -> Array:
    return np.array([(first, len(taps)) for first, taps in bands(design)], np.int32).T.copy()


@table
def _taps(design: MelDesign | Cepstra, real: DType) -> Array:
    taps = np.zeros((max(1, _bands(design)[1].max()), len(bands(design))), real)
    for mel, (_, weights) in enumerate(bands(design)):
        taps[: len(weights), mel] = weights
    return taps


def _filterbank(
    filters: MelDesign | Cepstra | Spec, real: DType
) -> tuple[list[GridLaunch], dict[str, Argument]]:
    """The launches that prepare it, and where it then is."""
    if not isinstance(filters, Spec):
        return [], {"bands": _bands(filters), "taps": _taps(filters, real)}
    (mels, bins), (mel_stride, bin_stride) = filters.shape, element_strides(filters)
    bank: dict[str, Argument] = {
        "bands": Scratch("bands", np.dtype(np.int32), 2 * mels),
        "taps": Scratch("taps", real, mels * bins),
    }
    arguments = {**bank, "filters": address("filters", filters), "mels": mels, "bins": bins}
    arguments |= {"mel_stride": mel_stride, "bin_stride": bin_stride, "BLOCK": BLOCK}
    return [GridLaunch(pack_filters, mels, arguments)], bank


class Rows(NamedTuple):
    """Features in the result or in the workspace. Strides count elements."""

    start: Address | Scratch
    clip_stride: int
    row_stride: int
    frame_stride: int
    rows: int

    def part(self, first: int, count: int) -> "Rows":
        offset = self.start.offset + first * self.row_stride * self.start.dtype.itemsize
        return self._replace(start=replace(self.start, offset=offset), rows=count)

    @property
    def arguments(self) -> dict[str, Argument]:
        names = "out", "out_clip_stride", "out_mel_stride", "out_frame_stride", "mels"
        return dict(zip(names, self, strict=True))


def _preparing(f: Features, energy: Rows, prepared: Scratch) -> GridLaunch:
    s, p = f.stft, f.stft.preparation
    assert p
    arguments = signal_arguments(s) | {
        "window": frame_window(s.window, s.width, s.width, prepared.dtype)[1],
        "prepared": prepared,
        "energy": energy.start if p.energy else None,
        "energy_clip_stride": energy.clip_stride,
        "energy_frame_stride": energy.frame_stride,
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
    return GridLaunch(prepare_frames, s.clips * s.frames, arguments)


def _side_by_side(s: StftSettings, real: DType) -> StftSettings:
    """For frames that have been prepared."""
    signal, sizes = Spec((s.clips, s.frames * s.n_fft), real), ("hop", "win_length", "covered")
    plain = replace(s, signal=signal, window="boxcar", lengths=None, pad=0, pad_mode="constant")
    return replace(plain, preparation=None, is_silenced=False, **dict.fromkeys(sizes, s.n_fft))  # type: ignore[arg-type]


def _filtering(
    f: Features, s: StftSettings, rows: Rows, gpu: GpuProperties, registers: int
) -> list[GridLaunch]:
    """From the signal to the clamped log-mels."""
    assert f.filters
    schedule, real = schedule_of(s), rows.start.dtype
    grid = grid_of(s, schedule, gpu, registers) if schedule else None
    frames = grid.frames if grid else STAGED_FRAMES
    tiles, (epilogue, power) = ceil_div(s.frames, frames), epilogue_for(f.power, f.epsilon)
    peaks = None if f.dynamic_range is None else Scratch("peaks", real, s.clips * tiles)
    shared = clip_arguments(s) | rows.arguments | {"peaks": peaks}
    steps, bank = _filterbank(f.filters, real)
    filtering = shared | bank | {"bins": s.bins, "FRAMES": frames, "MELS": MELS}
    filtering |= {"offset": float(f.offset), "floor": float(f.floor)}
    filtering |= {"log_factor": LOG_FACTORS[f.log]}
    if schedule and grid:
        before, arguments = fused_arguments(s, schedule, grid, epilogue, power)
        spectra = Scratch("spectra", real, grid.programs * frames * s.bins)
        steps += [*before, grid.launch(log_mel_fused, arguments | filtering | {"spectra": spectra})]
    else:
        spectra = Scratch("spectra", real, s.clips * s.frames * s.bins)
        steps += staged(s, Destination(spectra, s.frames * s.bins, s.bins, 1, epilogue, power), gpu)
        steps.append(GridLaunch(filter_spectra, s.clips * tiles, filtering | {"spectra": spectra}))
    if f.dynamic_range is not None:
        shares = min(ceil_div(s.frames, BLOCK) * ceil_div(f.mels, LIMIT_MELS), MOST_SHARES)
        shift, factor = map(float, f.rescaling)
        limiting = {"dynamic_range": float(f.dynamic_range), "shift": shift, "factor": factor}
        limiting |= {"tiles": tiles, "shares": shares, "MELS": LIMIT_MELS, "BLOCK": BLOCK}
        steps.append(GridLaunch(limit_range, s.clips * shares, shared | limiting))
    return steps


def _cepstra(s: StftSettings, cepstra: Cepstra, mels: Rows, out: Rows) -> GridLaunch:
    """The cosine transform is one more bank of filters, with no logarithm."""
    arguments = clip_arguments(s) | out.arguments | _filterbank(cepstra, out.start.dtype)[1]
    arguments |= {"spectra": mels.start, "bins": mels.rows, "peaks": None}
    arguments |= dict.fromkeys(("offset", "floor", "log_factor"), 0.0)
    arguments |= {"FRAMES": STAGED_FRAMES, "MELS": MELS}
    return GridLaunch(filter_spectra, s.clips * ceil_div(s.frames, STAGED_FRAMES), arguments)


def _finishing(f: Features, out: Rows) -> GridLaunch:
    how = f.normalisation or Normalisation(False, False, 0)
    arguments = (
        clip_arguments(f.stft) | out.arguments | {n: int(v) for n, v in how._asdict().items()}
    )
    arguments |= {"pad_value": float(f.pad_value), "BLOCK": BLOCK}
    return GridLaunch(finish_clips, f.stft.clips * out.rows, arguments)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, registers: int) -> GpuTiling:
    f = resolve(call)
    s, spec, real = f.stft, f.by_rows(outputs[0]), outputs[0].dtype
    if not f.filters:
        return spectra_tiling(s, Destination.of(spec, *epilogue_for(f.power, 0)), gpu, registers)

    *_, row_stride, frame_stride = element_strides(spec)
    clip_stride = batch_stride("out", spec, 2)
    out = rows = Rows(address("out", spec), clip_stride, row_stride, frame_stride, f.rows)
    if f.cepstra:
        size = s.frames * f.filtered_rows
        waiting = Scratch("log-mels", real, s.clips * size)
        rows = Rows(waiting, size, 1, f.filtered_rows, f.filtered_rows)
    if s.preparation:
        prepared = Scratch("prepared frames", real, s.clips * s.frames * s.n_fft)
        is_after_energy = bool(f.energy) and f.is_energy_first
        energy, mels = (
            rows.part(0 if is_after_energy else f.mels, 1),
            rows.part(is_after_energy, f.mels),
        )
        steps = [_preparing(f, energy, prepared)]
        for launch in _filtering(f, _side_by_side(s, real), mels, gpu, registers):
            steps.append(launch._replace(arguments={**launch.arguments, "x": prepared}))
    else:
        steps = _filtering(f, s, rows, gpu, registers)
    steps += [_cepstra(s, f.cepstra, rows, out)] if f.cepstra else []
    needs_filling = s.lengths and not s.is_silenced and (f.pad_value or s.preparation)
    steps += [_finishing(f, out)] if f.normalisation or needs_filling else []
    return framed(s, schedule_of(s), steps)
