"""The tiling of a feature operator: the framing's, with the buffers and steps that follow."""

import math
from dataclasses import dataclass, replace

from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, odd_lines, round_up
from dynops.core.workspace import Region
from dynops.ops.audio.features.cpu.filterbank import BAND_BYTES
from dynops.ops.audio.features.pipeline import Features
from dynops.ops.audio.features.settings import resolve
from dynops.ops.audio.framing.cpu.strategies import choose_schedule
from dynops.ops.audio.framing.cpu.tiling import FrameTiling, filling_steps, frame_tiling
from dynops.ops.audio.framing.settings import StftSettings
from dynops.ops.fourier.cpu.stages import BinLayout
from dynops.runtime.cpu.tiling import Step

FRAMES_PER_NANOSECOND = 4  # the speed along one row, in each pass of the clamp
SHARE_FRAMES = 512  # the frames in a tile of the second pass


@dataclass(frozen=True)
class Route:
    """How a tile's levels pass through the scratch. The route never changes their bits."""

    from_lanes: bool  # whether the FFT has a frame in each lane, and so leaves columns itself
    by_columns: bool  # whether the levels become columns on their way to the output
    group: int  # frames that are transformed at once
    spectrum_pitch: int  # bytes from one frame's spectrum to the next
    row_pitch: int  # likewise for its levels
    prepared_pitch: int  # and for its samples after Kaldi's preparation


@dataclass(frozen=True, kw_only=True)
class FeatureTiling(FrameTiling):
    """The framing's tiling, with the pipeline that follows each transform."""

    features: Features
    route: Route
    waiting: Spec | None = None  # log-mels in the workspace, if a clamp comes before their DCT
    shares: int = 0  # the tiles of the second pass in each clip


def pitches_of(s: StftSettings, lanes: int) -> list[int]:
    """The pitches of a `Route`."""
    counts = 2 * s.bins, round_up(s.bins, lanes), s.n_fft + lanes
    return [odd_lines(count * s.real.itemsize) for count in counts]


def buffer_sizes(f: Features, route: Route, lanes: int) -> dict[str, int]:
    """The bytes of scratch that the stages around the FFT need, by name."""
    s, column = f.stft, lanes * f.stft.real.itemsize
    return {
        "prepared": bool(s.preparation) * (lanes + 1) * route.prepared_pitch,
        "spectra": (not route.from_lanes) * route.group * route.spectrum_pitch,
        "levels by frame": (route.by_columns and not route.from_lanes) * lanes * route.row_pitch,
        "levels": route.by_columns * round_up(s.bins, lanes) * column,
        "filtered": bool(f.filters) * (f.filtered_rows + lanes) * column,
        "cepstra": bool(f.cepstra) * f.rows * column,
    }


def per_thread(sizes: dict[str, int]) -> list[Region]:
    """A region of each thread's scratch for each size that is not 0."""
    return [Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items() if nbytes]


def own_bank(f: Features) -> tuple[list[Step], list[Region]]:
    """The step that packs any filters of the caller's into a bank, and the region for that."""
    if not isinstance(f.filters, Spec):
        return [], []
    bank = Region("filter bank", f.mels * BAND_BYTES + f.filters.size * f.stft.real.itemsize)
    return [Step("filters", f"{f.mels} filters", 1, f.filters.size)], [bank]


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> FeatureTiling:
    f = resolve(call)
    s, output = f.stft, f.by_rows(outputs[0])
    schedule = choose_schedule("auto", s.n_fft, s.is_real, s.real, device, True)
    lanes, size = schedule.vector.lanes, s.real.itemsize
    layout = BinLayout(output.strides[-2] if f.rows > 1 else size, 0, parts=1)

    from_lanes = schedule.is_bundle and s.bins == schedule.bins
    by_columns = from_lanes or bool(f.filters) or layout.stride != size
    per_tile = lanes if by_columns else schedule.frames_per_tile
    group = min(per_tile, schedule.frames_per_tile)
    route = Route(from_lanes, by_columns, group, *pitches_of(s, lanes))
    epilogue = [f"take the magnitude of {s.bins} bins, to the power {f.power:g}"]
    epilogue += [f"apply {f.mels} filters; log: {f.log}"] * bool(f.filters)
    waits = bool(f.cepstra) and f.dynamic_range is not None
    epilogue += [f"take {f.rows} cepstra"] * (bool(f.cepstra) and not waits)
    buffers = per_thread(buffer_sizes(f, route, lanes))
    is_linear = f.power == 1 and not (f.filters or f.epsilon)
    base = frame_tiling(
        s, schedule, output, layout, per_tile, epilogue, buffers, is_linear=is_linear
    )

    (window, transform), (packing, shared) = base.steps, own_bank(f)
    steps, threads = [window, *packing, transform], transform.threads
    waiting, shares, rows = None, ceil_div(s.frames, SHARE_FRAMES), f.filtered_rows
    frames = math.prod(s.batch) * s.result_frames / s.clips  # in the average clip
    if f.dynamic_range is not None:
        nanoseconds = frames / FRAMES_PER_NANOSECOND
        for name in ("peaks", "clamp"):
            steps.append(Step(name, "1 row", s.clips * rows, nanoseconds, threads))
        shared.append(Region("peaks", s.clips * rows * size))
    if waits:
        waiting = s.frame_major(rows, s.real)
        shared.append(Region("log-mels", waiting.nbytes + lanes * size))
        nanoseconds = frames / shares * rows * f.rows / lanes
        steps.append(Step("cepstra", "a run of frames", s.clips * shares, nanoseconds, threads))
    steps += filling_steps(s, output, device)
    if f.normalisation:
        tiles = s.clips * ceil_div(f.rows, lanes // 2)
        steps.append(Step("normalise", f"{lanes // 2} rows", tiles, frames * lanes, threads))
    base = replace(base, steps=tuple(steps), regions=(*base.regions, *shared))
    return FeatureTiling(**vars(base), features=f, route=route, waiting=waiting, shares=shares)
