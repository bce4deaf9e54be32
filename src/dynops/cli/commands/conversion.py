"""One recording, from its file to its outputs, in memory that does not grow with its length."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from dynops.cli.commands.analysis import Analysis, Recipe
from dynops.cli.io import plot
from dynops.cli.io.corpus import Conversion
from dynops.cli.io.outputs import FramesFile
from dynops.cli.io.targets import Contents, Output, Rules, Source
from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.io.losses import warn
from dynops.io.recording import Recording
from dynops.io.sound import mixed_down, open_recording, resampled
from dynops.ops.audio.spectrogram.features import LOG_FACTORS, Features
from dynops.ops.audio.spectrogram.filters import MelDesign, corners
from dynops.ops.audio.spectrogram.presets import WHISPER_RATE


class Preparation(NamedTuple):
    sample_rate: int | None  # of a file that does not say
    resample: int | None
    mono: bool


@contextlib.contextmanager
def _prepared(
    source: Path, how: Preparation, is_whisper: bool
) -> Iterator[tuple[Recording, int | None]]:
    """Open a recording, mixed down and resampled as asked. Gives it with its original rate."""
    with open_recording(source) as recording:
        own_rate = recording.rate or how.sample_rate
        if how.sample_rate not in (None, own_rate):
            raise FileError(
                f"{source} has {own_rate} Hz, not --sample-rate {how.sample_rate}. Use --resample."
            )
        recording = replace(mixed_down(recording) if how.mono else recording, rate=own_rate)
        rate = WHISPER_RATE if is_whisper else how.resample
        if rate and rate != own_rate:
            if not own_rate:
                raise FileError(f"{source} does not say what its rate is. Pass --sample-rate.")
            if how.resample is None:
                warn(f"{source} is resampled from {own_rate} to {rate} Hz, for the preset.")
            recording = resampled(recording, rate)
        yield recording, own_rate


def _power(f: Features, frames: Array) -> Array:
    if factor := LOG_FACTORS[f.log]:
        return np.exp(frames / factor * (2 / f.power), dtype=np.float64)
    return frames if f.power == 2 else np.power(np.abs(frames), 2 / f.power, dtype=np.float64)


def _draw(
    analysis: Analysis,
    overview: plot.Overview,
    rate: int | None,
    rows: int,
    source: Path,
    picture: Path,
    file: BinaryIO,
) -> None:
    s, filters = analysis.features.stft, analysis.features.filters
    cycles = np.arange(rows) / s.n_fft
    if isinstance(filters, MelDesign):
        cycles = corners(filters)[1:-1] / filters.sample_rate
    scale = plot.Scale(
        s.width // 2 - s.pad, min(s.hop, analysis.samples), rate, cycles, bool(filters)
    )
    title = f"{source.name}: n_fft {s.n_fft}, hop {s.hop}, {s.window} window"
    plot.draw(overview, scale, title, file, picture.suffix)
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


def _contents(
    analysis: Analysis, frames: Array, count: int, rate: int | None, source_rate: int | None
) -> Contents:
    """What the outputs hold, if they have `count` frames like these."""
    *channels, rows, _ = frames.shape
    sides = (count, rows) if analysis.features.is_by_frame else (rows, count)
    return Contents((*channels, *sides), frames.dtype.name, rate, math.prod(channels), source_rate)


def _adopted(how: Preparation, recipe: Recipe, source: Path, outputs: list[Output]) -> list[Output]:
    """Adopt those outputs that fit. The recording is decoded only if the header does not tell."""
    with (
        warnings.catch_warnings(action="ignore"),  # a conversion would repeat them
        _prepared(source, how, recipe.is_whisper) as (recording, source_rate),
    ):
        analysis = Analysis(recipe, recording, explains=False)
        s = analysis.features.stft
        length = max(s.covered, s.shortest, 1)
        shape = (recording.channels, length) if recording.channels else (length,)
        # A little silence gives frames of the same rows and dtype.
        silence = replace(recording, blocks=iter([np.zeros(shape, recording.dtype)]))
        frames = next(Analysis(recipe, silence, explains=False).blocks())

        def adopt(output: Output, count: int) -> bool:
            output.contents = _contents(analysis, frames, count, recording.rate, source_rate)
            return output.adopt()

        count = int(s.frames_of(np.array(recording.claimed)))
        if rest := [each for each in outputs if not adopt(each, count - recipe.is_whisper)]:
            count = sum(block.shape[-1] for block in analysis.blocks())
            rest = [each for each in rest if not adopt(each, count)]
    return [each for each in outputs if each not in rest]


def convert(
    how: Preparation,
    recipe: Recipe,
    rules: Rules,
    job: Conversion,
    advance: Callable[[float], None],
    *,
    explains: bool,
) -> Report | None:
    """Make the outputs that a recording needs. Gives None if all were there already."""
    source = Path(job.source)
    state = Source.of(job.source, is_recorded=bool(rules.appenders))
    array, picture = (target and Output(target, state, rules) for target in job[1:])
    outputs = [each for each in (array, picture) if each]
    kept = [each for each in outputs if each.resume()]
    if found := [each for each in outputs if each.is_adoptable]:
        kept += _adopted(how, recipe, source, found)
    if outputs and len(kept) == len(outputs):
        advance(1)
        return None
    array, picture = (None if each in kept else each for each in (array, picture))
    report = _transform(how, recipe, source, array, picture, advance, explains)
    return report if report.wrote or not outputs else None


def _transform(
    how: Preparation,
    recipe: Recipe,
    source: Path,
    array: Output | None,
    picture: Output | None,
    advance: Callable[[float], None],
    explains: bool,
) -> Report:
    """No file is replaced until all have been written in full."""
    outputs = [each for each in (array, picture) if each]
    with (
        _prepared(source, how, recipe.is_whisper) as (recording, source_rate),
        contextlib.ExitStack() as pending,
    ):
        analysis = Analysis(recipe, recording, explains=explains)
        overview, saved, count, shown = plot.Overview(), None, 0, 0.0
        is_by_frame = analysis.features.is_by_frame
        for frames in analysis.blocks():
            count += frames.shape[-1]
            if array:
                saved = saved or FramesFile(
                    pending.enter_context(array.open()), frames, is_by_frame
                )
                saved.append(frames)
            if picture:
                with np.errstate(all="ignore"):
                    overview.add(_power(analysis.features, frames))
            share = min(1, analysis.samples / max(recording.claimed, 1))
            advance(share - shown)
            shown = share
        if saved:
            if recipe.is_whisper:
                saved.rewrite(analysis.clamped)
            saved.close()
        if picture:
            file = pending.enter_context(picture.open())
            rows = frames.shape[-2]
            _draw(analysis, overview, recording.rate, rows, source, picture.path, file)
        contents = _contents(analysis, frames, count, recording.rate, source_rate)
        for output in outputs:
            output.contents = contents
    return Report(
        str(source),
        analysis.samples,
        recording.rate,
        contents.channels,
        [*contents.shape],
        contents.dtype,
        round(1e3 * analysis.seconds, 3),
        [str(output.path) for output in outputs if output.is_written],
        analysis.explanation,
    )
