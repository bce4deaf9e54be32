"""`dynops verify`."""

import functools
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dynops.cli.commands.options import CaseOption, OperatorArgument, given_cases
from dynops.core.errors import InvalidValueError
from dynops.runtime.registry import find_operator


def verify(
    context: typer.Context,
    source: OperatorArgument,
    case: CaseOption = None,
    table: Annotated[Path | None, Option("--cases", help="A CSV table of cases.")] = None,
    simulate: Annotated[
        bool, Option("--simulate", help="Run the kernel as plain Python, and watch its memory.")
    ] = False,
    device: Annotated[
        str | None, Option(help="Simulate on this profile: host, ascend910b or a .json file.")
    ] = None,
    precision: Annotated[
        bool, Option("--precision", help="Report the errors, and how they grow.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="Of the random shapes and data.")] = 0,
) -> None:
    """Check an operator against its reference, at the edges of its ranges and tiles."""
    from dynops.cli.commands.verify_reports import Session
    from dynops.cli.io.case_tables import read_cases
    from dynops.kit.define.devices import HOST, find_profile
    from dynops.kit.verify.verifier import Verifier

    operator = find_operator(source)
    if (simulate or device) and not operator.definition:
        raise InvalidValueError(
            f"{operator.name} has vector kernels, and only tile kernels can be simulated. "
            "For its bounds-checked build, set DYNOPS_CHECK_BOUNDS=1."
        )
    profile = find_profile(device or HOST, operator.prototype)
    cases = given_cases(operator, case)
    rows = read_cases(table, operator.prototype) if table else []
    verifier = Verifier(operator, seed, profile if simulate or device else None)
    session = Session(verifier, source, device)
    if verifier.device:
        typer.echo(f"Simulating on {profile}")
    if not verifier.device and threading.current_thread() is threading.main_thread():
        # Python would never get to see Ctrl-C while a faulty kernel loops for ever.
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.signal(number, signal.SIG_DFL)
            context.call_on_close(functools.partial(signal.signal, number, handler))
    if precision:
        session.show_precision([*cases, *(row.case for row in rows)])
    session.check_table(rows)
    if cases or rows:
        session.check_each(cases)
    else:
        session.check_generated(profile)
    if not session.conclude():
        raise typer.Exit(1)
