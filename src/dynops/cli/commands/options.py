"""The arguments that commands share. `--help` must not import an operator."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option, echo

from dynops.core.operator import Case, OpDef
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.devices import backend_named
from dynops.runtime.registry import find_operator

DEFAULT_N_FFT = 512

OperatorArgument = Annotated[
    str,
    Argument(metavar="OP", help="A built-in or installed operator, or the path of your own."),
]
CaseOption = Annotated[
    list[str] | None,
    Option("--case", help="A call, such as 'x=float32\\[3,70] eps=1e-5'. It may be repeated."),
]
DeviceOption = Annotated[str, Option(help="cpu, cuda or cuda:N.")]


def chosen_device(operator: OpDef, name: str) -> Backend:
    """Find the device that `--device` names, check that the operator runs there, and name a GPU."""
    backend = backend_named(name, "--device")
    operator.implementation(backend.kind)
    if backend is not CPU:
        echo(f"On {backend.name}: {backend.processor(1).label}", err=True)
    return backend


def given_cases(operator: OpDef, texts: Sequence[str] | None) -> list[Case]:
    """Parse each `--case`, and raise if the operator refuses one."""
    from dynops.kit.define.notation import parse_case
    from dynops.kit.verify.calls import checked

    cases = [parse_case(operator.prototype, text) for text in texts or ()]
    for case in cases:
        checked(operator, case)
    return cases


def timing_setup(
    source: str, texts: Sequence[str] | None, device: str
) -> tuple[OpDef, Backend, list[Case]]:
    """The operator, the device and the cases to time: those given, or else its workloads."""
    from dynops.kit.verify.samples import workloads

    operator = find_operator(source)
    backend = chosen_device(operator, device)
    return operator, backend, given_cases(operator, texts) or workloads(operator)
