"""The lengths and attributes that a run has compared results at."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dynops.core.operator import Case, OpDef
from dynops.core.spec import Spec
from dynops.kit.verify.calls import call_of
from dynops.kit.verify.dimensions import Axis, axes_of

MOST_LISTED = 8  # values of an attribute that is no number


def axis_name(operator: OpDef, case: Case, axis: Axis) -> str:
    """An axis as its author would write it. Where the rank is free, it counts from the end."""
    index, number = axis
    operand, spec = operator.prototype.inputs[index], case.inputs[index]
    assert isinstance(spec, Spec)
    return f"{operand.name}.shape[{number - spec.ndim * (operand.min_rank != operand.max_rank)}]"


def values_tried(operator: OpDef, cases: Iterable[Case]) -> dict[str, set[Any]]:
    """The values of each axis, and then of each attribute, by name."""
    axes, attributes = defaultdict[str, set[Any]](set), defaultdict[str, set[Any]](set)
    for case in cases:
        for axis, length in axes_of(case).items():
            axes[axis_name(operator, case, axis)].add(length)
        call = call_of(operator, case)
        for name, value in (call.attributes if operator.owner else call.given).items():
            attributes[name].add(value)
    inputs = [operand.name for operand in operator.prototype.inputs]

    def place(name: str) -> tuple[int, int]:
        operand, _, number = name.removesuffix("]").rpartition(".shape[")
        return inputs.index(operand), int(number)

    return {name: axes[name] for name in sorted(axes, key=place)} | attributes


def show_values(values: set[Any]) -> str:
    if len(values) > 2 and all(type(value) in (int, float) for value in values):
        return f"{min(values):,} to {max(values):,} ({len(values)} values)"
    shown = sorted(map(repr, values))
    return ", ".join(shown[:MOST_LISTED]) + ", ..." * (len(shown) > MOST_LISTED)
