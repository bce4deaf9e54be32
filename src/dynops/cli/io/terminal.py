"""Tables and progress bars."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import typer

REDRAW_SECONDS, LOG_SECONDS = 0.1, 10


def show_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        typer.echo(f"{name:{width}}  {value}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column holds text. Nothing is wrapped or cut, so a case can be copied from it."""
    cells = [
        header,
        *([f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        typer.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def _logging(title: str, total: float) -> Callable[[float], None]:
    done, due = 0.0, time.monotonic() + LOG_SECONDS

    def advance(amount: float) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + LOG_SECONDS
            typer.echo(f"{title}: {done / total:.0%}", err=True)

    return advance


@contextlib.contextmanager
def progress(
    title: str, total: float, *, is_logged: bool = False
) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances the bar. No thread redraws it, which would disturb timing.

    With no terminal there is none, or if `is_logged` a line now and then.
    """
    if not sys.stderr.isatty():
        yield _logging(title, total) if is_logged else lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(title, total=total)
        bar.refresh()
        due = time.monotonic()

        def advance(amount: float) -> None:
            nonlocal due
            if is_due := time.monotonic() >= due:
                due = time.monotonic() + REDRAW_SECONDS
            bar.update(task, advance=amount, refresh=is_due)

        yield advance
