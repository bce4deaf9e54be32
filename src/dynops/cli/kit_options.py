"""The arguments that the kit's commands share."""

from collections.abc import Sequence
from typing import Annotated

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
