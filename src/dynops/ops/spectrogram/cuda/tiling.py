"""The launches of `spectrogram` and `log_mel`."""

import math

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.core.tables import table
from dynops.ops.spectrogram.cuda.filterbank import limit_range, pack_filters
from dynops.ops.spectrogram.cuda.log_mel import epilogue_for, filter_spectra, log_mel_fused
from dynops.ops.spectrogram.filters import bands
from dynops.ops.spectrogram.settings import LOG_FACTORS, MelDesign, resolve
from dynops.ops.stft.cuda.tiling import (
    Destination,
    checked_lengths,
    framed,
    fused_arguments,
    grid_of,
    schedule_of,
    spectra_tiling,
    staged,
)
from dynops.runtime.cuda.launch import (
    Argument,
    Gpu,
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
def _bands(design: MelDesign) -> Array:
    return np.array([(first, len(taps)) for first, taps in bands(design)], np.int32).T.copy()


@table
def _taps(design: MelDesign, real: DType) -> Array:
    taps = np.zeros((max(1, _bands(design)[1].max()), design.n_mels), real)
    for mel, (_, weights) in enumerate(bands(design)):
        taps[: len(weights), mel] = weights
    return taps


def _filterbank(
    filters: MelDesign | Spec, real: DType
) -> tuple[list[GridLaunch], dict[str, Argument]]:
    """The launches that prepare it, and where it then is."""
    if isinstance(filters, MelDesign):
        return [], {"bands": _bands(filters), "taps": _taps(filters, real)}
    (mels, bins), (mel_stride, bin_stride) = filters.shape, element_strides(filters)
    bank: dict[str, Argument] = {
        "bands": Scratch("bands", np.dtype(np.int32), 2 * mels),
        "taps": Scratch("taps", real, mels * bins),
    }
    arguments = {**bank, "filters": address("filters", filters), "mels": mels, "bins": bins}
    arguments |= {"mel_stride": mel_stride, "bin_stride": bin_stride, "BLOCK": BLOCK}
    return [GridLaunch(pack_filters, mels, arguments)], bank


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu, *, registers: int) -> GpuTiling:
    f = resolve(call)
    (out,) = outputs
    s, epilogue = f.stft, epilogue_for(f.power)
    if not f.filters:
        return spectra_tiling(s, Destination.of(out, epilogue, f.power), gpu, registers)

    schedule, clips = schedule_of(s), math.prod(s.batch)
    grid = grid_of(s, schedule, gpu, registers) if schedule else None
    frames = grid.frames if grid else STAGED_FRAMES
    tiles = ceil_div(s.frames, frames)
    shared: dict[str, Argument] = {
        "out": address("out", out),
        "peaks": None if f.dynamic_range is None else Scratch("peaks", out.dtype, clips * tiles),
        "lengths": checked_lengths(s),
        "out_clip_stride": batch_stride("out", out, 2),
        "out_mel_stride": element_strides(out)[-2],
        "out_frame_stride": element_strides(out)[-1],
        "mels": f.rows,
        "frames": s.frames,
        "hop": s.hop,
        "covered": s.covered,
    }
    steps, bank = _filterbank(f.filters, out.dtype)
    filtering = shared | bank | {"bins": s.bins, "FRAMES": frames, "MELS": MELS}
    filtering |= {
        "offset": float(f.offset),
        "floor": float(f.floor),
        "log_factor": LOG_FACTORS[f.log],
    }
    if schedule and grid:
        before, arguments = fused_arguments(s, schedule, grid, epilogue, f.power)
        spectra = Scratch("spectra", out.dtype, grid.programs * frames * s.bins)
        arguments |= filtering | {"spectra": spectra}
        steps += [*before, grid.launch(log_mel_fused, arguments)]
    else:
        spectra = Scratch("spectra", out.dtype, clips * s.frames * s.bins)
        target = Destination(spectra, s.frames * s.bins, s.bins, 1, epilogue, f.power)
        steps += staged(s, target, gpu)
        steps.append(GridLaunch(filter_spectra, clips * tiles, filtering | {"spectra": spectra}))

    if f.dynamic_range is not None:
        shares = min(ceil_div(s.frames, BLOCK) * ceil_div(f.rows, LIMIT_MELS), MOST_SHARES)
        shift, factor = map(float, f.rescaling)
        limiting = {"dynamic_range": float(f.dynamic_range), "shift": shift, "factor": factor}
        limiting |= {"tiles": tiles, "shares": shares, "MELS": LIMIT_MELS, "BLOCK": BLOCK}
        steps.append(GridLaunch(limit_range, clips * shares, shared | limiting))
    return framed(s, schedule, steps)
