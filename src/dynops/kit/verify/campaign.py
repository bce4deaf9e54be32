"""The cases that `verify` runs. Those that find the most faults come first.

A seed case, from `samples.seeds`, is a small valid call that others are grown from. The integer
`seed` is the random generator's. An edge is a length at which the tiling changes; see `edges.py`.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dynops.core.operator import Case, OpDef
from dynops.kit.verify.calls import call_of, data_ranges, elements, is_within
from dynops.kit.verify.dimensions import dimensions, resized, square_inputs
from dynops.kit.verify.edges import EdgeFinder
from dynops.kit.verify.patterns import FOR_MATRICES, PATTERNS, can_hold
from dynops.kit.verify.samples import seeds

MEDIUM_LENGTHS, MEDIUM_ELEMENTS = (9, 19, 35, 67), 1 << 15  # a little past powers of two
MAX_PATTERNED_INPUTS = 3  # only so many get each pattern on their own
WITHIN_ANY_RANGE = "ties"  # the one pattern that never leaves an input's range


def _medium(finder: EdgeFinder, case: Case) -> Case:
    """Grow a case's dimensions together, the last ones first, to a few vectors and a remainder."""
    free = dimensions(finder.operator, case)
    for length in MEDIUM_LENGTHS:
        for dimension in reversed(free):
            longer = resized(case, {dimension: dimension.clip(max(length, dimension.length(case)))})
            if is_within(finder.operator, longer, MEDIUM_ELEMENTS) and finder.is_affordable(longer):
                case = longer
    return case


def _patterned(operator: OpDef, case: Case, name: str) -> list[Case]:
    """Variants of a case with a pattern in each input that can take it, and in all of those."""
    call, ranges = call_of(operator, case), data_ranges(operator, case)
    # A built-in operator gets patterns in its first input only: the rest are windows, lengths, etc.
    names = [*call.inputs] if operator.owner else {*[*call.inputs][:1]} - {*operator.generators}
    if PATTERNS[name] in FOR_MATRICES and not operator.runs_as_vectorized:  # those take any matrix
        names = [each for each in square_inputs(operator, case) if each in names]
    takers = [
        each
        for each in names
        if can_hold(name, call.inputs[each].dtype, call.inputs[each].ndim)
        and (each not in ranges or name == WITHIN_ANY_RANGE)
    ]
    # Each input gets the pattern on its own. If there are several, all then get it together.
    groups = [[each] for each in takers[:MAX_PATTERNED_INPUTS]] + [takers] * (len(takers) > 1)
    return [replace(case, patterns=dict.fromkeys(group, name)) for group in groups]


def _hard(operator: OpDef, cases: Sequence[Case], rng: random.Random) -> list[Case]:
    """Apply each pattern of hard data once, to a case chosen at random."""
    found = [_patterned(operator, rng.choice(cases), name) for name in PATTERNS if cases]
    return [rng.choice(each) for each in found if each]


def _rounds(finder: EdgeFinder, starts: list[Case], rng: random.Random) -> Iterator[list[Case]]:
    """Yield the seeds, then patterns at a medium size, and then the edges around each seed."""
    operator, first = finder.operator, starts[0]
    yield starts
    medium = _medium(finder, first)
    yield [case for name in PATTERNS for case in _patterned(operator, medium, name)]
    for start in starts:
        edges = finder.around(start, rng, thorough=start is first)
        modest = [case for case in edges if elements(operator, case) <= MEDIUM_ELEMENTS]
        hard = _hard(operator, modest, rng)
        yield [*edges, *(hard if start is first else rng.sample(hard, min(len(hard), 3)))]


def cases_to_verify(finder: EdgeFinder, seed: int) -> Iterator[tuple[Case, float]]:
    """Yield each case once, with its share of the whole run for the progress bar."""
    starts, done = seeds(finder.operator), list[Case]()
    for cases in _rounds(finder, starts, random.Random(seed)):
        new = [case for n, case in enumerate(cases) if case not in done and case not in cases[:n]]
        done += new
        for case in new:
            yield case, 1 / (2 + len(starts)) / len(new)  # each of the rounds has an equal share
