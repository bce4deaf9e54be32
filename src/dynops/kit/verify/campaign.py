"""The cases that `verify` runs. Those that find the most faults come first.

A seed case, from `samples.seeds`, is a small valid call that others are grown from. The integer
`seed` is the random generator's. An edge is a length at which the tiling changes; see `edges.py`.
"""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from dynops.core.operator import Case
from dynops.kit.verify import attributes
from dynops.kit.verify.calls import call_of, data_ranges, elements, is_within
from dynops.kit.verify.dimensions import Dimension, axes_of, square_inputs
from dynops.kit.verify.edges import EdgeFinder, Landmarks
from dynops.kit.verify.patterns import ACROSS_TILES, FOR_MATRICES, NOT_FINITE, PATTERNS, can_hold
from dynops.kit.verify.samples import seeds
from dynops.kit.verify.verifier import Verifier

MEDIUM_LENGTHS, MEDIUM_ELEMENTS = (9, 19, 35, 67), 1 << 15  # a little past powers of two
SPANNING_ELEMENTS = 1 << 17  # of a case with one long axis, if its others can be short enough
MAX_PATTERNED_INPUTS = 3  # only so many get each pattern on their own
WITHIN_ANY_RANGE = "ties"  # the one pattern that never leaves an input's range
MIXED_BY_SEED = 4  # for each seed case, how many cases have every dimension at some edge
SAMPLED_BY_SEED = 10  # how many cases with one edge are kept; the first seed case keeps all
SAMPLED_ATTRIBUTES = 12  # of the attributes' values, for each case with a long axis
RANDOM_CASES = 60  # in which everything is drawn at once


