"""The STFT's tiles, with the buffers and steps that the epilogue needs."""

import math
from dataclasses import dataclass

from dynops.core.device import Device
from dynops.core.dtypes import compute_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides, ceil_div, odd_lines
from dynops.core.workspace import Region
from dynops.ops.audio.features.cpu.filterbank import BAND_BYTES
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import StftTiling, filling_steps, framed
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.tiling import Step

FRAMES_PER_NANOSECOND = 4  # of one row, in each pass of the clamp
SHARE_FRAMES = 512  # of a tile of the cosine transform
# The places of `lengths` and of the output among each operator's operands.
OPERANDS = {"spectrogram": (2, 3), "log_mel": (2, 4), "mfcc": (2, 4), "fbank": (1, 2)}


@dataclass(frozen=True)
class Route:
    """How the levels travel. It never changes their bits."""

    from_lanes: bool  # a bundle leaves them as columns; any other transform as rows
    by_columns: bool
    group: int  # frames that are transformed at once
    spectrum_pitch: int
    row_pitch: int
    prepared_pitch: int


@dataclass(frozen=True, kw_only=True)
class FeatureTiling(StftTiling):
    features: Features
    route: Route
    waiting: Spec | None  # log-mels in the workspace, if they must be clamped before their DCT
    shares: int


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> FeatureTiling:
    features = resolve(call)
    output, s, real = (
        features.by_rows(outputs[0]),
        features.stft,
        compute_dtype(features.stft.signal.dtype),
    )
    schedule = choose_schedule("auto", s.n_fft, s.is_real, real, device, True)
    layout = BinLayout(output.strides[-2] if features.rows > 1 else real.itemsize, 0, parts=1)
    lanes, size = schedule.vector.lanes, real.itemsize

    from_lanes = schedule.is_bundle and s.bins == schedule.bins
    by_columns = from_lanes or bool(features.filters) or layout.stride != size
    per_tile = lanes if by_columns else schedule.frames_per_tile
    padded = ceil_div(s.bins, lanes) * lanes
    group = min(per_tile, schedule.frames_per_tile)
    pitches = (odd_lines(count * size) for count in (2 * s.bins, padded, s.n_fft + lanes))
    route = Route(from_lanes, by_columns, group, *pitches)
    sizes = {
        "prepared": bool(s.preparation) * (lanes + 1) * route.prepared_pitch,
        "spectra": (not from_lanes) * group * route.spectrum_pitch,
        "levels by frame": (by_columns and not from_lanes) * lanes * route.row_pitch,
        "levels": by_columns * padded * lanes * size,
        "filtered": bool(features.filters) * (features.filtered_rows + lanes) * lanes * size,
        "cepstra": bool(features.cepstra) * features.rows * lanes * size,
    }
    epilogue = [f"take the magnitude of {s.bins} bins, to the power {features.power:g}"]
    epilogue += [f"apply {features.mels} filters; log: {features.log}"] * bool(features.filters)
    waits = bool(features.cepstra) and features.dynamic_range is not None
    epilogue += [f"take {features.rows} cepstra"] * (bool(features.cepstra) and not waits)
    buffers = [Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items() if nbytes]
    is_linear = features.power == 1 and not features.filters
    fields = framed(s, schedule, output, layout, per_tile, epilogue, buffers, is_linear=is_linear)

    window, transform = fields["steps"]
    steps, shared, threads = [window, transform], [], transform.threads
    waiting, shares, rows = None, ceil_div(s.frames, SHARE_FRAMES), features.filtered_rows
    frames = math.prod(s.batch) * s.result_frames / s.clips  # in the average clip
    if isinstance(features.filters, Spec):
        steps.insert(1, Step("filters", f"{rows} filters", 1, features.filters.size))
        shared.append(Region("filter bank", rows * BAND_BYTES + features.filters.size * size))
    if features.dynamic_range is not None:
        nanoseconds = frames / FRAMES_PER_NANOSECOND
        steps += [
            Step(name, "1 row", s.clips * rows, nanoseconds, threads) for name in ("peaks", "clamp")
        ]
        shared.append(Region("peaks", s.clips * rows * size))
    if waits:
        *batch, frame, row = c_strides((*s.batch, s.result_frames, rows), size)
        waiting = Spec((*s.batch, rows, s.result_frames), real, (*batch, row, frame))
        shared.append(Region("log-mels", waiting.nbytes + lanes * size))
        nanoseconds = frames / shares * rows * features.rows / lanes
        steps.append(Step("cepstra", "a run of frames", s.clips * shares, nanoseconds, threads))
    steps += filling_steps(s, output, device)
    if features.normalisation:
        groups, nanoseconds = ceil_div(features.rows, lanes // 2), frames * lanes
        steps.append(
            Step("normalise", f"{lanes // 2} rows", s.clips * groups, nanoseconds, threads)
        )
    fields |= {"steps": tuple(steps), "regions": (*fields["regions"], *shared)}
    fields["lengths_operand"], fields["output_operand"] = OPERANDS[s.operator]
    return FeatureTiling(**fields, features=features, route=route, waiting=waiting, shares=shares)
