"""From an author's definition to the record that every operator has."""

import functools
from collections.abc import Sequence
from typing import Any

from dynops.core.errors import Error, InvalidTypeError
from dynops.core.operator import Case, Refusal
from dynops.kit import lowering
from dynops.kit.definition import Definition
from dynops.kit.notation import parse_case


def record_parts(
    definition: Definition, cases: Sequence[str], refusals: Sequence[str], workloads: Sequence[str]
) -> dict[str, Any]:
    def parsed(texts: Sequence[str]) -> tuple[Case, ...]:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InvalidTypeError(f"{definition.name}: {texts!r} must be a list of strings.")
        return tuple(parse_case(definition.prototype, text) for text in texts)

    return {
        "prototype": definition.prototype,
        "infer": definition.infer,
        "tiling": functools.partial(lowering.tile, definition),
        "kernels": lowering.kernels,
        "reference": definition.reference,
        "cost": definition.cost,
        "cases": parsed(cases),
        "refusals": tuple(Refusal(case, Error, "") for case in parsed(refusals)),
        "workloads": parsed(workloads),
        "choices": definition.choices,
        "definition": definition,
    }
