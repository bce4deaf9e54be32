"""The cases that `verify` runs. Those that find the most faults come first.

A seed case, from `samples.seeds`, is a small valid call that others are grown from. The integer
`seed` is the random generator's. An edge is a length at which the tiling changes; see `edges.py`.
"""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from dynops.core.forking import cached_property
from dynops.core.operator import Case
from dynops.kit.verify import sizing
from dynops.kit.verify.attributes import (
    SMALL,
    marked_data,
    with_integers,
    with_other_values,
    with_pairs,
)
from dynops.kit.verify.calls import elements, is_accepted, is_within
from dynops.kit.verify.dimensions import Dimension
from dynops.kit.verify.edges import EdgeFinder, Landmarks
from dynops.kit.verify.hard_data import patterned, with_hard_data
from dynops.kit.verify.patterns import ACROSS_TILES, PATTERNS, far_below, ties
from dynops.kit.verify.samples import seeds
from dynops.kit.verify.sizing import LARGE_ELEMENTS, MEDIUM_ELEMENTS, MEDIUM_LENGTHS
from dynops.kit.verify.verifier import Verifier

T = TypeVar("T")
Lengths = Mapping[Dimension, list[int]]  # those that are worth trying

MIXED_BY_SEED, MIXED_FOR_FIRST = 4, 16  # for a seed case, how many have every dimension at an edge
SAMPLED_BY_SEED = 10  # how many cases with one edge are kept; the first seed case keeps all
HARD_BY_SEED = 3  # likewise, how many of them get hard data
SAMPLED_ATTRIBUTES = 12  # of the attributes' values, for each case with a long axis
MOST_PAIRS = 40  # of values for two attributes at once
RANDOM_CASES = 60  # in which everything is drawn at once


