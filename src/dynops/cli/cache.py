"""`dynops cache warm | clear | info`."""

import time

import typer

import dynops
from dynops.api.registry import BUILT_IN, find_operator
from dynops.cli.terminal import show_facts
from dynops.core.errors import FileError, show_bytes
from dynops.lang import cache

app = typer.Typer(no_args_is_help=True, help="Manage the compiled kernels on disk.")


@app.command()
def warm() -> None:
    """Compile the kernels of common calls now, so that those start at once."""
    start = time.perf_counter()
    for operator in map(find_operator, BUILT_IN):
        for case in operator.cases:
            dynops.plan(operator, *case.inputs, **case.attributes)
    if cache.has_failed():
        raise FileError(f"the kernels could not be stored in {cache.folder()}.")
    seconds = time.perf_counter() - start
    typer.echo(f"{len(cache.sizes())} kernels are in {cache.folder()} ({seconds:.1f} s).")


@app.command()
def clear() -> None:
    """Delete the compiled kernels. They are compiled again when needed."""
    typer.echo(f"Deleted {cache.clear()} kernels from {cache.folder()}.")


@app.command()
def info() -> None:
    """Show where the kernels are and how much room they take."""
    sizes = cache.sizes()
    show_facts({"folder": cache.folder(), "kernels": len(sizes), "size": show_bytes(sum(sizes))})
