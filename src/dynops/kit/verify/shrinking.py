"""The search for a smaller case that fails the same check."""

import itertools
import time
from dataclasses import replace

from dynops.core.errors import BeyondReferenceError, Error
from dynops.core.operator import Case
from dynops.kit.verify.calls import is_accepted
from dynops.kit.verify.dimensions import dimensions, resized
from dynops.kit.verify.verifier import Failure, Verifier

MAX_RUNS = 150


def shrink(verifier: Verifier, failure: Failure, deadline: float) -> Failure:
    """Drop a failing case's patterns and shorten its dimensions, as long as it still fails."""
    if failure.check in ("refusal", "compiling"):
        return failure
    try:
        free = dimensions(verifier.operator, failure.case)
    except Error:  # `infer` itself is at fault
        return failure
    runs, smallest, before = itertools.count(1), failure, None

    def fails(case: Case) -> bool:
        """Whether a case fails the same check. If so, it becomes the smallest."""
        nonlocal smallest
        if next(runs) > MAX_RUNS or time.monotonic() > deadline:
            return False
        try:
            found = verifier.check(case) if is_accepted(verifier.operator, case) else None
        except BeyondReferenceError:
            return False
        if found and found.check == failure.check:
            smallest = found
        return found is smallest

    for name in failure.case.patterns:
        others = {n: p for n, p in smallest.case.patterns.items() if n != name}
        fails(replace(smallest.case, patterns=others))
    while before is not smallest:
        before = smallest
        for dimension in free:
            passing = max(dimension.least, 1) - 1  # bisect between that and the failing length
            while (length := dimension.length(smallest.case)) - passing > 1:
                trial = min(2 * passing + 1, (passing + length) // 2)  # try short lengths first
                if not fails(resized(smallest.case, {dimension: trial})):
                    passing = trial
    return smallest
