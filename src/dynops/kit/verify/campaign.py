"""The cases that `verify` runs, with those first that find most."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dynops.core.operator import Case, OpDef
from dynops.kit.verify.calls import checked, elements
from dynops.kit.verify.dimensions import dimensions, resized, square_inputs
from dynops.kit.verify.edges import Finder
from dynops.kit.verify.patterns import FOR_MATRICES, PATTERNS, can_hold
from dynops.kit.verify.samples import seeds

MEDIUM_LENGTH, MEDIUM_ELEMENTS = 67, 1 << 15
MAX_PATTERNED_INPUTS = 3  # that get a pattern alone
WITHIN_ANY_RANGE = "ties"


def _medium(finder: Finder, case: Case) -> Case:
    """Its dimensions grow together, the last ones first, to some vectors and a bit."""
    free = dimensions(finder.operator, case)
    for length in (9, 19, 35, MEDIUM_LENGTH):
        for dimension in reversed(free):
            longer = resized(case, {dimension: dimension.clip(max(length, dimension.length(case)))})
            if (
                finder.is_affordable(longer)
                and elements(finder.operator, longer) <= MEDIUM_ELEMENTS
            ):
                case = longer
    return case


def _patterned(operator: OpDef, case: Case, name: str) -> list[Case]:
    """With the pattern in each input that can take it, and in all of those."""
    call, definition = checked(operator, case)[0], operator.definition
    ranges = {**(definition.data_ranges(call) if definition else {}), **case.ranges}
    # A built-in operator's further inputs are such as windows and lengths.
    names = [*call.inputs] if definition else {*[*call.inputs][:1]} - {*operator.generators}
    if PATTERNS[name] in FOR_MATRICES:
        names = [each for each in square_inputs(operator, case) if each in names]
    takers = [
        each
        for each in names
        if can_hold(name, call.inputs[each].dtype, call.inputs[each].ndim)
        and (each not in ranges or name == WITHIN_ANY_RANGE)
    ]
    groups = [[each] for each in takers[:MAX_PATTERNED_INPUTS]] + [takers] * (len(takers) > 1)
    return [replace(case, patterns=dict.fromkeys(group, name)) for group in groups]


def _hard(operator: OpDef, cases: Sequence[Case], rng: random.Random) -> list[Case]:
    """Each pattern once, on one of the cases."""
    found = [_patterned(operator, rng.choice(cases), name) for name in PATTERNS if cases]
    return [rng.choice(each) for each in found if each]


def _rounds(finder: Finder, starts: list[Case], rng: random.Random) -> Iterator[list[Case]]:
    operator, first = finder.operator, starts[0]
    yield starts
    medium = _medium(finder, first)
    yield [case for name in PATTERNS for case in _patterned(operator, medium, name)]
    for start in starts:
        edges = finder.around(start, rng, thorough=start is first)
        modest = [case for case in edges if elements(operator, case) <= MEDIUM_ELEMENTS]
        hard = _hard(operator, modest, rng)
        yield [*edges, *(hard if start is first else rng.sample(hard, min(len(hard), 3)))]


def cases_to_verify(finder: Finder, seed: int) -> Iterator[tuple[Case, float]]:
    """Each with its share of the whole."""
    starts, done = seeds(finder.operator), list[Case]()
    for cases in _rounds(finder, starts, random.Random(seed)):
        new = [case for n, case in enumerate(cases) if case not in done and case not in cases[:n]]
        done += new
        for case in new:
            yield case, 1 / (2 + len(starts)) / len(new)
