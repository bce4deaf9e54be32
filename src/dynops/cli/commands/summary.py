"""The last lines of `dynops stft`: what a walk left out, and what a folder now mixes."""

from collections import Counter
from collections.abc import Callable, Iterator

from dynops.cli.io.corpus import OutputFolder
from dynops.cli.io.record import Kind
from dynops.core.errors import show_count

MOST_KINDS = 20  # only so many are named, since numbered files can have a suffix each


def left_out(counts: Counter[str]) -> Iterator[str]:
    """Yield the line that counts what a walk left out, if it left out anything."""
    if counts:
        named = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:MOST_KINDS]
        words = [f"{count} {kind}" for kind, count in named]
        if rest := counts.total() - sum(count for _, count in named):
            words.append(f"{rest} of other kinds")
        yield f"Left out: {', '.join(words)}."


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

    yield from line(
        "sample rates",
        lambda kind: f"{kind.rate} Hz" if kind.rate else None,
        "--resample HZ gives them one rate.",
    )
    yield from line(
        "channel counts",
        lambda kind: (
            {1: "mono", 2: "stereo"}.get(kind.channels) or show_count(kind.channels, "channel")
        ),
        "--mono gives them one channel.",
    )
    yield from line("dtypes", lambda kind: kind.dtype, "Each follows the samples of its file.")
    yield from line(
        "options",
        lambda kind: "this run's" if kind.options_id == folder.options_id else "earlier ones",
        "Remove the earlier outputs, or convert their files again.",
    )
