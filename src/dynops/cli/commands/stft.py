"""`dynops stft`."""

import enum
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dynops
from dynops.cli.commands.options import Feature
from dynops.cli.io import plot
from dynops.cli.io.outputs import JsonOption, check_output, make_folder
from dynops.cli.io.terminal import progress
from dynops.core.errors import Error, FileError, InvalidValueError

DEFAULT_N_FFT = 512


class Preset(enum.StrEnum):
    whisper = "whisper"


def _count(text: str, default: str | bool = False) -> Any:
    return Option(min=1, help=text, show_default=default)


def stft(
    files: Annotated[list[Path], Argument(help="Sound, video or .npy; '-' reads a pipe.")],
    kind: Annotated[Feature | None, Option(help="What to compute.", show_default="complex")] = None,
    preset: Annotated[Preset | None, Option(help="A model's log-mel features.")] = None,
    n_fft: Annotated[int | None, _count("Samples in a frame.", str(DEFAULT_N_FFT))] = None,
    hop_length: Annotated[int | None, _count("Samples between frames.", "n-fft / 4")] = None,
    win_length: Annotated[int | None, _count("Samples in the window.", "n-fft")] = None,
    window: Annotated[str, Option(help="hann, hamming, blackman, boxcar, ...")] = "hann",
    center: Annotated[bool, Option(help="Pad the ends, so frames are centred.")] = True,
    pad_mode: Annotated[str, Option(help="reflect, constant, replicate or circular.")] = "reflect",
    normalized: Annotated[bool, Option("--normalized", help="Divide by sqrt(n-fft).")] = False,
    n_mels: Annotated[int | None, _count("Mel filters.", "80")] = None,
    mel_scale: Annotated[str | None, Option(help="slaney or htk.", show_default="slaney")] = None,
    f_min: Annotated[float | None, Option(help="Where the filters start, in Hz.")] = None,
    f_max: Annotated[float | None, Option(help="Where they end.")] = None,
    log: Annotated[str | None, Option(help="ln, log10, db or none.", show_default="ln")] = None,
    sample_rate: Annotated[int | None, _count("The rate of a .npy file, in Hz.")] = None,
    resample: Annotated[
        int | None, Option(min=1, max=1 << 20, help="Convert to this rate.")
    ] = None,
    mono: Annotated[bool, Option("--mono", help="Average the channels.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save as .npy; for many files, a folder.")
    ] = None,
    picture: Annotated[
        Path | None, Option("--plot", help="Draw it: .png, .svg, .pdf or .jpg; or a folder.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Print the plan of one block.")] = False,
    as_json: JsonOption = False,
) -> None:
    """The short-time Fourier transform of recordings, their spectrograms, or log-mel features."""
    from dynops.cli.commands.analysis import Analysis
    from dynops.cli.commands.conversion import Conversion, Preparation, convert

    framing = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    framing |= {"center": center, "normalized": normalized, "pad_mode": pad_mode}  # type: ignore[dict-item]
    mels = {"n_mels": n_mels, "mel_scale": mel_scale, "f_min": f_min, "f_max": f_max, "log": log}
    recipe = _recipe(
        kind, preset, window, framing, {n: v for n, v in mels.items() if v is not None}, resample
    )
    Analysis(*recipe)  # a wrong option is reported once, before any file
    targets = (
        _targets(files, output, "-o", [".npy"]),
        _targets(files, picture, "--plot", plot.SUFFIXES),
    )

    failures, claimed = 0, dict[Path, Path]()
    with progress("Transforming", len(files)) as advance:
        for job in map(Conversion, files, *targets):
            try:
                _claim(claimed, *job, files)
                facts = convert(
                    job,
                    Preparation(sample_rate, resample, mono),
                    analysis := Analysis(*recipe),
                    advance,
                )
            except (Error, MemoryError) as error:
                failures += 1
                message = str(error) if str(job.source) in str(error) else f"{job.source}: {error}"
                typer.echo(f"error: {typer.format_filename(message)}", err=True)
                if as_json:
                    typer.echo(json.dumps({"file": str(job.source), "error": str(error)}))
                continue
            if explain:
                typer.echo(analysis.explanation, err=as_json)
            typer.echo(json.dumps(facts) if as_json else _in_words(facts, recipe[0]))
    if failures:
        if len(files) > 1:
            typer.echo(f"{failures} of {len(files)} files failed.", err=True)
        raise typer.Exit(1)
    if not (output or picture or as_json):
        typer.echo("Nothing was saved: pass -o FILE.npy or --plot FILE.png.", err=True)


