"""The STFT's tiles, with the buffers and steps that the epilogue needs."""

import math
from dataclasses import dataclass

from dynops.core.device import Device
from dynops.core.dtypes import compute_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.ops.spectrogram.cpu.filterbank import BAND_BYTES
from dynops.ops.spectrogram.settings import Features, resolve
from dynops.ops.stft.cpu.strategies import choose_schedule
from dynops.ops.stft.cpu.tiling import StftTiling, framed
from dynops.runtime.cpu.tiling import Region, Step

FRAMES_PER_NANOSECOND = 4  # of one row, in each pass of the clamp


@dataclass(frozen=True)
class Route:
    """How the levels travel. It never changes their bits."""

    from_lanes: bool  # a bundle leaves them as columns; any other transform as rows
    by_columns: bool
    group: int  # frames that are transformed at once
    spectrum_pitch: int
    row_pitch: int


@dataclass(frozen=True)
class FeatureTiling(StftTiling):
    features: Features
    route: Route


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> FeatureTiling:
    features, (output,) = resolve(call), outputs
    s, real = features.stft, compute_dtype(features.stft.signal.dtype)
    schedule = choose_schedule("auto", s.n_fft, s.is_real, real, device, True)
    layout = BinLayout(output.strides[-2] if features.rows > 1 else real.itemsize, imag_offset=0)
    lanes, size = schedule.vector.lanes, real.itemsize

    from_lanes = schedule.is_bundle and s.bins == schedule.bins
    by_columns = from_lanes or bool(features.filters) or layout.stride != size
    per_tile = lanes if by_columns else schedule.frames_per_tile
    padded = ceil_div(s.bins, lanes) * lanes
    group = min(per_tile, schedule.frames_per_tile)
    route = Route(
        from_lanes, by_columns, group, odd_lines(2 * s.bins * size), odd_lines(padded * size)
    )
    sizes = {
        "spectra": (not from_lanes) * group * route.spectrum_pitch,
        "levels by frame": (by_columns and not from_lanes) * lanes * route.row_pitch,
        "levels": by_columns * padded * lanes * size,
        "filtered": bool(features.filters) * features.rows * lanes * size,
    }
    epilogue = [f"take the magnitude of {s.bins} bins, to the power {features.power:g}"]
    epilogue += [f"apply {features.rows} filters; log: {features.log}"] * bool(features.filters)
    buffers = [Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items() if nbytes]
    is_linear = features.power == 1 and not features.filters
    fields = framed(s, schedule, output, layout, per_tile, epilogue, buffers, is_linear=is_linear)

    window, transform = fields["steps"]
    steps, shared = [window, transform], []
    if isinstance(features.filters, Spec):
        steps.insert(1, Step("filters", f"{features.rows} filters", 1, features.filters.size))
        shared.append(
            Region("filter bank", features.rows * BAND_BYTES + features.filters.size * size)
        )
    if features.dynamic_range is not None:
        rows, nanoseconds = math.prod(s.batch) * features.rows, s.frames / FRAMES_PER_NANOSECOND
        steps += [
            Step(name, "1 row", rows, nanoseconds, transform.threads) for name in ("peaks", "clamp")
        ]
        shared.append(Region("peaks", rows * size))
    fields |= {"steps": tuple(steps), "regions": (*fields["regions"], *shared)}
    return FeatureTiling(**fields, features=features, route=route)
