"""From an author's definition to the record that every operator has."""

import functools
from collections.abc import Sequence

from dynops.core.errors import Error, InvalidTypeError
from dynops.core.operator import Case, Operator, Refusal
from dynops.kit import lowering
from dynops.kit.definition import Definition
from dynops.kit.notation import parse_case


def make_record(
    definition: Definition,
    cases: Sequence[str] = (),
    refusals: Sequence[str] = (),
    workloads: Sequence[str] = (),
) -> Operator:
    def parsed(texts: Sequence[str]) -> tuple[Case, ...]:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InvalidTypeError(f"{definition.name}: {texts!r} must be a list of strings.")
        return tuple(parse_case(definition.prototype, text) for text in texts)

    return Operator(
        prototype=definition.prototype,
        infer=definition.infer,
        tiling=functools.partial(lowering.tile, definition),
        kernels=lowering.kernels,
        reference=definition.reference,
        flops=definition.flops,
        cases=parsed(cases),
        refusals=tuple(Refusal(case, Error, "") for case in parsed(refusals)),
        workloads=parsed(workloads),
        choices=definition.choices,
        definition=definition,
    )
