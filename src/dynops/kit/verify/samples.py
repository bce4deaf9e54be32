"""Calls that follow from a prototype: some that are accepted, and some that must be refused."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS, DType, complex_dtype, compute_dtype
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.operator import Case, OpDef, Refusal
from dynops.core.prototype import Operand
from dynops.core.spec import Spec
from dynops.kit.verify.attributes import with_attribute, with_words
from dynops.kit.verify.calls import is_accepted, is_within
from dynops.kit.verify.dimensions import dimensions, resized, with_lengths
from dynops.kit.verify.relations import Relations

LENGTHS, RANKS = (5, 8, 64, 1), (2, 1, 3, 0, 4)  # in the order tried
MAX_TRIALS, MAX_SHAPES, MAX_FLAGS = 500, 4, 4
# The values that required attributes get, and how much a numeric one is raised by in a variant.
STAND_INS: dict[object, object] = {int: 1, float: 1.0, bool: False, str: ""}
STAND_INS |= {list[int]: (1,), list[float]: (1.0,)}
NUDGES: dict[object, float] = {int: 1, float: 0.25}
MAX_MIXED = 4  # how many inputs are given another dtype, one input at a time
WIDE_RANGE = (-100, 100)  # where a careless exp overflows
WORKLOAD_ELEMENTS, WORKLOAD_FLOPS = 4 << 20, 4 << 30


def _ranks(operand: Operand) -> list[int]:
    """The ranks to try for an input, in order."""
    most = math.inf if operand.max_rank is None else operand.max_rank
    return [rank for rank in RANKS if operand.min_rank <= rank <= most] or [operand.min_rank]


def _spec(operand: Operand, rank: int, length: int) -> Spec:
    """An input of this rank, with every axis as near to `length` as its range allows."""
    ranges = operand.lengths or [(0, None)] * rank
    shape = [max(least, length if most is None else min(length, most)) for least, most in ranges]
    return Spec(shape, operand.dtypes[0])


def _first_shapes(operator: OpDef) -> list[Case]:
    """Search for a few calls that `infer` accepts, each with other ranks."""
    inputs, found = operator.prototype.inputs, list[Case]()
    attributes = {
        a.name: STAND_INS[a.type] if a.default is None else a.default
        for a in operator.prototype.attributes
        if a.required
    }
    relations, is_taken = Relations(operator), partial(is_accepted, operator)
    alike = [[rank if rank in _ranks(o) else _ranks(o)[0] for o in inputs] for rank in RANKS]
    mixed = itertools.islice(itertools.product(*map(_ranks, inputs)), MAX_TRIALS)
    for ranks in dict.fromkeys(map(tuple, itertools.chain(alike, mixed))):
        pairs = [*zip(inputs, ranks, strict=True)]
        *usual, last = (Case(tuple(_spec(*pair, n) for pair in pairs), attributes) for n in LENGTHS)
        worded = with_words(relations, usual[1]) if "" in attributes.values() else ()
        # Lengths that depend on each other are solved for, before lengths of 1 are resorted to.
        solved = filter(None, map(relations.repaired, [*usual, *worded]))
        accepted = itertools.chain(filter(is_taken, usual), solved, filter(is_taken, [last]))
        found += itertools.islice(accepted, 1)
        if len(found) == MAX_SHAPES:
            break
    return found


def _retyped(operator: OpDef, case: Case, names: Sequence[str]) -> Case | None:
    """Give each input the first of these dtypes that it takes; None if no input takes any."""
    inputs, is_taken = [*case.inputs], False
    for index, (operand, spec) in enumerate(zip(operator.prototype.inputs, inputs, strict=False)):
        if operator.is_vectorized and isinstance(spec, Spec) and spec.dtype.kind in "biu":
            continue  # its prototype allows any dtype, but the function needs this one
        if isinstance(spec, Spec) and (taken := [n for n in names if n in operand.dtypes]):
            inputs[index], is_taken = Spec(spec.shape, taken[0]), True
    return replace(case, inputs=tuple(inputs)) if is_taken else None


def with_dtype(operator: OpDef, case: Case, dtype: DType) -> Case | None:
    """Give each input the dtype, or else its complex form; None if no input takes either."""
    complex_form = [complex_dtype(compute_dtype(dtype)).name] if dtype.name in REALS else []
    return _retyped(operator, case, [dtype.name, *complex_form])


def with_wide_range(operator: OpDef, case: Case) -> Case:
    """Give `WIDE_RANGE` to each input of floats that has no range of its own."""
    pairs = zip(operator.prototype.inputs, case.inputs, strict=True)
    floats = [o.name for o, s in pairs if isinstance(s, Spec) and s.dtype.name in REALS]
    free = [name for name in floats if name not in operator.definition.ranges]
    return replace(case, ranges={**dict.fromkeys(free, WIDE_RANGE), **case.ranges})


def _variants(operator: OpDef, case: Case) -> Iterator[Case]:
    """Vary a case's dtypes, attributes and data, and leave out each optional input in turn."""
    inputs, attributes = operator.prototype.inputs, operator.prototype.attributes
    pairs = [*zip(inputs, case.inputs, strict=True)]
    for dtype in dict.fromkeys(dtype for operand in inputs for dtype in operand.dtypes):
        yield _retyped(operator, case, [dtype]) or case
    for changed, spec in pairs[: MAX_MIXED * (len(pairs) > 1)]:  # a lone input has no mix
        for dtype in changed.dtypes[1:2] if isinstance(spec, Spec) else ():
            other = Spec(spec.shape, dtype)  # type: ignore[union-attr]
            yield replace(case, inputs=tuple(other if o is changed else s for o, s in pairs))
    for attribute in attributes:
        if attribute.type in NUDGES:
            value = case.attributes.get(attribute.name, attribute.default) or 0
            yield with_attribute(case, attribute.name, value + NUDGES[attribute.type])
    yield with_wide_range(operator, case)
    flags = [a for a in attributes if a.type is bool][:MAX_FLAGS]
    for count in range(1, len(flags) + 1):
        for flipped in itertools.combinations(flags, count):
            changes = {flag.name: not flag.default for flag in flipped}
            yield replace(case, attributes={**case.attributes, **changes})
    yield from with_words(Relations(operator), case)
    for absent in (operand for operand in inputs if not operand.required):
        yield replace(case, inputs=tuple(None if o is absent else spec for o, spec in pairs))


