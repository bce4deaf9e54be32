"""`dynops verify`."""

import functools
import math
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dynops.cli.commands.options import CaseOption, OperatorArgument, chosen_device, given_cases
from dynops.core.errors import InvalidValueError
from dynops.runtime.cpu.program import CPU
from dynops.runtime.devices import GPU_NAME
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
        str | None,
        Option(help="Run on cuda or cuda:N; or simulate on host, ascend910b or a .json profile."),
    ] = None,
    precision: Annotated[
        bool, Option("--precision", help="Report the errors, and how they grow.")
    ] = False,
    mutate: Annotated[
        bool, Option("--mutate", help="Plant small bugs in the kernel, and list those not caught.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="Of the random shapes and data.")] = 0,
    budget: Annotated[
        int | None, Option(min=1, help="Seconds, after which it starts no more cases.")
    ] = None,
) -> None:
    """Check an operator against its reference, at the edges of its ranges and tiles."""
    from dynops.cli.commands.verify_mutants import show_mutants
    from dynops.cli.commands.verify_reports import FAILED, Session
    from dynops.cli.io.case_tables import read_cases
    from dynops.kit.define.devices import HOST, find_profile, gpu_profile
    from dynops.kit.verify.edges import EdgeFinder
    from dynops.kit.verify.guards import gpu_of
    from dynops.kit.verify.verifier import Verifier

    operator = find_operator(source)
    backend = chosen_device(operator, device) if device and GPU_NAME.fullmatch(device) else CPU
    if simulate and backend is not CPU:
        raise InvalidValueError(
            "--simulate is for tile kernels. For Triton's, set TRITON_INTERPRET=1."
        )
    simulate |= bool(device) and backend is CPU
    if simulate and not operator.definition:
        raise InvalidValueError(
            f"{operator.name} has vector kernels, and only tile kernels can be simulated. "
            "For its bounds-checked build, set DYNOPS_CHECK_BOUNDS=1."
        )
    if mutate and (simulate or backend is not CPU or not operator.definition):
        raise InvalidValueError(
            "--mutate is for an Operator's own tile kernels, compiled for the CPU."
        )
    if gpu := gpu_of(backend):
        profile = gpu_profile(gpu.properties)
        finder = EdgeFinder(operator, profile, gpu.is_interpreted, gpu.properties)
    else:
        profile = find_profile(device or HOST, operator.prototype)
        finder = EdgeFinder(operator, profile, simulate, None)
    cases = given_cases(operator, case)
    rows = read_cases(table, operator.prototype) if table else []
    verifier = Verifier(operator, seed, profile if simulate else None, backend)
    words = [source, *["--simulate"] * simulate, *(["--device", device] if device else [])]
    words += ["--seed", str(seed)] if seed else []
    session = Session(verifier, finder, words, budget or math.inf)
    if simulate:
        typer.echo(f"Simulating on {profile}")
    elif threading.current_thread() is threading.main_thread():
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
        session.check_generated()
    if (code := session.conclude()) != FAILED and mutate:
        show_mutants(verifier, session.report, session.deadline)
    if code:
        raise typer.Exit(code)
