"""The lengths and attributes that a run has compared results at."""

from collections import defaultdict
from collections.abc import Iterable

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


def has_moved(start: Case, axis: Axis, cases: Iterable[Case]) -> bool:
    """Whether an axis of `start` has several lengths, in those cases that have its input.

    An input of a lower rank lacks some leading axes, which is as if their lengths were 1.
    """
    index, number = axis
    from_end = number - sum(own == index for own, _ in axes_of(start))
    specs = (x for case in cases for x in case.inputs[index : index + 1] if isinstance(x, Spec))
    return len({x.shape[from_end] if x.ndim >= -from_end else 1 for x in specs}) > 1


def values_tried(operator: OpDef, cases: Iterable[Case]) -> dict[str, set[object]]:
    """The values of each axis, and then of each attribute, by name."""
    axes, attributes = defaultdict[str, set[object]](set), defaultdict[str, set[object]](set)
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


def show_values(values: set[object]) -> str:
    """Give the range of several numbers, or else list the values."""
    numbers = [x for x in values if isinstance(x, int | float) and not isinstance(x, bool)]
    if len(numbers) == len(values) > 2:
        return f"{min(numbers):,} to {max(numbers):,} ({len(numbers)} values)"
    shown = sorted(map(repr, values))
    return ", ".join(shown[:MOST_LISTED]) + ", ..." * (len(shown) > MOST_LISTED)
