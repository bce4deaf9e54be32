"""`dynops stft`."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import dynops
from dynops.cli.commands.options import DEFAULT_N_FFT
from dynops.cli.io import plot
from dynops.cli.io.naming import STANDARD_INPUT
from dynops.cli.io.outputs import JsonOption
from dynops.cli.io.record import Superseded
from dynops.cli.io.terminal import progress
from dynops.core.errors import InvalidValueError, show_count

Feature = Literal["complex", "magnitude", "power", "log-mel", "fbank", "mfcc"]
Preset = Literal["whisper", "nemo", "kaldi"]


def _count(text: str, default: str | bool = False) -> object:
    """An option that takes a positive integer."""
    return Option(min=1, help=text, show_default=default)


def stft(
    context: typer.Context,
    files: Annotated[list[Path], Argument(help="Sound, video, .npy or folders; '-' is a pipe.")],
    kind: Annotated[Feature | None, Option(help="What to compute.", show_default="complex")] = None,
    preset: Annotated[Preset | None, Option(help="A model's log-mels; Kaldi's MFCCs.")] = None,
    n_fft: Annotated[int | None, _count("Samples in a frame.", str(DEFAULT_N_FFT))] = None,
    hop_length: Annotated[int | None, _count("Samples between frames.", "n-fft / 4")] = None,
    win_length: Annotated[int | None, _count("Samples in the window.", "n-fft")] = None,
    window: Annotated[str, Option(help="hann, hamming, boxcar, 'kaiser 8', ...")] = "hann",
    center: Annotated[bool, Option(help="Pad the ends, so frames are centred.")] = True,
    pad_mode: Annotated[str, Option(help="reflect, constant, replicate or circular.")] = "reflect",
    normalized: Annotated[bool, Option("--normalized", help="Divide by sqrt(n-fft).")] = False,
    n_mels: Annotated[int | None, _count("Mel filters.", "80; Kaldi's 23")] = None,
    mel_scale: Annotated[str | None, Option(help="slaney or htk.", show_default="slaney")] = None,
    f_min: Annotated[float | None, Option(help="Where the filters start, in Hz.")] = None,
    f_max: Annotated[float | None, Option(help="Where they end.")] = None,
    log: Annotated[str | None, Option(help="ln, log10, db or none.", show_default="ln")] = None,
    power: Annotated[float | None, Option(help="Of the magnitudes.", show_default="2")] = None,
    floor: Annotated[
        float | None, Option(help="Under the logarithm.", show_default="1e-10")
    ] = None,
    offset: Annotated[float | None, Option(help="Added before the logarithm.")] = None,
    mel_norm: Annotated[bool, Option(help="Give the filters equal areas, not heights.")] = True,
    preemphasis: Annotated[float | None, Option(help="For log-mels, such as 0.97.")] = None,
    align_to_window: Annotated[
        bool, Option("--align-to-window", help="With --no-center: start the first window at 0.")
    ] = False,
    n_mfcc: Annotated[int | None, _count("Cepstral coefficients.", "20; Kaldi's 13")] = None,
    frame_length: Annotated[float | None, Option(help="Kaldi's, in ms.", show_default="25")] = None,
    frame_shift: Annotated[float | None, Option(help="Kaldi's, in ms.", show_default="10")] = None,
    snip_edges: Annotated[bool, Option(help="Kaldi's: take only the frames that fit.")] = True,
    sample_rate: Annotated[int | None, _count("The rate of a .npy file, in Hz.")] = None,
    resample: Annotated[
        int | None, Option(min=1, max=1 << 20, help="Convert to this rate.")
    ] = None,
    mono: Annotated[bool, Option("--mono", help="Average the channels.")] = False,
    pad_to: Annotated[
        float | None, Option(metavar="SECONDS", help="Add silence to a shorter recording.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="Save as .npy, or in a folder.")
    ] = None,
    picture: Annotated[
        str | None,
        Option("--plot", metavar="PATH", help="Draw it: .png, .svg, .pdf or .jpg; or a folder."),
    ] = None,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Leave out a file whose outputs are up to date.")
    ] = False,
    jobs: Annotated[
        int | None, Option(min=1, max=1024, help="Files at a time.", show_default="the threads")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Print the plan of one block.")] = False,
    as_json: JsonOption = False,
) -> None:
    """The short-time Fourier transform of recordings, their spectrograms, or their features."""
    from dynops.cli.commands import summary
    from dynops.cli.commands.conversion import Converter
    from dynops.cli.commands.corpus import Corpus, Destination
    from dynops.cli.commands.recipes import recipe_for
    from dynops.cli.commands.request import Request
    from dynops.cli.commands.workers import in_order

    request = Request.of(_typed(context), sample_rate)  # it reads the options of the features
    recipe = recipe_for(request.options)
    if picture is not None and recipe.name == "mfcc":
        raise InvalidValueError("--plot cannot draw cepstra. Draw --kind log-mel or fbank.")
    if skip_existing and output is None and picture is None:
        raise InvalidValueError("--skip-existing needs -o or --plot.")
    to = Destination("-o", output, [".npy"]), Destination("--plot", picture, plot.SUFFIXES)
    is_corpus = any(map(os.path.isdir, files))  # a line for each file would bury the errors
    with contextlib.ExitStack() as records:
        corpus = Corpus(files, to, request, skip_existing, records)
        converter = Converter(recipe, corpus.rules, sample_rate, resample, mono, pad_to, explain)
        wanted = corpus.wanted
        workers = min(jobs or dynops.get_num_threads(), len(wanted))
        # A pipe is open in this process alone.
        if any(map(_is_pipe, files)) or (len(files) == 1 and not is_corpus):
            workers = 0
        done, skipped, failures = 0, corpus.skipped, 0
        with (
            progress("Transforming", len(wanted)) as advance,
            in_order(converter.convert, wanted, workers, advance) as outcomes,
        ):
            converted = zip((job.source for job in wanted), outcomes, strict=True)
            for source, outcome in itertools.chain(converted, corpus.refused):
                if isinstance(outcome, Superseded):
                    raise outcome
                if isinstance(outcome, Exception):
                    failures += 1
                    summary.show_error(source, outcome, as_json)
                elif outcome is None:
                    skipped += 1
                else:
                    done += 1
                    if explain:
                        typer.echo(outcome.explanation, err=as_json)
                    if as_json:
                        typer.echo(summary.in_json(outcome))
                    elif not is_corpus:
                        typer.echo(summary.in_words(outcome, recipe))
        if skipped or is_corpus:
            transformed = show_count(done, "file")
            typer.echo(f"Transformed {transformed}, and skipped {skipped}.", err=as_json)
        mixes = summary.mixes(corpus.arrays) if corpus.arrays else ()
        for line in (*summary.left_out(corpus.left_out), *mixes):
            typer.echo(typer.format_filename(line), err=as_json)
    if failures:
        if (total := done + skipped + failures) > 1:
            typer.echo(f"{failures} of {total} files failed.", err=True)
        raise typer.Exit(1)
    if not (output or picture or as_json):
        typer.echo("Nothing was saved: pass -o FILE.npy or --plot FILE.png.", err=True)


def _typed(context: typer.Context) -> dict[str, object]:
    """The parameters that the command line has. Only those go before a preset's values."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {n: context.params[n] for n, x in sources.items() if x and x.name == "COMMANDLINE"}


def _is_pipe(path: Path) -> bool:
    """Whether a path is standard input, or exists and is neither a regular file nor a folder."""
    is_stored = os.path.isfile(path) or os.path.isdir(path)
    return path == STANDARD_INPUT or (os.path.exists(path) and not is_stored)