def seeds(operator: OpDef) -> list[Case]:
    """The cases that others grow from: the operator's own, and a user's prototype's suggestions."""
    found = [*operator.samples.cases]
    if operator.definition:
        found = [*_first_shapes(operator), *found]
        if not found:
            raise InvalidValueError(
                f"{operator.name}: infer refuses every call that the prototype suggests. Give the "
                "operator a valid one, as in cases=['x=float32[3,70] axis=1']."
            )
        for case in map(Relations(operator).repaired, [*_variants(operator, found[0])]):
            if case and case not in found:
                found.append(case)
    return found


def workloads(operator: OpDef) -> list[Case]:
    """The cases to time: the operator's own, or else its first seed grown to some milliseconds."""
    if operator.samples.workloads:
        return [*operator.samples.workloads]
    case = seeds(operator)[0]
    free = dimensions(operator, case)
    for power in range(1, WORKLOAD_ELEMENTS.bit_length()):
        larger = resized(case, {dimension: dimension.clip(1 << power) for dimension in free})
        if is_within(operator, larger, 3 * WORKLOAD_ELEMENTS, WORKLOAD_FLOPS):
            case = larger
        elif is_accepted(operator, larger):
            break
    return [case]


def refusals(operator: OpDef) -> list[Refusal]:
    """The calls that must be refused: the operator's own, and a breach of each prototype rule."""
    case, found = seeds(operator)[0], [*operator.samples.refusals]
    for index, operand in enumerate(operator.prototype.inputs[: len(case.inputs)]):
        found += _breaches(case, index, operand)
    for attribute in operator.prototype.attributes:
        wrong = with_attribute(case, attribute.name, 1j)  # no attribute is complex
        found.append(Refusal(wrong, InvalidTypeError, attribute.name))
    return found


def _breaches(case: Case, index: int, operand: Operand) -> Iterator[Refusal]:
    """Yield calls in which one input is missing, or has a wrong dtype, rank or length."""

    def given(spec: Spec | None, error: type[Error]) -> Refusal:
        inputs = (*case.inputs[:index], spec, *case.inputs[index + 1 :])
        return Refusal(replace(case, inputs=inputs), error, operand.name)

    if operand.required:
        yield given(None, MissingArgumentError)
    if not isinstance(spec := case.inputs[index], Spec):
        return
    for dtype in [d for d in (*REALS, *INTEGERS, *COMPLEXES) if d not in operand.dtypes][:1]:
        yield given(Spec(spec.shape, dtype), InvalidTypeError)
    # Here and below, -1 stands for a limit that cannot be broken, and is skipped.
    for rank in (operand.min_rank - 1, -1 if operand.max_rank is None else operand.max_rank + 1):
        if rank >= 0:
            yield given(Spec((1,) * rank, spec.dtype), InvalidValueError)
    for axis, (least, most) in enumerate(operand.lengths):
        for length in (least - 1, -1 if most is None else most + 1):
            if length >= 0:
                outside = with_lengths(case, {(index, axis): length})
                yield Refusal(outside, InvalidValueError, operand.name)
