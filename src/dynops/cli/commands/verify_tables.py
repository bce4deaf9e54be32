"""The tables that `dynops verify` prints for `--precision` and for `--simulate`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import typer

from dynops.cli.io.terminal import show_table
from dynops.core.errors import show_bytes
from dynops.core.operator import Case
from dynops.kit.define.devices import Profile
from dynops.kit.define.notation import show_case
from dynops.kit.verify import precision, samples
from dynops.kit.verify.simulation import Simulation
from dynops.kit.verify.verifier import Verifier

SHOWN_CORES = 16
ERROR_COLUMNS = "output", "absolute", "relative", "ulp", "worst at", "overall", "baseline"


def show_errors(verifier: Verifier, given: Sequence[Case]) -> None:
    """Print the errors of these cases or else the seeds, and their growth with a reduced length."""
    operator = verifier.operator
    cases, shown = given or samples.seeds(operator), partial(show_case, operator.prototype)
    typer.echo("The greatest error of any element; then the overall one, in epsilons:")
    found = [(shown(case), *row) for case in cases for row in precision.measure(verifier, case)]
    show_table(["case", *ERROR_COLUMNS], found)
    for case in given or cases[:1]:
        name, series = precision.growing(operator, case)
        errors = {n: precision.measure(verifier, each) for n, each in series.items()}
        if rows := [(n, *row) for n, each in errors.items() for row in each]:
            typer.echo(f"\nAs {name} grows, from {shown(case)}:")
            show_table([name, *ERROR_COLUMNS], rows)
        overall = {n: max(row.overall for row in each) for n, each in errors.items() if each}
        if (power := precision.growth_exponent(overall)) is not None:
            typer.echo(f"The overall error grows about as length^{power:.2f}.")
    typer.echo()


def show_load(profile: Profile, simulations: Sequence[tuple[str, Simulation]]) -> None:
    """Print each buffer's peak, and each core's load in the largest of these named simulations."""
    for name, capacity, _ in profile._loads({}):
        peak = max(simulation.buffer_bytes[name] for _, simulation in simulations)
        typer.echo(f"Buffer peak: {show_bytes(peak)} of {show_bytes(capacity)} ({name}).")
    totals = [(sum(s.by_core, Counter[str]()), case, s) for case, s in simulations]
    total, case, simulation = max(totals, key=lambda each: (each[0]["tiles"], each[0]["read"]))
    typer.echo(
        f"With {case}, the tiles read {show_bytes(total['read'])} and write "
        f"{show_bytes(total['written'])}. Dealt to the cores in turn:"
    )
    rows = [
        (core, x["tiles"], show_bytes(x["read"]), show_bytes(x["written"]), x["operations"])
        for core, x in enumerate(simulation.by_core[:SHOWN_CORES])
    ]
    show_table(["core", "tiles", "read", "written", "operations"], rows)
