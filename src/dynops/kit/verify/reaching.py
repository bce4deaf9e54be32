"""More cases, to reach the lines, branches and loops that a campaign has missed."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dynops.core.operator import Case
from dynops.kit.verify import attributes
from dynops.kit.verify.calls import call_of, data_ranges, is_within
from dynops.kit.verify.campaign import SPANNING_ELEMENTS, Campaign
from dynops.kit.verify.coverage import Coverage
from dynops.kit.verify.patterns import PATTERNS

HUGE_ELEMENTS, HUGE_FLOPS = 1 << 24, 1 << 35  # of a case that is run only to see what it reaches
TILED_ELEMENTS = 1 << 30  # of one that is only tiled
SLOWEST_TILING = 0.3  # seconds. A slower one builds tables, which the next length could not afford
RANDOM_CASES = 100


def _least(campaign: Campaign) -> Case:
    """The first seed case with each dimension at 1, or as near to that as it goes."""
    first = campaign.starts[0]
    ones = dict.fromkeys(campaign.relations.dimensions(first), 1)
    return campaign.resized(first, ones, HUGE_ELEMENTS)


def other_strategies(campaign: Campaign) -> Iterator[Case]:
    """A case for each choice of kernels and constants that the tiling makes as one axis grows."""
    relations, least, seen = campaign.relations, _least(campaign), list[object]()
    for dimension in relations.dimensions(least):
        for length in sorted({dimension.clip(1 << n) for n in range(TILED_ELEMENTS.bit_length())}):
            case, start = relations.moved(least, dimension, length), time.monotonic()
            if case and is_within(campaign.operator, case, TILED_ELEMENTS, HUGE_FLOPS):
                if (cut := campaign.finder.cut(case)).tiles and cut.constants not in seen:
                    seen.append(cut.constants)
                    yield case
                if time.monotonic() > start + SLOWEST_TILING:
                    break


def _by_literals(campaign: Campaign) -> Iterator[Case]:
    """Cases whose attributes, data or lengths lie at the numbers in the author's code."""
    operator, relations = campaign.operator, campaign.relations
    numbers = [x for x in campaign.finder.numbers if math.isfinite(x)]
    whole = attributes.near(x for x in numbers if type(x) is int)
    medium, least = campaign.medium(campaign.starts[0]), _least(campaign)
    yield from attributes.with_integers(relations, medium, whole)
    yield from attributes.with_floats(
        relations, medium, [x * n for x in numbers for n in (1, 2, 0.5)]
    )
    free = call_of(operator, medium).inputs.keys() - data_ranges(operator, medium).keys()
    for name in sorted(free):
        for span in (own for x in numbers for own in ((x, x), (-2 * abs(x), 2 * abs(x)))):
            yield replace(medium, ranges={**medium.ranges, name: span})
    for length in (n for n in whole if 0 <= n <= HUGE_ELEMENTS):
        for dimension in relations.dimensions(least):
            yield from filter(None, [relations.moved(least, dimension, dimension.clip(length))])


def further_cases(
    campaign: Campaign, coverage: Coverage, strategies: Sequence[Case]
) -> Iterator[Case]:
    """Yield cases that may reach what is missing, for as long as something is."""

    def candidates() -> Iterator[Case]:
        yield from strategies
        yield from _by_literals(campaign)
        for case in filter(campaign.finder.is_affordable, strategies):
            yield from (each for name in PATTERNS for each in campaign.patterned(case, name))
        yield from (campaign.random_case(SPANNING_ELEMENTS) for _ in range(RANDOM_CASES))

    for case in itertools.takewhile(lambda _: coverage.missing, candidates()):
        lacks_line = any(site.event == "line" for site in coverage.missing)
        most = HUGE_ELEMENTS if lacks_line else SPANNING_ELEMENTS
        if is_within(campaign.operator, case, most, HUGE_FLOPS) and campaign.is_judged(case):
            yield case
