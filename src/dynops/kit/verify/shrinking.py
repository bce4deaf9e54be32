"""The search for a smaller case that fails the same check."""

import itertools
import time
from dataclasses import replace

from dynops.core.errors import BeyondReferenceError, Error
from dynops.core.operator import Case
from dynops.kit.verify.dimensions import axes_of
from dynops.kit.verify.relations import Relations
from dynops.kit.verify.verifier import Failure, Verifier

MAX_RUNS = 150


def shrink(verifier: Verifier, failure: Failure, deadline: float) -> Failure:
    """Drop a failing case's patterns, and lessen its attributes and lengths, while it fails."""
    if failure.check in ("refusal", "compiling"):
        return failure
    relations = Relations(verifier.operator)
    try:
        free = relations.dimensions(failure.case)
    except Error:  # `infer` itself is at fault
        return failure
    runs, smallest, before = itertools.count(1), failure, None
    is_beyond = verifier.is_beyond_reference(failure.case)

    def fails(case: Case | None) -> bool:
        """Whether a case fails the same check. If so, it becomes the smallest."""
        nonlocal smallest
        if not case or next(runs) > MAX_RUNS or time.monotonic() > deadline:
            return False
        try:
            found = verifier.check(case)
        except BeyondReferenceError:
            return False
        is_alike = found and found.check == failure.check
        # A case on which the reference raises too fails for another reason.
        if found and is_alike and (is_beyond or not verifier.is_beyond_reference(case)):
            smallest = found
        return found is smallest

    def is_smaller(case: Case) -> bool:
        return sum(axes_of(case).values()) < sum(axes_of(smallest.case).values())

    for name in failure.case.patterns:
        others = {n: p for n, p in smallest.case.patterns.items() if n != name}
        fails(replace(smallest.case, patterns=others))
    while before is not smallest:
        before = smallest
        for name in smallest.case.attributes if verifier.operator.definition else ():
            others = {n: x for n, x in smallest.case.attributes.items() if n != name}
            fails(relations.repaired(replace(smallest.case, attributes=others)))
        for key, value in relations.integer_attributes(smallest.case).items():
            if key[0] in smallest.case.attributes and verifier.operator.definition:
                lesser = (n for n in dict.fromkeys([1, 2, value // 2]) if 0 < n < value)
                any(fails(relations.with_attribute(smallest.case, key, n)) for n in lesser)
        for dimension in free:
            passing = max(dimension.least, 1) - 1  # bisect between that and the failing length
            while (length := dimension.length(smallest.case)) - passing > 1:
                trial = min(2 * passing + 1, (passing + length) // 2)  # try short lengths first
                shorter = relations.moved(smallest.case, dimension, trial)
                if not (shorter and is_smaller(shorter) and fails(shorter)):
                    passing = trial
    return smallest
