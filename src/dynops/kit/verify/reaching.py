"""More cases, to reach the lines, branches and loops that a campaign has missed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from dynops.core.operator import Case
from dynops.kit.verify import attributes, sizing
from dynops.kit.verify.calls import call_of, data_ranges, is_within
from dynops.kit.verify.campaign import Campaign
from dynops.kit.verify.coverage import Coverage
from dynops.kit.verify.sizing import HUGE_FLOPS, LARGE_ELEMENTS

HUGE_ELEMENTS = 1 << 24  # of a case that is run only to see what it reaches
RANDOM_CASES = 100


def _by_literals(campaign: Campaign) -> Iterator[Case]:
    """Cases whose attributes, data or lengths lie at the numbers in the author's code."""
    operator, relations = campaign.operator, campaign.relations
    numbers = [x for x in campaign.finder.numbers if math.isfinite(x)]
    whole = attributes.near(x for x in numbers if type(x) is int)
    medium = sizing.medium(campaign.finder, campaign.starts[0])
    least = sizing.least(campaign.finder, campaign.starts[0])
    scaled = [x * factor for x in numbers for factor in (1, 2, 0.5)]
    yield from attributes.with_integers(relations, medium, whole)
    yield from attributes.with_floats(relations, medium, scaled)
    free = call_of(operator, medium).inputs.keys() - data_ranges(operator, medium).keys()
    for name in sorted(free):
        for span in (own for x in numbers for own in ((x, x), (-2 * abs(x), 2 * abs(x)))):
            yield replace(medium, ranges={**medium.ranges, name: span})
    for length in (n for n in whole if 0 <= n <= HUGE_ELEMENTS):
        for dimension in relations.dimensions(least):
            if moved := relations.moved(least, dimension, dimension.clip(length)):
                yield moved


def further_cases(campaign: Campaign, coverage: Coverage) -> Iterator[Case]:
    """Yield cases that may reach what is missing, for as long as something is."""

    def candidates() -> Iterator[Case]:
        yield from campaign.strategies
        yield from _by_literals(campaign)
        yield from (campaign.random_case(LARGE_ELEMENTS) for _ in range(RANDOM_CASES))

    for case in itertools.takewhile(lambda _: coverage.missing, candidates()):
        lacks_line = any(site.event == "line" for site in coverage.missing)
        most = HUGE_ELEMENTS if lacks_line else LARGE_ELEMENTS
        if is_within(campaign.operator, case, most, HUGE_FLOPS) and campaign.is_judged(case):
            yield case
