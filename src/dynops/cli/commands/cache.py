"""`dynops cache warm | clear | info`."""

import importlib.util
import time
from typing import Annotated

import typer
from typer import Argument, Option

import dynops
from dynops.cli.io.terminal import show_facts
from dynops.compiler import cache
from dynops.core.dtypes import DType, as_dtype
from dynops.core.errors import FileError, InvalidValueError, show_bytes
from dynops.core.operator import Case, OpDef
from dynops.runtime.registry import BUILT_IN, find_operator

app = typer.Typer(no_args_is_help=True, help="Manage the compiled kernels on disk.")


def _in_dtype(work: list[tuple[OpDef, Case]], dtype: DType) -> list[tuple[OpDef, Case]]:
    """Convert the cases to a dtype, and keep those that their operators accept."""
    from dynops.kit.verify import calls, samples

    retyped = ((operator, samples.with_dtype(operator, case, dtype)) for operator, case in work)
    if not (found := [(op, case) for op, case in retyped if case and calls.is_accepted(op, case)]):
        raise InvalidValueError(f"--dtype {dtype}: none of these operators takes it.")
    return found


@app.command()
def warm(
    operators: Annotated[
        list[str] | None, Argument(help="Names or paths.", show_default="the built-in ones")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="Of the inputs; it may be repeated.", show_default="common")
    ] = None,
    gradients: Annotated[bool, Option("--gradients", help="Those of PyTorch too.")] = False,
) -> None:
    """Compile the kernels of common calls now, so that those start at once."""
    from dynops.kit.verify import calls, samples

    if gradients and not importlib.util.find_spec("torch"):
        raise InvalidValueError("--gradients needs PyTorch, which is not installed.")
    start, chosen = time.perf_counter(), [*map(find_operator, operators or BUILT_IN)]
    work = [(op, case) for op in chosen for case in (*samples.seeds(op), *op.samples.workloads)]
    if dtype:
        work = [pair for name in dtype for pair in _in_dtype(work, as_dtype(name))]
    for operator, case in work:
        dynops.plan(operator, *case.inputs, **case.attributes)
        if gradients and (not operator.definition or operator.definition.has("backward")):
            from dynops.bindings.torch.driving import run_backward

            arguments = calls.arguments_of(operator, case)
            run_backward(operator, arguments | calls.random_inputs(operator, case, 0))
    if not operators:
        from dynops.io.flac_frames import decode_frames

        decode_frames.compile()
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
