"""Integers that log the comparisons that are made of them, so that a refusal can be explained.

`infer` is run on such *terms* in place of lengths and attributes. Each term knows how it follows
from those *variables*, so a comparison can be made again for other values without running `infer`.
"""

import bisect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

# An input's number and one of its axes; or an attribute's name and, in a list, the item's number.
Variable = tuple[int | str, int]
Values = Mapping[Variable, int]
Formula = Callable[[Values], int]

NEARBY, LARGEST = 64, 1 << 40  # how far a variable is scanned, and how far it is bisected


class Comparison(NamedTuple):
    """A comparison of two terms, and how it came out."""

    test: Callable[[int, int], bool]
    gap: Formula  # the left side less the right
    variables: frozenset[Variable]
    outcome: bool

    def holds(self, values: Values) -> bool:
        """Whether it comes out the same for these values."""
        try:
            return self.test(self.gap(values), 0) == self.outcome
        except (ArithmeticError, ValueError):
            return False

    def negated(self) -> "Comparison":
        return self._replace(outcome=not self.outcome)

    def candidates(self, values: Values, variable: Variable) -> Iterator[int]:
        """Values at which the outcome may change: where the gap is 0, and then those nearby."""

        def is_positive(value: int) -> bool:
            try:
                return self.gap({**values, variable: value}) > 0
            except (ArithmeticError, ValueError):
                return False

        if (at_one := is_positive(1)) != is_positive(LARGEST):
            root = bisect.bisect(range(1, LARGEST), False, key=lambda n: is_positive(n) != at_one)
            yield from (root, root + 1, root - 1, root + 2)
        own = values[variable]
        for distance in range(1, NEARBY):
            yield from (own + distance, own - distance)
        yield from (1, 0, 1 << own.bit_length())


class Term(int):
    """An integer with its formula. Its comparisons are appended to `log`."""

    formula: Formula
    variables: frozenset[Variable]
    log: list[Comparison]
    __hash__ = int.__hash__

    @classmethod
    def of(cls, variable: Variable, value: int, log: list[Comparison]) -> "Term":
        return _term(value, operator.itemgetter(variable), frozenset([variable]), log)

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> int:
        return 0 - self

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other


def _term(value: int, formula: Formula, variables: frozenset[Variable], log: object) -> Term:
    term = Term(value)
    vars(term).update(formula=formula, variables=variables, log=log)
    return term


def _combined(
    function: Callable[[int, int], int], *sides: int
) -> tuple[Formula, frozenset[Variable]]:
    """The formula of a function of two integers, of which one at least is a term."""

    def formula_of(side: int) -> Formula:
        return side.formula if isinstance(side, Term) else lambda _: side

    left, right = map(formula_of, sides)
    variables = frozenset[Variable]().union(*(getattr(side, "variables", ()) for side in sides))
    return lambda values: function(left(values), right(values)), variables


def _arithmetic(function: Callable[[int, int], int], order: int) -> Callable[[Term, int], object]:
    def method(self: Term, other: int) -> object:
        if not isinstance(other, int):
            return NotImplemented
        sides = (self, other)[::order]
        value = function(*map(int, sides))
        return _term(value, *_combined(function, *sides), self.log) if type(value) is int else value

    return method


def _comparison(test: Callable[[int, int], bool]) -> Callable[[Term, int], object]:
    def method(self: Term, other: int) -> object:
        if not isinstance(other, int):
            return NotImplemented
        outcome = test(int(self), int(other))
        self.log.append(Comparison(test, *_combined(operator.sub, self, other), outcome))
        return outcome

    return method


def _bounded(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """A power or a shift that refuses an absurd exponent, which bisecting would give it."""

    def bounded(base: int, exponent: int) -> int:
        if exponent > NEARBY:
            raise OverflowError
        return function(base, exponent)

    return bounded


for _name in ("add", "sub", "mul", "floordiv", "mod", "and", "rshift", "lshift", "pow"):
    _function = getattr(operator, f"__{_name}__")
    _function = _bounded(_function) if _name in ("lshift", "pow") else _function
    setattr(Term, f"__{_name}__", _arithmetic(_function, 1))
    setattr(Term, f"__r{_name}__", _arithmetic(_function, -1))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Term, f"__{_name}__", _comparison(getattr(operator, _name)))
