"""Changing one length or attribute of a case, and the others as far as `infer` then demands.

When `infer` refuses a case, one of its last comparisons is to blame; see `comparisons.py`. One of
that comparison's variables is changed to turn it round, and `infer` is asked again.
"""

import contextlib
import copy
import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from dynops.core.errors import Error
from dynops.core.operator import Case, OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec, round_up
from dynops.kit.verify.calls import is_accepted
from dynops.kit.verify.comparisons import Comparison, Term, Values, Variable
from dynops.kit.verify.dimensions import Dimension, axes_of, dimension_of, dimensions, with_lengths

MOST_BLAMED, MOST_REPAIRS = 4, 24  # comparisons before one refusal; changes tried for one case
USUAL_FACTORS = (2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128, 256)
INTEGRAL = int, list[int]


@dataclass
class Relations:
    """The ways in which an operator's lengths and integer attributes depend on each other."""

    operator: OpDef

    def attributes(self, case: Case) -> dict[str, object]:
        """A case's attributes, with the defaults of those that it leaves out."""
        defaults = {each.name: each.default for each in self.operator.prototype.attributes}
        return defaults | {**case.attributes}

    def integer_attributes(self, case: Case) -> dict[Variable, int]:
        """The value of each integer attribute, and of each item in a list of integers."""
        found, given = dict[Variable, int](), self.attributes(case)
        for name in (a.name for a in self.operator.prototype.attributes if a.type in INTEGRAL):
            items = own if isinstance(own := given[name], tuple | list) else [own]
            found |= {(name, n): x for n, x in enumerate(items) if type(x) is int}
        return found

    def values(self, case: Case) -> dict[Variable, int]:
        """The value of every variable: the lengths, and then the integer attributes."""
        return dict([*axes_of(case).items(), *self.integer_attributes(case).items()])

    def _with_values(self, case: Case, changes: Values) -> Case:
        given, attributes = self.attributes(case), {**case.attributes}
        for name in {name for name, _ in changes if isinstance(name, str)}:
            if isinstance(old := given[name], tuple | list):
                attributes[name] = tuple(changes.get((name, n), x) for n, x in enumerate(old))
            else:
                attributes[name] = changes[name, 0]
        lengths = {(i, axis): n for (i, axis), n in changes.items() if isinstance(i, int)}
        return replace(with_lengths(case, lengths), attributes=attributes)

    def _comparisons(self, case: Case) -> list[Comparison]:
        """The comparisons that an author's `infer` makes of a case, until it returns or raises."""
        log, specs = list[Comparison](), dict[str, Spec]()
        terms = {key: Term.of(key, value, log) for key, value in self.values(case).items()}
        inputs = zip(self.operator.prototype.inputs, case.inputs, strict=False)
        for index, (operand, spec) in enumerate(inputs):
            if isinstance(spec, Spec):
                specs[operand.name] = copy.copy(spec)  # a new one would make the terms plain
                vars(specs[operand.name])["shape"] = (*(terms[index, n] for n in range(spec.ndim)),)
        named = {key: term for key, term in terms.items() if isinstance(key[0], str)}
        call = Call(self.operator.name, specs, self.attributes(self._with_values(case, named)))
        with contextlib.suppress(Error):
            self.operator.definition.run("infer", specs, call)
        return log

    def _accepts(self, case: Case) -> bool:
        """Whether the operator takes a case. An `infer` that breaks down on it does not."""
        try:
            return is_accepted(self.operator, case)
        except Error:
            return False

    def _allows(self, case: Case, variable: Variable, value: int) -> bool:
        """Whether a repair may give a variable this value. It never empties an array."""
        index, axis = variable
        if isinstance(index, str):
            return value >= min(0, self.values(case)[variable])
        return value > 0 and dimension_of(self.operator, ((index, axis),)).clip(value) == value

    def repaired(self, case: Case, kept: Collection[Variable] = ()) -> Case | None:
        """Make a case acceptable without changing the `kept` variables, if there is a way."""
        tries = itertools.count()

        def search(case: Case, needed: Sequence[Comparison]) -> Case | None:
            if self._accepts(case):
                return case
            values = self.values(case)
            for blamed in self._comparisons(case)[: -1 - MOST_BLAMED : -1]:
                wanted = [blamed.negated(), *needed]
                # Lengths are changed before attributes, and later inputs before earlier ones.
                free = [key for key in values if key in blamed.variables and key not in kept]
                for key in sorted(free, key=lambda key: isinstance(key[0], int))[::-1]:
                    if next(tries) >= MOST_REPAIRS:
                        return None
                    fitting = (
                        n
                        for n in blamed.candidates(values, key)
                        if all(each.holds(values | {key: n}) for each in wanted)
                        and self._allows(case, key, n)
                    )
                    for value in itertools.islice(fitting, 1):
                        if found := search(self._with_values(case, {key: value}), wanted):
                            return found
            return None

        if not self.operator.definition:
            return case if self._accepts(case) else None
        return search(case, ())

    def with_attribute(self, case: Case, variable: Variable, value: int) -> Case | None:
        """Change an integer attribute, and whatever must change with it."""
        return self.repaired(self._with_values(case, {variable: value}), [variable])

    def moved(self, case: Case, dimension: Dimension, length: int) -> Case | None:
        """Give a dimension this length, or else the next that suits a factor, and repair the case.

        Attributes change only if the lengths alone cannot make up for it.
        """
        if is_accepted(self.operator, plain := dimension.set_to(case, length)):
            return plain
        if not self.operator.definition:  # a built-in `infer` logs no comparisons
            return None
        factors = {*USUAL_FACTORS, *(n for n in self.values(case).values() if n > 0)}
        rounded = {length, (math.isqrt(length) + 1) ** 2, 1 << length.bit_length()}
        rounded |= {round_up(length, factor) for factor in factors}
        old = dimension.length(case)  # a dimension that is to shrink must end up shorter than this
        lengths = [n for n in sorted(rounded) if n == dimension.clip(n) and not length < old <= n]
        attributes = [*self.integer_attributes(case)]
        ways = [(n, attributes) for n in lengths]  # a length, and the attributes that must stay
        ways += [(n, []) for n in lengths if attributes]
        if length <= 1:  # the shortest length is worth any attribute
            ways.insert(1, (length, []))
        for n, kept in ways:
            if found := self.repaired(dimension.set_to(case, n), [*dimension.axes, *kept]):
                return found
        return next(filter(self._accepts, self._guesses(case, dimension, length)), None)

    def _guesses(self, case: Case, dimension: Dimension, length: int) -> Iterator[Case]:
        """Move other axes by the same offset or factor, for rules that log no comparison."""
        axes, old = axes_of(case), dimension.length(case)
        others = [axis for axis in axes if axis not in dimension.axes]
        for group in itertools.chain(*(itertools.combinations(others, n) for n in (1, 2))):
            offset = {axis: max(axes[axis] + length - old, 0) for axis in group}
            for changes in (offset, {axis: axes[axis] * length // max(old, 1) for axis in group}):
                yield with_lengths(case, changes | dict.fromkeys(dimension.axes, length))

    def _pinned(self, case: Case) -> set[Variable]:
        """The variables that `infer` compares for equality with constants, or with such others."""
        values, pinned = self.values(case), set[Variable]()
        equalities = [
            each
            for each in self._comparisons(case)
            if (each.test, each.outcome) in ((operator.eq, True), (operator.ne, False))
        ]
        for each in equalities * len(equalities):  # each round may pin what the next one needs
            if len(left := each.variables - pinned) == 1:
                (key,) = left
                others = (n for n in each.candidates(values, key) if n != values[key])
                if not any(each.holds(values | {key: n}) for n in others):
                    pinned.add(key)
        return pinned

    def dimensions(self, case: Case) -> list[Dimension]:
        """The groups of axes that can change alone, and the axes that may change with others."""
        found = dimensions(self.operator, case)
        taken: set[Variable] = {axis for each in found for axis in each.axes}
        if not self.operator.definition or len(taken) == len(axes_of(case)):
            return found
        taken |= self._pinned(case)
        for axis, length in axes_of(case).items():
            own = dimension_of(self.operator, (axis,))
            if axis not in taken and own.least != own.most:
                found.append(own)
                longer = axes_of(self.moved(case, own, own.clip(2 * length + 1)) or case)
                # An axis of the same length that follows this one is not a dimension of its own.
                alike = (other for other, n in axes_of(case).items() if n == length)
                taken |= {other for other in alike if length != longer[other] == longer[axis]}
        return sorted(found, key=lambda dimension: dimension.axes)
