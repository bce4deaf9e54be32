"""Finding the axes of a call that must change together, by trying `infer`."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dynops.core.operator import Case, OpDef
from dynops.core.spec import Spec
from dynops.kit.verify.calls import checked, is_accepted

Axis = tuple[int, int]  # an input's number, and one of its axes
MAX_SEARCHED = 3  # axes in a group; larger groups are tried only whole


@dataclass(frozen=True)
class Dimension:
    """A group of input axes that must have the same length, and the limits of that length."""

    name: str
    axes: tuple[Axis, ...]
    least: int
    most: int | None

    def length(self, case: Case) -> int:
        return axes_of(case)[self.axes[0]]

    def set_to(self, case: Case, length: int) -> Case:
        """The case with this length on these axes, whether or not the operator takes it."""
        return resized(case, {self: length})

    def clip(self, length: int) -> int:
        return max(self.least, length if self.most is None else min(length, self.most))


def resized(case: Case, lengths: Mapping[Dimension, int]) -> Case:
    return with_lengths(case, {axis: n for each, n in lengths.items() for axis in each.axes})


def with_lengths(case: Case, lengths: Mapping[Axis, int]) -> Case:
    inputs = [
        Spec([lengths.get((index, axis), n) for axis, n in enumerate(spec.shape)], spec.dtype)
        if isinstance(spec, Spec)
        else spec
        for index, spec in enumerate(case.inputs)
    ]
    return replace(case, inputs=tuple(inputs))


def axes_of(case: Case) -> dict[Axis, int]:
    """The length of every axis of every input."""
    specs = [(index, spec) for index, spec in enumerate(case.inputs) if isinstance(spec, Spec)]
    return {(index, axis): n for index, spec in specs for axis, n in enumerate(spec.shape)}


def _fixed_axes(operator: OpDef, case: Case) -> set[Axis]:
    """The axes of an item. Each new length of one would compile a kernel."""
    fixed = operator.domain.fixed_axes if operator.domain else {}
    inputs = enumerate(zip(operator.prototype.inputs, case.inputs, strict=False))
    return {
        (index, spec.ndim + axis)
        for index, (operand, spec) in inputs
        if isinstance(spec, Spec)
        for axis in fixed.get(operand.name, ())
        if -axis <= spec.ndim  # a vector may stand for a matrix
    }


def dimensions(operator: OpDef, case: Case) -> list[Dimension]:
    """The smallest groups of equally long axes that can change while the rest stay."""
    found, fixed = list[Dimension](), _fixed_axes(operator, case)
    axes = {axis: length for axis, length in axes_of(case).items() if axis not in fixed}
    for length in dict.fromkeys(axes.values()):
        left = [axis for axis in axes if axes[axis] == length]
        # The lengths to try in its place: one more, double, and one less if that is at least 2.
        others = [length + 1, 2 * length or 2, *[length - 1] * (length > 2)]
        for group in _groups(left):
            trials = (with_lengths(case, dict.fromkeys(group, other)) for other in others)
            if {*group} <= {*left} and any(is_accepted(operator, trial) for trial in trials):
                found.append(dimension_of(operator, group))
                left[:] = [axis for axis in left if axis not in group]
    return sorted(found, key=lambda dimension: dimension.axes)


def _groups(left: list[Axis]) -> Iterator[tuple[Axis, ...]]:
    """Yield groups of axes to try, smallest first. The caller removes those that it has placed."""
    for size in range(1, MAX_SEARCHED + 1):
        yield from itertools.combinations(left, size)
    if left:
        yield tuple(left)


def dimension_of(operator: OpDef, axes: tuple[Axis, ...]) -> Dimension:
    """A group of axes, named after the first, with the limits that the prototype gives them."""
    inputs = operator.prototype.inputs
    ranges = [inputs[index].lengths[axis] for index, axis in axes if inputs[index].lengths]
    return Dimension(
        f"{inputs[axes[0][0]].name}.shape[{axes[0][1]}]",
        axes,
        max((least for least, _ in ranges), default=0),
        min((most for _, most in ranges if most is not None), default=None),
    )


def is_reduced(operator: OpDef, case: Case, dimension: Dimension) -> bool:
    """Whether the outputs' shapes do not depend on a dimension."""
    other = dimension.set_to(case, dimension.clip(2 * dimension.length(case)))
    if other == case or not is_accepted(operator, other):
        return False
    shapes = [[spec.shape for spec in checked(operator, each)[1]] for each in (case, other)]
    return shapes[0] == shapes[1]


def square_inputs(operator: OpDef, case: Case) -> dict[str, int]:
    """The order n of each input that must be an n x n matrix, or a batch of them."""
    found, lengths = {}, axes_of(case)
    groups = [{*each.axes} for each in dimensions(operator, case)] + [_fixed_axes(operator, case)]
    for index, spec in enumerate(case.inputs):
        rows, columns = ((index, getattr(spec, "ndim", 0) - back) for back in (2, 1))
        if any({rows, columns} <= group for group in groups) and lengths[rows] == lengths[columns]:
            found[operator.prototype.inputs[index].name] = lengths[rows]
    return found