class Campaign:
    """Draws the cases of one run."""

    def __init__(self, finder: EdgeFinder, verifier: Verifier) -> None:
        self.finder, self.relations, self.operator = finder, finder.relations, finder.operator
        self.rng, self.verifier = random.Random(verifier.seed), verifier
        self.starts = seeds(self.operator)
        self.beyond_reference = list[Case]()  # those left out, since the reference raises on them
        self._lengths = list[tuple[Case, dict[Dimension, list[int]]]]()

    def is_exploring(self, case: Case) -> bool:
        """Whether a case's attributes are our guess, and not those of a seed case."""
        return all(case.attributes != start.attributes for start in self.starts)

    def is_judged(self, case: Case) -> bool:
        """Whether the reference takes a case's attributes. A kernel may hang on those it does not."""
        if self.is_exploring(case) and self.verifier.is_beyond_reference(case):
            self.beyond_reference.append(case)
            return False
        return True

    def resized(self, case: Case, lengths: Mapping[Dimension, int], most: int) -> Case:
        """Move dimensions in turn, but leave out each move that gives more than `most` elements."""
        for dimension, length in lengths.items():
            moved = self.relations.moved(case, dimension, dimension.clip(length))
            if (
                moved
                and elements(self.operator, moved) <= most
                and self.finder.is_affordable(moved)
            ):
                case = moved
        return case

    def medium(self, case: Case, lengths: Sequence[int] = MEDIUM_LENGTHS) -> Case:
        """Grow a case's dimensions together, the last ones first, to a few vectors and a bit."""
        for length, dimension in itertools.product(lengths, self.relations.dimensions(case)[::-1]):
            if length > dimension.length(case):
                case = self.resized(case, {dimension: length}, MEDIUM_ELEMENTS)
        return case

    def _affordable(self, case: Case) -> Case:
        """Shorten a workload's longest dimension, until it is small enough to verify."""
        for _ in range(64):
            free = self.relations.dimensions(case)
            if not free or is_within(self.operator, case, SPANNING_ELEMENTS):
                break
            longest = max(
                free, key=lambda each: each.length(case) * (each.length(case) > each.least)
            )
            case = (
                self.relations.moved(case, longest, longest.clip(longest.length(case) // 2)) or case
            )
        return case

    def patterned(self, case: Case, name: str) -> list[Case]:
        """Variants of a case with a pattern in each input that can take it, and in all of those."""
        operator, pattern = self.operator, PATTERNS[name]
        call, ranges = call_of(operator, case), data_ranges(operator, case)
        # A built-in operator gets patterns in its first input only: the rest are windows and such.
        names = [*call.inputs] if operator.owner else {*[*call.inputs][:1]} - {*operator.generators}
        if pattern in FOR_MATRICES and not operator.runs_as_vectorized:  # those take any matrix
            names = [each for each in square_inputs(operator, case) if each in names]
        if pattern in NOT_FINITE:  # an elimination or a transform may spread them as it likes
            names = [
                each
                for each in names
                if operator.owner and each not in square_inputs(operator, case)
            ]
        takers = [
            each
            for each in names
            if can_hold(name, call.inputs[each].dtype, call.inputs[each].ndim)
            and (each not in ranges or name == WITHIN_ANY_RANGE)
        ]
        # Each input gets the pattern on its own. If there are several, all then get it together.
        groups = [[each] for each in takers[:MAX_PATTERNED_INPUTS]] + [takers] * (len(takers) > 1)
        return [replace(case, patterns=dict.fromkeys(group, name)) for group in groups]

    def varied(self, case: Case, sides: Iterable[int] = ()) -> list[Case]:
        """Variants of a case of an author's operator, each with another value of one attribute."""
        if not self.operator.definition:
            return []
        lengths = [*axes_of(case).values()]
        integers = (
            *attributes.INTEGERS,
            *attributes.near([*lengths, *sides]),
            *(-n for n in lengths),
        )
        return [
            *attributes.with_integers(self.relations, case, dict.fromkeys(integers)),
            *attributes.with_floats(self.relations, case, attributes.FLOATS),
        ]

    def _marked(self, cases: Iterable[Case]) -> list[Case]:
        found = (
            attributes.marked_data(self.relations, x) for x in cases if self.operator.definition
        )
        return [*itertools.chain(*found)]

    def _sample(self, cases: Sequence[Case], count: int) -> list[Case]:
        return self.rng.sample(cases, min(len(cases), count))

    def _mixed(self, start: Case, lengths: Mapping[Dimension, list[int]], most: int) -> Case:
        """A case with every dimension at some edge, as far as `most` elements allow."""
        order = self.rng.sample([*lengths], len(lengths))
        return self.resized(start, {each: self.rng.choice(lengths[each]) for each in order}, most)

    def _edges(self, start: Case, *, is_thorough: bool) -> Iterator[Case]:
        """Cases with one dimension at an edge, some with all at edges, and some with hard data."""
        finder, free = self.finder, self.relations.dimensions(start)
        marks = {each: finder.landmarks(start, each) for each in free}
        lengths = {each: finder.lengths(each, marks[each]) for each in free}
        self._lengths.append((start, lengths))
        moves = [(each, n) for each in free for n in lengths[each]]
        moves = moves if is_thorough else self.rng.sample(moves, min(len(moves), SAMPLED_BY_SEED))
        cases = [x for move in moves if (x := self.relations.moved(start, *move))]
        for _ in range(MIXED_BY_SEED * (1 + 3 * is_thorough)):
            cases.append(self._mixed(start, lengths, SPANNING_ELEMENTS))
        yield from (cases := [*filter(finder.is_affordable, cases)])
        modest = [case for case in cases if elements(self.operator, case) <= MEDIUM_ELEMENTS]
        hard = [self.patterned(self.rng.choice(modest), name) for name in PATTERNS if modest]
        yield from self._sample(
            [self.rng.choice(x) for x in hard if x], len(hard) if is_thorough else 3
        )
        if is_thorough:
            for dimension in free:
                yield from self._spanning(start, dimension, marks[dimension])

    def _spanning(self, start: Case, dimension: Dimension, marks: Landmarks) -> Iterator[Case]:
        """Take one axis across several tiles, with hard data, other attributes and other flags."""
        bases = [self.medium(start, MEDIUM_LENGTHS[:count]) for count in (2, 1, 0)]
        moved = (
            self.relations.moved(base, dimension, dimension.clip(marks.several)) for base in bases
        )
        cases = [case for case in moved if case and self.finder.is_affordable(case)]
        if not cases:
            return
        small = (case for case in cases if elements(self.operator, case) <= SPANNING_ELEMENTS)
        yield (case := next(small, cases[-1]))
        holders = {self.operator.prototype.inputs[index].name for index, _ in dimension.axes}
        for name in (name for name, pattern in PATTERNS.items() if pattern in ACROSS_TILES):
            yield from (
                x
                for x in self.patterned(case, name)
                if len(x.patterns) == 1 and {*x.patterns} <= holders
            )
        yield from self._marked([case])
        if self.operator.definition:
            others = (replace(case, attributes=each.attributes) for each in self.starts)
            yield from filter(None, map(self.relations.repaired, others))
        # Values near the sides come first, since no shorter case can have them.
        sides = [n for n in marks.edges if n < marks.several]
        yield from (
            attributes.with_integers(self.relations, case, [n + 1 for n in sides])
            if self.operator.definition
            else ()
        )
        yield from self._sample(self.varied(case, sides), SAMPLED_ATTRIBUTES)

    def random_case(self, most: int = MEDIUM_ELEMENTS) -> Case:
        """Draw everything at once: a seed case, its lengths, its attributes and its data."""
        rng, (start, lengths) = self.rng, self.rng.choice(self._lengths)
        case = self._mixed(start, lengths, most)
        if flags := self.relations.repaired(
            replace(case, attributes=rng.choice(self.starts).attributes)
        ):
            case = flags if self.finder.is_affordable(flags) else case
        if hard := self.patterned(case, rng.choice([*PATTERNS, *["ties"] * 3])):
            case = rng.choice([case, rng.choice(hard)])
        if case.patterns and "ties" not in case.patterns.values():
            return case  # hard data with an odd attribute is more than any formula can bear
        for _ in self.operator.prototype.attributes:
            others = self.varied(case, self.finder.cut(case).sides)
            if others and is_within(self.operator, other := rng.choice(others), most):
                case = other
        return rng.choice([case, *self._marked([case])])

    def _rounds(self) -> Iterator[Iterable[Case]]:
        """Yield the seeds, a medium case's variants, the edges of each seed, and random cases."""
        first, is_authors = self.starts[0], bool(self.operator.definition)
        yield self.starts
        medium = self.medium(first)
        varied = [*filter(self.finder.is_affordable, self.varied(medium))]
        marked = self._marked([medium, *self._sample(varied, SAMPLED_ATTRIBUTES)])
        yield [
            medium,
            *(x for name in PATTERNS for x in self.patterned(medium, name)),
            *varied,
            *marked,
        ]
        workloads = self.operator.samples.workloads * is_authors
        yield filter(self.finder.is_affordable, map(self._affordable, workloads))
        for start in self.starts:
            yield filter(self.finder.is_affordable, self._edges(start, is_thorough=start is first))
        yield filter(
            self.finder.is_affordable,
            (self.random_case() for _ in range(RANDOM_CASES * is_authors)),
        )

    def __iter__(self) -> Iterator[tuple[Case, float]]:
        """Yield each case once, with its share of the whole run for the progress bar."""
        done, rounds = list[Case](), 4 + len(self.starts)
        for cases in map(list, self._rounds()):
            new = [
                case for n, case in enumerate(cases) if case not in done and case not in cases[:n]
            ]
            done += new
            for case in filter(self.is_judged, new):
                yield case, 1 / rounds / len(new)  # each of the rounds has an equal share