def _recipe(
    kind: Feature | None,
    preset: Preset | None,
    window: str,
    framing: Mapping[str, Any],
    mels: Mapping[str, Any],
    resample: int | None,
) -> tuple[Feature, str, Mapping[str, Any], Mapping[str, Any], bool]:
    from dynops.ops.spectrogram.settings import WHISPER, WHISPER_RATE

    kind = kind or (Feature.log_mel if preset else Feature.complex)
    if kind is not Feature.log_mel and (preset or mels):
        option = "preset" if preset else next(iter(mels)).replace("_", "-")
        raise InvalidValueError(f"--{option} needs --kind log-mel.")
    if not preset:
        return kind, window, {**framing, "n_fft": framing["n_fft"] or DEFAULT_N_FFT}, mels, False
    # The operator knows what contradicts the preset.
    no_clips = dynops.Spec((0, WHISPER_RATE), "float32")
    rate = resample or WHISPER_RATE
    dynops.plan(
        "log_mel", no_clips, window, sample_rate=rate, preset=preset.value, **framing, **mels
    )
    own = {"n_fft": WHISPER["n_fft"], "hop_length": WHISPER["hop_length"]}
    return kind, window, own, {**mels, "log": WHISPER["log"]}, True


def _targets(
    files: Sequence[Path], path: Path | None, option: str, suffixes: Sequence[str]
) -> list[Path | None]:
    """Where each file's output goes."""
    if path is None:
        return [None] * len(files)
    if len(files) == 1 and not path.is_dir():
        check_output(path, option, suffixes, files)
        return [path]
    if path.suffix.lower() in suffixes and not path.is_dir():
        raise FileError(
            f"{option} {path} is one file, but there are {len(files)} inputs. Name a folder."
        )
    make_folder(path)
    return [path / f"{'stdin' if str(file) == '-' else file.stem}{suffixes[0]}" for file in files]


def _claim(
    claimed: dict[Path, Path],
    source: Path,
    output: Path | None,
    picture: Path | None,
    files: Sequence[Path],
) -> None:
    """No output may replace an input, or the output of another file."""
    for path in filter(None, (output, picture)):
        if path in claimed:
            raise FileError(
                f"{source} would replace {path}, the output of {claimed[path]}. Rename one."
            )
        if path.exists():
            check_output(
                path,
                "to",
                [path.suffix.lower()],
                [f for f in files if f.suffix == path.suffix or f == source],
            )
        claimed[path] = source


def _in_words(facts: Mapping[str, Any], kind: Feature) -> str:
    rate, (rows, frames) = facts["sample_rate"], facts["shape"][-2:]
    length = (
        f"{facts['samples'] / rate:.2f} s, {rate} Hz" if rate else f"{facts['samples']} samples"
    )
    channels = "mono" if facts["channels"] == 1 else f"{facts['channels']} channels"
    lines = [
        f"{facts['file']}: {length}, {channels}",
        f"{rows} {'mels' if kind is Feature.log_mel else 'bins'} x {frames} frames, "
        f"{facts['dtype']}, in {facts['milliseconds']:.2f} ms",
        *(f"wrote {path}" for path in facts["wrote"]),
    ]
    return typer.format_filename("\n".join(lines))
