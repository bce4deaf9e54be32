"""What `dynops stft` prints: each file's outcome, what was left out, and what a folder mixes."""

import json
from collections import Counter
from collections.abc import Callable, Iterator

import typer

from dynops.cli.commands.conversion import Report
from dynops.cli.commands.corpus import OutputFolder
from dynops.cli.commands.recipes import Recipe
from dynops.cli.io.record import Kind
from dynops.core.errors import show_count

MOST_KINDS = 20  # only so many are named, since numbered files can have a suffix each


def show_error(source: str, error: Exception, as_json: bool) -> None:
    message = str(error) if source in str(error) else f"{source}: {error}"
    typer.echo(f"error: {typer.format_filename(message)}", err=True)
    if as_json:
        typer.echo(json.dumps({"file": source, "error": str(error)}))


def in_json(report: Report) -> str:
    """Describe one conversion for a script."""
    return json.dumps({key: x for key, x in report._asdict().items() if key != "explanation"})


def in_words(report: Report, recipe: Recipe) -> str:
    """Describe one conversion for a person."""
    rate, samples, (rows, frames) = report.sample_rate, report.samples, report.shape[-2:]
    length = f"{samples / rate:.2f} s, {rate} Hz" if rate else f"{samples} samples"
    channels = "mono" if report.channels == 1 else f"{report.channels} channels"
    noun = "cepstra" if recipe.name == "mfcc" else "mels" if recipe.has_filters else "bins"
    nouns = ("frames", noun) if recipe.features(rate).is_by_frame else (noun, "frames")
    lines = [
        f"{report.file}: {length}, {channels}",
        f"{rows} {nouns[0]} x {frames} {nouns[1]}, {report.dtype}, in {report.milliseconds:.2f} ms",
        *(f"wrote {path}" for path in report.wrote),
    ]
    return typer.format_filename("\n".join(lines))


def left_out(counts: Counter[str]) -> Iterator[str]:
    """Yield the line that counts what a walk left out, if it left out anything."""
    if counts:
        named = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:MOST_KINDS]
        words = [f"{count} {kind}" for kind, count in named]
        if rest := counts.total() - sum(count for _, count in named):
            words.append(f"{rest} of other kinds")
        yield f"Left out: {', '.join(words)}."


def _show_rate(kind: Kind) -> str | None:
    return f"{kind.rate} Hz" if kind.rate else None


def _show_channels(kind: Kind) -> str:
    return {1: "mono", 2: "stereo"}.get(kind.channels) or show_count(kind.channels, "channel")


def mixes(folder: OutputFolder) -> Iterator[str]:
    """Yield a line for each way in which the folder's arrays differ, with an example of each."""
    record = folder.record
    record.catch_up()
    if len(kinds := record.array_kinds()) < 2:
        return
    found = ((next(record.arrays(kind.__eq__), None), kind) for kind in kinds)
    examples = sorted(((entry.output, kind) for entry, kind in found if entry), reverse=True)

    def line(what: str, describe: Callable[[Kind], str | None], way_out: str) -> Iterator[str]:
        sorts = {words: name for name, kind in examples if (words := describe(kind))}
        if len(sorts) > 1:
            in_order = sorted(sorts, key=lambda words: (len(words), words))
            listed = ", ".join(f"{words} ({sorts[words]})" for words in in_order)
            yield f"{folder.text} mixes {what}: {listed}. {way_out}"

    yield from line("sample rates", _show_rate, "--resample HZ gives them one rate.")
    yield from line("channel counts", _show_channels, "--mono gives them one channel.")
    yield from line("dtypes", lambda kind: kind.dtype, "Each follows the samples of its file.")
    yield from line(
        "options",
        lambda kind: "this run's" if kind.options_id == folder.options_id else "earlier ones",
        "Remove the earlier outputs, or convert their files again.",
    )
