"""One recording, from its file to its outputs, in memory that does not grow with its length."""

import contextlib
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from dynops.cli.commands.analysis import Analysis, Recipe
from dynops.cli.io import plot
from dynops.cli.io.corpus import Conversion
from dynops.cli.io.outputs import FramesFile, writing
from dynops.cli.io.recording import Recording
from dynops.cli.io.sound import mixed_down, open_recording, resampled
from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.ops.spectrogram.features import LOG_FACTORS, Features
from dynops.ops.spectrogram.filters import MelDesign, corners
from dynops.ops.spectrogram.presets import WHISPER_RATE


class Preparation(NamedTuple):
    sample_rate: int | None  # of a file that does not say
    resample: int | None
    mono: bool


def _prepared(source: Path, recording: Recording, how: Preparation, is_whisper: bool) -> Recording:
    recording = mixed_down(recording) if how.mono else recording
    rate = WHISPER_RATE if is_whisper else how.resample
    if rate is None or rate == recording.rate:
        return recording
    if not recording.rate:
        raise FileError(f"{source} does not say what its rate is. Pass --sample-rate.")
    if how.resample is None:
        warnings.warn(
            f"{source} is resampled from {recording.rate} to {rate} Hz, for the preset.",
            stacklevel=1,
        )
    return resampled(recording, rate)


def _power(f: Features, frames: Array) -> Array:
    if factor := LOG_FACTORS[f.log]:
        return np.exp(frames / factor * (2 / f.power), dtype=np.float64)
    return frames if f.power == 2 else np.power(np.abs(frames), 2 / f.power, dtype=np.float64)


def _draw(
    analysis: Analysis,
    overview: plot.Overview,
    rate: int | None,
    rows: int,
    job: Conversion,
    file: BinaryIO,
) -> None:
    assert job.picture
    s, filters = analysis.features.stft, analysis.features.filters
    cycles = np.arange(rows) / s.n_fft
    if isinstance(filters, MelDesign):
        cycles = corners(filters)[1:-1] / filters.sample_rate
    scale = plot.Scale(
        s.width // 2 - s.pad, min(s.hop, analysis.samples), rate, cycles, bool(filters)
    )
    title = f"{job.source.name}: n_fft {s.n_fft}, hop {s.hop}, {s.window} window"
    plot.draw(overview, scale, title, file, job.picture.suffix)
    file.flush()


class Report(NamedTuple):
    """What was done. All but the last are the keys of its JSON."""

    file: str
    samples: int
    sample_rate: int | None
    channels: int
    shape: list[int]
    dtype: str
    milliseconds: float
    wrote: list[str]
    explanation: str


def convert(
    how: Preparation,
    recipe: Recipe,
    job: Conversion,
    advance: Callable[[float], None],
    *,
    explains: bool,
) -> Report:
    """No file is replaced until all have been written in full."""
    with open_recording(job.source, how.sample_rate) as original, contextlib.ExitStack() as pending:
        recording = _prepared(job.source, original, how, recipe.is_whisper)
        analysis = Analysis(recipe, recording, explains=explains)
        overview, saved, count, shown = plot.Overview(), None, 0, 0.0
        is_by_frame = analysis.features.is_by_frame
        for frames in analysis.blocks():
            count += frames.shape[-1]
            if job.output:
                saved = saved or FramesFile(
                    pending.enter_context(writing(job.output)), frames, is_by_frame
                )
                saved.append(frames)
            if job.picture:
                with np.errstate(all="ignore"):
                    overview.add(_power(analysis.features, frames))
            share = min(1, analysis.samples / max(recording.claimed, 1))
            advance(share - shown)
            shown = share
        *channels, rows, _ = frames.shape
        if saved:
            if recipe.is_whisper:
                saved.rewrite(analysis.clamped)
            saved.close()
        if job.picture:
            file = pending.enter_context(writing(job.picture))
            _draw(analysis, overview, recording.rate, rows, job, file)
    return Report(
        str(job.source),
        analysis.samples,
        recording.rate,
        math.prod(channels),
        [*channels, count, rows] if is_by_frame else [*channels, rows, count],
        frames.dtype.name,
        round(1e3 * analysis.seconds, 3),
        [str(path) for path in job[1:] if path],
        analysis.explanation,
    )
