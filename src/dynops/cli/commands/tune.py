"""`dynops tune`."""

import time
from typing import Annotated

import typer
from typer import Option

from dynops.cli.commands.options import CaseOption, DeviceOption, OperatorArgument, timing_setup
from dynops.cli.io.terminal import progress
from dynops.core.errors import InvalidValueError
from dynops.runtime.tuned import file_for, show_choices


def tune(
    source: OperatorArgument,
    case: CaseOption = None,
    budget: Annotated[int, Option(min=1, help="Seconds, for all cases together.")] = 30,
    device: DeviceOption = "cpu",
) -> None:
    """Search an operator's tiling choices, and store the winners for later plans."""
    from dynops.kit.define.notation import show_case
    from dynops.kit.perf import tune as kit

    operator, backend, cases = timing_setup(source, case, device)
    if all(len(values) == 1 for values in operator.implementation(backend.kind).choices.values()):
        way_out = " Give its Operator some choices=." * bool(operator.definition)
        raise InvalidValueError(f"{operator.name} declares no tiling choices to search.{way_out}")
    buckets = [*{kit.bucket_of(operator, each, backend): each for each in cases}.values()]
    deadline, kept = time.monotonic() + budget, 0
    for index, each in enumerate(buckets):
        typer.echo(show_case(operator.prototype, each))
        seconds = max(0, deadline - time.monotonic()) / (len(buckets) - index)
        with progress(f"Bucket {index + 1} of {len(buckets)}", 1) as advance:
            result = kit.tune(operator, each, seconds, advance, backend)
        for choices, objection in result.rejected:
            typer.echo(f"  rejected {show_choices(choices)}: {objection}")
        verdict = "the default is the fastest"
        if result.best:
            winner = show_choices(result.best)
            verdict = f"{winner} runs at {result.speedup:.2f}x the default's speed"
            verdict += ", and is kept" if result.is_kept else ", which is within the noise"
        typer.echo(f"  of {result.tried} candidates, {verdict}")
        kept += result.is_kept
    typer.echo(f"wrote {file_for(operator.name)}" if kept else "The defaults stay.")
