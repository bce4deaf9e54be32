"""The values to try for an author's attributes, and the integer data that holds them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.operator import Case, OpDef
from dynops.kit.verify.accuracy import exact_results
from dynops.kit.verify.calls import call_of, data_ranges, random_inputs, same_bits
from dynops.kit.verify.dimensions import axes_of
from dynops.kit.verify.literals import literals
from dynops.kit.verify.relations import Relations

SMALL = (0, 1, 2, 3, -1)
INTEGERS, PAIRS = (*SMALL, -2, 1000, 40_000), ((2, 3), (3, 1), (0, 2), (2, 0))
FLOATS = (0.0, 1.0, 0.5, -1.0, -2.5, 3.0, 2.0**-10, 100.0)  # each is exact in float16 too
NO_WORD = "no_such_word"
FAR_OUT = -7777  # no index, and no random integer


def with_attribute(case: Case, name: str, value: object) -> Case:
    return replace(case, attributes={**case.attributes, name: value})


def near(numbers: Iterable[int]) -> list[int]:
    """Each number with its two neighbours, in order."""
    return sorted({number + offset for number in numbers for offset in (-1, 0, 1)})


def with_integers(relations: Relations, case: Case, numbers: Iterable[int]) -> Iterator[Case]:
    """Give each integer attribute each of these values in turn, with lengths that suit it."""
    variables = relations.integer_attributes(case)
    tried = (relations.with_attribute(case, key, n) for n in numbers for key in variables)
    return filter(None, tried)


def with_pairs(relations: Relations, case: Case) -> Iterator[Case]:
    """Give each pair of integer attributes small values together."""
    pairs = itertools.combinations(relations.integer_attributes(case), 2)
    for (first, second), (a, b) in itertools.product(pairs, PAIRS):
        half = relations.with_attribute(case, first, a)
        if half and (whole := relations.with_attribute(half, second, b)):
            yield whole


def with_floats(relations: Relations, case: Case, numbers: Iterable[float]) -> Iterator[Case]:
    """Give each float attribute each of these values. A list gets one in each place in turn."""
    given = relations.attributes(case)
    for number in map(float, numbers):
        for each in relations.operator.prototype.attributes:
            values: list[object] = [number] * (each.type is float)
            if each.type == list[float] and isinstance(old := given[each.name], tuple | list):
                values = [(*old[:n], number, *old[n + 1 :]) for n in range(len(old))]
            trials = (with_attribute(case, each.name, value) for value in values)
            yield from filter(None, map(relations.repaired, trials))


def with_other_values(relations: Relations, case: Case, sides: Iterable[int] = ()) -> list[Case]:
    """Give each numeric attribute the usual values, and those near a length, side or limit."""
    lengths = [*axes_of(case).values()]
    written = literals([relations.operator.definition.function("infer")])
    limits = [n for n in written if type(n) is int and abs(n) <= max(INTEGERS)]
    integers = [*INTEGERS, *near([*lengths, *sides]), *limits, *(-n for n in lengths)]
    cases = with_integers(relations, case, dict.fromkeys(integers))
    return [*cases, *with_floats(relations, case, FLOATS)]


def _reference(operator: OpDef, case: Case, data: Case) -> tuple[Array, ...] | None:
    """The exact results of a case on another's data, or None if they cannot be computed."""
    try:
        return exact_results(operator, call_of(operator, case), random_inputs(operator, data, 0))
    except Error:
        return None


def with_words(relations: Relations, case: Case) -> Iterator[Case]:
    """Give each string attribute the words that the author's code has for it.

    If the operator takes any word, they are those that both the reference and the kernel mention.
    """
    operator, function = relations.operator, relations.operator.definition.function
    for name in (each.name for each in operator.prototype.attributes if each.type is str):
        words = literals([function("reference"), function("infer")])
        nonsense = with_attribute(case, name, NO_WORD)
        if _reference(operator, nonsense, nonsense) is not None:
            for_kernel = literals([function("tiling"), function("kernel")])
            words = [word for word in words if word in for_kernel]
        for word in (word for word in words if isinstance(word, str) and " " not in word):
            if found := relations.repaired(with_attribute(case, name, word)):
                yield found


def _is_generated(operator: OpDef, case: Case, name: str) -> bool:
    """Whether the author's `generate` gives an input a structure, which other values may break."""
    if not operator.definition.has("generate"):
        return False
    inputs, rng = random_inputs(operator, case, 0), np.random.default_rng(0)
    return name in operator.definition.run("generate", inputs, call_of(operator, case), rng=rng)


def _is_marker(operator: OpDef, case: Case, name: str, holder: str) -> bool:
    """Whether an attribute matters only where an input has its value, as an ignored index does."""
    own, other = (with_attribute(case, name, FAR_OUT - n) for n in (0, 1))
    marked = replace(own, patterns={holder: name})
    plain, apart = (
        [_reference(operator, each, data) for each in (own, other)] for data in (own, marked)
    )
    if not (plain[0] and plain[1] and apart[0] and same_bits(plain[0], plain[1])):
        return False
    return not (apart[1] and same_bits(apart[0], apart[1]))


def marked_data(relations: Relations, case: Case) -> Iterator[Case]:
    """Put each integer attribute's value into each integer input that may hold it."""
    operator, given = relations.operator, relations.attributes(case)
    ranges, call = data_ranges(operator, case), call_of(operator, case)
    for holder, spec in call.inputs.items():
        for name in (each.name for each in operator.prototype.attributes if each.type is int):
            if spec.dtype.kind not in "iu" or not isinstance(value := given[name], int):
                continue
            least, most = ranges.get(holder, (value, value))
            is_ordinary = least <= value <= most and not _is_generated(operator, case, holder)
            fits = np.iinfo(spec.dtype).min <= value <= np.iinfo(spec.dtype).max
            if fits and (is_ordinary or _is_marker(operator, case, name, holder)):
                yield replace(case, patterns={**case.patterns, holder: name})
