"""The arguments that commands share. `--help` must not import an operator."""

import enum
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option, echo

from dynops.core.operator import Case, OpDef
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU
from dynops.runtime.devices import backend_named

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
    backend = backend_named(name, "--device")
    operator.implementation(backend.kind)
    if backend is not CPU:
        echo(f"On {backend.name}: {backend.processor(1).label}", err=True)
    return backend


def given_cases(operator: OpDef, texts: Sequence[str] | None) -> list[Case]:
    from dynops.kit.define.notation import parse_case
    from dynops.kit.verify.calls import checked

    cases = [parse_case(operator.prototype, text) for text in texts or ()]
    for case in cases:
        checked(operator, case)
    return cases


DEFAULT_N_FFT = 512


class Feature(enum.StrEnum):
    complex = "complex"
    magnitude = "magnitude"
    power = "power"
    log_mel = "log-mel"
    fbank = "fbank"
    mfcc = "mfcc"
