"""Tables and progress bars."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import typer

REDRAW_SECONDS, LOG_SECONDS = 0.1, 10

Advance = Callable[[float], None]  # is told each further amount of work that has been done


def show_facts(facts: dict[str, object]) -> None:
    """Print names and values in two columns."""
    width = max(map(len, facts))
    for name, value in facts.items():
        typer.echo(f"{name:{width}}  {value}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column is text. Nothing is wrapped, so a case can be copied out."""
    body = ([f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows)
    cells = [header, *body]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        typer.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def _throttled(show: Callable[[float], None], seconds: float) -> Advance:
    """A function that adds up progress, and shows the total at most once in so many seconds."""
    done, due = 0.0, time.monotonic() + seconds

    def advance(amount: float) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            show(done)

    return advance


@contextlib.contextmanager
def progress(title: str, total: float, *, is_logged: bool = False) -> Iterator[Advance]:
    """Show a progress bar, and give the function that advances it.

    No thread redraws the bar, since that would disturb timing. Without a terminal there is no bar,
    but `is_logged` prints a line now and then.
    """

    def log(done: float) -> None:
        if is_logged:
            typer.echo(f"{title}: {done / total:.0%}", err=True)

    if not sys.stderr.isatty():
        yield _throttled(log, LOG_SECONDS)
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(title, total=total)
        bar.refresh()
        yield _throttled(
            lambda done: bar.update(task, completed=done, refresh=True), REDRAW_SECONDS
        )
