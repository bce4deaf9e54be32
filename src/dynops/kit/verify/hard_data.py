"""Variants of a case whose data has one of the patterns in `patterns.py`."""

from collections.abc import Iterable
from dataclasses import replace

from dynops.core.operator import Case, OpDef
from dynops.kit.verify.calls import call_of, data_ranges
from dynops.kit.verify.dimensions import square_inputs
from dynops.kit.verify.patterns import FOR_MATRICES, NOT_FINITE, PATTERNS, Pattern, can_hold, ties
from dynops.kit.verify.samples import with_wide_range

MAX_PATTERNED_INPUTS = 3  # only so many get each pattern on their own


def patterned(operator: OpDef, case: Case, pattern: Pattern) -> list[Case]:
    """Variants of a case with a pattern in each input that can take it, and in all of those."""
    call, ranges, name = call_of(operator, case), data_ranges(operator, case), pattern.__name__
    # A built-in operator gets patterns in its first input only: the rest are windows, lengths, etc.
    names = {*call.inputs} if operator.owner else {*[*call.inputs][:1]} - {*operator.generators}
    if pattern in FOR_MATRICES and not operator.runs_as_vectorized:  # those take any matrix
        names &= {*square_inputs(operator, case)}
    if pattern in NOT_FINITE:  # an elimination or a built-in transform may spread them further
        names = names - {*square_inputs(operator, case)} if operator.owner else set()
    if pattern is not ties:  # the one pattern that never leaves an input's range
        names -= {*ranges}
    takers = [n for n, x in call.inputs.items() if n in names and can_hold(name, x.dtype, x.ndim)]
    # Each input gets the pattern on its own. If there are several, all then get it together.
    groups = [[each] for each in takers[:MAX_PATTERNED_INPUTS]] + [takers] * (len(takers) > 1)
    return [replace(case, patterns=dict.fromkeys(group, name)) for group in groups]


def with_hard_data(
    operator: OpDef, case: Case, patterns: Iterable[Pattern] = PATTERNS.values()
) -> list[Case]:
    """A case, then with data over a wide range, and then with each pattern."""
    wide = [with_wide_range(operator, case)] if operator.definition else []
    return [case, *wide, *(x for pattern in patterns for x in patterned(operator, case, pattern))]
