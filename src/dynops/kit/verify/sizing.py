"""Growing and shrinking all the dimensions of a case, within limits on its size."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

from dynops.core.operator import Case
from dynops.kit.verify.calls import elements, is_within
from dynops.kit.verify.dimensions import Dimension
from dynops.kit.verify.edges import EdgeFinder

MEDIUM_LENGTHS, MEDIUM_ELEMENTS = (9, 19, 35, 67), 1 << 15  # a little past powers of two
LARGE_ELEMENTS = 1 << 17
TILED_ELEMENTS, HUGE_FLOPS = 1 << 30, 1 << 35  # of a case that is only tiled, to see its strategy
SLOWEST_TILING = 0.3  # seconds. A slower one builds tables, which the next length could not afford


def within(finder: EdgeFinder, case: Case, lengths: Mapping[Dimension, int], most: int) -> Case:
    """Move dimensions in turn, but leave out each move that gives more than `most` elements."""
    for dimension, length in lengths.items():
        moved = finder.relations.moved(case, dimension, dimension.clip(length))
        if moved and elements(finder.operator, moved) <= most and finder.is_affordable(moved):
            case = moved
    return case


def medium(finder: EdgeFinder, case: Case, lengths: Sequence[int] = MEDIUM_LENGTHS) -> Case:
    """Grow a case's dimensions together, the last ones first, to a few vectors and a remainder."""
    for length, dimension in itertools.product(lengths, finder.relations.dimensions(case)[::-1]):
        if length > dimension.length(case):
            case = within(finder, case, {dimension: length}, MEDIUM_ELEMENTS)
    return case


def least(finder: EdgeFinder, case: Case) -> Case:
    """A case with each dimension at 1, or as near to that as it goes."""
    return within(finder, case, dict.fromkeys(finder.relations.dimensions(case), 1), TILED_ELEMENTS)


def shortened(finder: EdgeFinder, workload: Case) -> Case:
    """Halve a workload's longest dimension, until it is small enough to verify."""
    case, relations = workload, finder.relations
    while (size := elements(finder.operator, case)) > LARGE_ELEMENTS:
        free = sorted(relations.dimensions(case), key=lambda each: -each.length(case))
        halved = (relations.moved(case, x, x.clip(x.length(case) // 2)) for x in free)
        smaller = (x for x in halved if x and 0 < elements(finder.operator, x) < size)
        if (case := next(smaller, workload)) is workload:
            break
    return case


def other_strategies(finder: EdgeFinder, start: Case) -> Iterator[Case]:
    """A case for each further choice of kernels that the tiling makes as one axis grows.

    Some may be far too large to verify.
    """
    seen, smallest = [finder.cut(start).constants], least(finder, start)
    for dimension in finder.relations.dimensions(smallest):
        for length in sorted({dimension.clip(1 << n) for n in range(TILED_ELEMENTS.bit_length())}):
            case, began = finder.relations.moved(smallest, dimension, length), time.monotonic()
            if case and is_within(finder.operator, case, TILED_ELEMENTS, HUGE_FLOPS):
                cut = finder.cut(case)
                is_slow = time.monotonic() > began + SLOWEST_TILING
                if cut.tiles and cut.constants not in seen:
                    seen.append(cut.constants)
                    yield case
                if is_slow:
                    break
