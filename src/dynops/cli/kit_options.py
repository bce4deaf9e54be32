"""What the kit's commands share: their arguments, tables and progress bars."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated

import typer
from typer import Argument, Option

from dynops.core.operator import Case, Operator

OperatorArgument = Annotated[
    str,
    Argument(metavar="OP", help="A built-in or installed operator, or the path of your own."),
]
CaseOption = Annotated[
    list[str] | None,
    Option("--case", help="A call, such as 'x=float32\\[3,70] eps=1e-5'. It may be repeated."),
]


def given_cases(operator: Operator, texts: Sequence[str] | None) -> list[Case]:
    from dynops.kit.calls import checked
    from dynops.kit.notation import parse_case

    cases = [parse_case(operator.prototype, text) for text in texts or ()]
    for case in cases:
        checked(operator, case)
    return cases


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column holds text. Nothing is wrapped or cut, so a case can be copied from it."""
    cells = [
        header,
        *([f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        typer.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


@contextlib.contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances the bar. No thread redraws it, which would disturb timing."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total)
        bar.refresh()
        yield lambda amount: bar.update(task, advance=amount, refresh=True)
