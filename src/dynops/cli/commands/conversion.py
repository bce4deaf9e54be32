"""Converting one recording into its outputs, in memory that does not grow with its length."""

import contextlib
import itertools
import math
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynops.cli.commands.analysis import Analysis
from dynops.cli.commands.corpus import Conversion
from dynops.cli.commands.recipes import Recipe
from dynops.cli.commands.whole_clip import last_step
from dynops.cli.io import plot
from dynops.cli.io.naming import STANDARD_INPUT
from dynops.cli.io.outputs import FramesFile
from dynops.cli.io.targets import Contents, Output, Rules, Source
from dynops.cli.io.terminal import Advance
from dynops.core.dtypes import Array
from dynops.core.errors import FileError, warn
from dynops.io.recording import Recording
from dynops.io.sound import mixed_down, open_recording, padded
from dynops.ops.audio.features.filters import MelDesign, corners
from dynops.ops.audio.features.pipeline import LOG_FACTORS, Features
from dynops.ops.audio.resample.streaming import resampled


def _power(features: Features, frames: Array) -> Array:
    """Undo the features' logarithm and exponent, which leaves the power that a plot shows."""
    exponent = 2 / features.power
    if factor := LOG_FACTORS[features.log]:
        return np.exp(frames / factor * exponent, dtype=np.float64)
    return frames if exponent == 1 else np.power(np.abs(frames), exponent, dtype=np.float64)


def _scale(analysis: Analysis, rate: int | None, rows: int) -> plot.Scale:
    """The axes of a recording's picture."""
    framing, filters = analysis.features.stft, analysis.features.filters
    cycles = np.arange(rows) / framing.n_fft
    if isinstance(filters, MelDesign):
        cycles = corners(filters)[1:-1] / filters.sample_rate
    first_centre = framing.width // 2 - framing.pad
    return plot.Scale(first_centre, min(framing.hop, analysis.samples), rate, cycles, bool(filters))


class Report(NamedTuple):
    """What one conversion did. All its fields but the last are the keys of `--json`."""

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


@dataclass(frozen=True)
class Converter:
    """How a run converts each of its recordings. Every worker has a copy."""

    recipe: Recipe
    rules: Rules
    sample_rate: int | None  # for a file that states none
    resample: int | None
    mono: bool
    pad_to: float | None  # in seconds
    explains: bool

    def convert(self, job: Conversion, advance: Advance) -> Report | None:
        """Make the outputs that a recording needs. Returns None if all were there already."""
        source = Path(job.source)
        state = Source.of(job.source, is_recorded=bool(self.rules.appenders))
        array, picture = (target and Output(target, state, self.rules) for target in job[1:])
        outputs = [each for each in (array, picture) if each]
        kept = [each for each in outputs if each.resume()]
        if found := [each for each in outputs if each.is_adoptable]:
            kept += self._adopt(source, found)
        if outputs and len(kept) == len(outputs):
            advance(1)
            return None
        array, picture = (None if each in kept else each for each in (array, picture))
        report = self._transform(source, array, picture, advance)
        return report if report.wrote or not outputs else None

    @contextlib.contextmanager
    def _open(self, source: Path) -> Iterator[tuple[Recording, int | None]]:
        """Open a recording, mixed down, resampled and padded. Gives it with its original rate."""
        pipe = sys.stdin.buffer if source == STANDARD_INPUT else None
        if pipe and pipe.isatty():
            raise FileError("'-' reads standard input, but nothing is piped to it.")
        with open_recording(source, pipe) as recording:
            own, stated = recording.rate or self.sample_rate, self.sample_rate
            if stated not in (None, own):
                raise FileError(
                    f"{source} has {own} Hz, not --sample-rate {stated}. Use --resample."
                )
            recording = replace(mixed_down(recording) if self.mono else recording, rate=own)
            rate = self.resample or self.recipe.rate
            if (rate or self.pad_to) and not own:
                raise FileError(f"{source} does not say what its rate is. Pass --sample-rate.")
            if rate and rate != own:
                if self.resample is None:
                    warn(f"{source} is resampled from {own} to {rate} Hz, for the preset.")
                recording = resampled(recording, rate)
            if self.pad_to and recording.rate:
                recording = padded(recording, round(self.pad_to * recording.rate))
            yield recording, own

    def _adopt(self, source: Path, outputs: list[Output]) -> list[Output]:
        """Adopt and return the outputs that have the right shape and dtype.

        The recording is decoded only if the length in its header does not fit them. No shape shows
        which resampler made an output, so one that needs it is left to be compared with a new one.
        """
        with (
            warnings.catch_warnings(action="ignore"),  # a conversion would repeat them
            self._open(source) as (recording, source_rate),
        ):
            if recording.rate != source_rate:
                return []
            analysis = Analysis(self.recipe, recording)
            framing = analysis.features.stft
            length = max(framing.covered, framing.shortest, 1)
            shape = (recording.channels, length) if recording.channels else (length,)
            # A little silence gives frames of the same rows and dtype.
            silence = replace(recording, read=lambda *_: iter([np.zeros(shape, recording.dtype)]))
            frames = next(Analysis(self.recipe, silence).blocks())

            def adopt(output: Output, count: int) -> bool:
                output.contents = _contents(analysis, frames, count, recording.rate, source_rate)
                return output.adopt()

            count = int(framing.count_frames(np.array(recording.claimed)))
            if rest := [each for each in outputs if not adopt(each, count)]:
                count = sum(block.shape[-1] for block in analysis.blocks())
                rest = [each for each in rest if not adopt(each, count)]
        return [each for each in outputs if each not in rest]

    def _transform(
        self, source: Path, array: Output | None, picture: Output | None, advance: Advance
    ) -> Report:
        """Compute and write the outputs. No file is replaced until all are written in full."""
        outputs = [each for each in (array, picture) if each]
        with self._open(source) as (recording, source_rate), contextlib.ExitStack() as pending:
            analysis = Analysis(self.recipe, recording, explains=self.explains)
            features, blocks = analysis.features, analysis.blocks()
            first = next(blocks)
            overview, saved, step, count, shown = plot.Overview(), None, None, 0, 0.0
            if array:
                saved = FramesFile(pending.enter_context(array.open()), first, features.is_by_frame)
                step = last_step(features, first)
            for frames in itertools.chain([first], blocks):
                count += frames.shape[-1]
                if saved:
                    saved.append(frames)
                if step:
                    step.add(frames)
                if picture:
                    with np.errstate(all="ignore"):
                        overview.add(_power(features, frames))
                share = min(1, analysis.samples / max(recording.claimed, 1))
                advance(share - shown)
                shown = share
            if saved:
                if step:
                    saved.rewrite(step.apply)
                saved.close()
            if picture:
                file, stft = pending.enter_context(picture.open()), features.stft
                title = f"{source.name}: n_fft {stft.n_fft}, hop {stft.hop}, {stft.window} window"
                scale = _scale(analysis, recording.rate, first.shape[-2])
                plot.draw(overview, scale, title, file, picture.path.suffix)
                file.flush()
            contents = _contents(analysis, first, count, recording.rate, source_rate)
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
