"""One recording, from its file to its outputs, in memory that does not grow with its length."""

import contextlib
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynops.cli.commands.analysis import Analysis
from dynops.cli.commands.options import Feature
from dynops.cli.io import plot
from dynops.cli.io.outputs import FramesFile, writing
from dynops.cli.io.recording import Recording
from dynops.cli.io.sound import mixed_down, open_recording, resampled
from dynops.core.dtypes import Array
from dynops.core.errors import FileError
from dynops.ops.spectrogram import settings as mel
from dynops.ops.spectrogram.filters import corners
from dynops.ops.spectrogram.op import LOG_MEL


class Conversion(NamedTuple):
    source: Path
    output: Path | None
    picture: Path | None


class Preparation(NamedTuple):
    sample_rate: int | None  # of a file that does not say
    resample: int | None
    mono: bool


def _prepared(source: Path, recording: Recording, how: Preparation, is_whisper: bool) -> Recording:
    recording = mixed_down(recording) if how.mono else recording
    rate = mel.WHISPER_RATE if is_whisper else how.resample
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


def _power(analysis: Analysis, frames: Array) -> Array:
    if analysis.kind is Feature.log_mel:
        factor = mel.LOG_FACTORS[analysis.mels.get("log") or "ln"]
        return np.exp(frames / factor, dtype=np.float64) if factor else frames
    return frames if analysis.kind is Feature.power else np.square(np.abs(frames), dtype=np.float64)


def _scale(analysis: Analysis, rate: int | None, rows: int) -> plot.Scale:
    s, cycles = analysis.settings, np.arange(rows) / analysis.settings.n_fft
    if analysis.kind is Feature.log_mel and rate:
        defaults = {each.name: each.default for each in LOG_MEL.prototype.attributes}
        given = {**defaults, "f_max": rate / 2, **analysis.mels}
        design = mel.MelDesign(rate, s.n_fft, *(given[name] for name in mel.MEL_DESIGN))
        cycles = corners(design)[1:-1] / rate
    return plot.Scale(
        s.n_fft // 2 - s.pad,
        min(s.hop, analysis.samples),
        rate,
        cycles,
        analysis.kind is Feature.log_mel,
    )


def convert(
    job: Conversion, how: Preparation, analysis: Analysis, advance: Callable[[float], None]
) -> dict[str, object]:
    """Returns what was done. No file is replaced until all have been written in full."""
    with open_recording(job.source, how.sample_rate) as original, contextlib.ExitStack() as pending:
        recording = _prepared(job.source, original, how, analysis.is_whisper)
        overview, saved, count, shown = plot.Overview(), None, 0, 0.0
        for frames in analysis.blocks(recording):
            count += frames.shape[-1]
            if job.output:
                saved = saved or FramesFile(pending.enter_context(writing(job.output)), frames)
                saved.append(frames)
            if job.picture:
                with np.errstate(all="ignore"):
                    overview.add(_power(analysis, frames))
            share = min(1, analysis.samples / max(recording.claimed, 1))
            advance(share - shown)
            shown = share
        if saved:
            if analysis.is_whisper:
                saved.rewrite(analysis.clamped)
            saved.close()
        if job.picture:
            s, scale = analysis.settings, _scale(analysis, recording.rate, frames.shape[-2])
            title = f"{job.source.name}: n_fft {s.n_fft}, hop {s.hop}, {analysis.window} window"
            file = pending.enter_context(writing(job.picture))
            plot.draw(overview, scale, title, file, job.picture.suffix)
            file.flush()
    return {
        "file": str(job.source),
        "samples": analysis.samples,
        "sample_rate": recording.rate,
        "channels": math.prod(frames.shape[:-2]),
        "shape": [*frames.shape[:-1], count],
        "dtype": str(frames.dtype),
        "milliseconds": round(1e3 * analysis.seconds, 3),
        "wrote": [str(path) for path in job[1:] if path],
    }