class Campaign:
    """Draws the cases of one run."""

    def __init__(self, finder: EdgeFinder, verifier: Verifier) -> None:
        self.finder, self.relations, self.operator = finder, finder.relations, finder.operator
        self.verifier, self._rng = verifier, random.Random(verifier.seed)
        self.starts = seeds(self.operator)
        self.beyond_reference = list[Case]()  # those left out, since the reference raises on them
        self._lengths = list[tuple[Case, Lengths]]()  # for each seed case so far

    @cached_property
    def strategies(self) -> list[Case]:
        """A case for each choice of kernels, other than that of the first seed case."""
        return [*sizing.other_strategies(self.finder, self.starts[0])]

    def is_exploring(self, case: Case) -> bool:
        """Whether a case's attributes are our guess, and not those of a seed case."""
        return all(case.attributes != start.attributes for start in self.starts)

    def is_judged(self, case: Case) -> bool:
        """Whether the reference takes a case's attributes. On others a kernel may hang."""
        if self.is_exploring(case) and self.verifier.is_beyond_reference(case):
            self.beyond_reference.append(case)
            return False
        return True

    def _sample(self, items: Sequence[T], count: int) -> list[T]:
        return self._rng.sample(items, min(len(items), count))

    def _mixed(self, start: Case, lengths: Lengths, most: int) -> Case:
        """A case with every dimension at some edge, as far as `most` elements allow."""
        chosen = {x: self._rng.choice(lengths[x]) for x in self._sample([*lengths], len(lengths))}
        return sizing.within(self.finder, start, chosen, most)

    def _medium(self) -> Iterator[Case]:
        """One case of a medium size, with every kind of data and every value of each attribute."""
        case = sizing.medium(self.finder, self.starts[0])
        yield from with_hard_data(self.operator, case)
        if self.operator.definition:
            varied = [*filter(self.finder.is_affordable, with_other_values(self.relations, case))]
            yield from varied
            for each in (case, *self._sample(varied, SAMPLED_ATTRIBUTES)):
                yield from marked_data(self.relations, each)
            yield from self._combinations(case)

    def _combinations(self, case: Case) -> Iterator[Case]:
        """Pairs of integers, and each setting of flags and words with integers and hard data."""
        relations = self.relations
        yield from self._sample([*with_pairs(relations, case)], MOST_PAIRS)
        for start in self.starts:
            settings = {k: x for k, x in start.attributes.items() if isinstance(x, bool | str)}
            changed = replace(case, attributes={**case.attributes, **settings})
            if changed != case and (own := relations.repaired(changed)):
                yield from with_hard_data(self.operator, own, [ties, far_below])
                for each in (own, *with_integers(relations, own, SMALL)):
                    if self.finder.is_affordable(each):
                        yield from (each, *marked_data(relations, each))

    def _larger(self) -> Iterator[Case]:
        """The shapes of an author's workloads, and each other strategy with every kind of data."""
        workloads = (x for x in self.operator.samples.workloads if is_accepted(self.operator, x))
        yield from (sizing.shortened(self.finder, case) for case in workloads)
        for case in filter(self.finder.is_affordable, self.strategies):
            # A second row lets the data differ from row to row.
            twos = {x: 2 for x in self.relations.dimensions(case) if x.length(case) < 2}
            doubled = sizing.within(self.finder, case, twos, 2 * elements(self.operator, case))
            yield from with_hard_data(self.operator, doubled)

    def _edges(self, start: Case, *, is_thorough: bool) -> Iterator[Case]:
        """Cases with one dimension at an edge, some with all at edges, and some with hard data."""
        finder, rng, free = self.finder, self._rng, self.relations.dimensions(start)
        marks = {each: finder.landmarks(start, each) for each in free}
        lengths = {each: finder.lengths(each, marks[each]) for each in free}
        self._lengths.append((start, lengths))
        moves = [(each, n) for each in free for n in lengths[each]]
        moves = moves if is_thorough else self._sample(moves, SAMPLED_BY_SEED)
        cases = [case for move in moves if (case := self.relations.moved(start, *move))]
        for _ in range(MIXED_FOR_FIRST if is_thorough else MIXED_BY_SEED):
            cases.append(self._mixed(start, lengths, LARGE_ELEMENTS))
        yield from cases
        modest = [case for case in cases if elements(self.operator, case) <= MEDIUM_ELEMENTS]
        patterns = PATTERNS.values() if modest else ()
        options = (patterned(self.operator, rng.choice(modest), x) for x in patterns)
        hard = [rng.choice(each) for each in options if each]
        yield from hard if is_thorough else self._sample(hard, HARD_BY_SEED)
        for dimension in free if is_thorough else ():
            yield from self._spanning(start, dimension, marks[dimension])

    def _spanning(self, start: Case, dimension: Dimension, marks: Landmarks) -> Iterator[Case]:
        """Take one axis across several tiles, with hard data, other flags and other attributes."""
        finder, relations = self.finder, self.relations
        bases = [sizing.medium(finder, start, MEDIUM_LENGTHS[:count]) for count in (2, 1, 0)]
        moved = (relations.moved(base, dimension, dimension.clip(marks.several)) for base in bases)
        if not (cases := [case for case in moved if case and finder.is_affordable(case)]):
            return
        case = next((x for x in cases if elements(self.operator, x) <= LARGE_ELEMENTS), cases[-1])
        holders = {self.operator.prototype.inputs[index].name for index, _ in dimension.axes}
        hard = with_hard_data(self.operator, case, ACROSS_TILES)
        yield from (x for x in hard if len(x.patterns) <= 1 and {*x.patterns} <= holders)
        if self.operator.definition:
            yield from marked_data(relations, case)
            others = (replace(case, attributes=each.attributes) for each in self.starts)
            yield from filter(None, map(relations.repaired, others))
            # All values just past a side are tried, since no shorter case may have them.
            sides = [n for n in marks.edges if n < marks.several]
            yield from with_integers(relations, case, [n + 1 for n in sides])
            yield from self._sample(with_other_values(relations, case, sides), SAMPLED_ATTRIBUTES)

    def random_case(self, most: int = MEDIUM_ELEMENTS) -> Case:
        """Draw everything at once: a seed case, its lengths, its attributes and its data."""
        rng, relations = self._rng, self.relations
        start, lengths = rng.choice(self._lengths)
        case = self._mixed(start, lengths, most)
        flagged = relations.repaired(replace(case, attributes=rng.choice(self.starts).attributes))
        case = flagged if flagged and self.finder.is_affordable(flagged) else case
        pattern = rng.choice([*PATTERNS.values(), ties, ties])
        case = rng.choice([case, rng.choice(patterned(self.operator, case, pattern) or [case])])
        if case.patterns and pattern is not ties:
            return case  # hard data with an odd attribute is more than any formula can bear
        for _ in self.operator.prototype.attributes:
            others = with_other_values(relations, case, self.finder.cut(case).sides)
            if others and is_within(self.operator, other := rng.choice(others), most):
                case = other
        return rng.choice([case, *marked_data(relations, case)])

    def __iter__(self) -> Iterator[tuple[Case, float]]:
        """Yield each case once, with its share of the whole run for the progress bar."""
        edges = [self._edges(start, is_thorough=start is self.starts[0]) for start in self.starts]
        rounds: list[Iterable[Case]] = [self.starts, self._medium(), *edges]
        if self.operator.definition:
            rounds.insert(2, self._larger())
            rounds.append(self.random_case() for _ in range(RANDOM_CASES))
        done = list[Case]()
        for cases in rounds:
            first = len(done)
            for case in cases:
                if case not in done and (cases is self.starts or self.finder.is_affordable(case)):
                    done.append(case)
            for case in filter(self.is_judged, new := done[first:]):
                yield case, 1 / len(rounds) / len(new)  # each of the rounds has an equal share
