"""The search for a smaller case that fails the same check."""

import time
from dataclasses import replace

from dynops.core.errors import Error
from dynops.core.operator import Case
from dynops.kit.verify.calls import is_accepted
from dynops.kit.verify.dimensions import Dimension, dimensions, resized
from dynops.kit.verify.verifier import Failure, Verifier

MAX_RUNS = 150


class _Search:
    def __init__(self, verifier: Verifier, failure: Failure, deadline: float) -> None:
        self._verifier, self.smallest, self._deadline, self._runs = verifier, failure, deadline, 0

    def fails(self, case: Case) -> bool:
        self._runs += 1
        if self._runs > MAX_RUNS or time.monotonic() > self._deadline:
            return False
        found = self._verifier.check(case) if is_accepted(self._verifier.operator, case) else None
        if found and found.check == self.smallest.check:
            self.smallest = found
        return found is self.smallest

    def drop_pattern(self, name: str) -> None:
        case = self.smallest.case
        self.fails(replace(case, patterns={n: p for n, p in case.patterns.items() if n != name}))

    def shorten(self, dimension: Dimension) -> None:
        passing = max(dimension.least, 1) - 1  # bisect between that and the failing length
        while (length := dimension.length(self.smallest.case)) - passing > 1:
            trial = min(2 * passing + 1, (passing + length) // 2)
            if not self.fails(resized(self.smallest.case, {dimension: trial})):
                passing = trial


def shrink(verifier: Verifier, failure: Failure, deadline: float) -> Failure:
    if failure.check in ("refusal", "compiling"):
        return failure
    try:
        free = dimensions(verifier.operator, failure.case)
    except Error:  # `infer` itself is at fault
        return failure
    search, before = _Search(verifier, failure, deadline), None
    for name in failure.case.patterns:
        search.drop_pattern(name)
    while before is not search.smallest:
        before = search.smallest
        for dimension in free:
            search.shorten(dimension)
    return search.smallest
