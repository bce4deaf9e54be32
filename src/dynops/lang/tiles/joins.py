"""Where two paths through a kernel meet, each variable must become one thing again."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynops.core.dtypes import DType
from dynops.lang.tiles.flow import value_of
from dynops.lang.tiles.operands import (
    Expression,
    Number,
    Vector,
    dtype_or_sample,
    is_number,
)
from dynops.lang.tiles.state import Snapshot
from dynops.lang.tiles.views import View
from dynops.lang.values import Value, emit, llvm_type

Variables = dict[str, Any]


class Conflict(Exception):
    """The paths hold things that no one variable can."""


class Kind(NamedTuple):
    dtype: DType
    lanes: int | None

    def convert(self, item: Any) -> Any:
        return value_of(item, self.dtype, self.lanes).ir

    def wrap(self, value: Any) -> Number | Vector:
        return (Vector if self.lanes else Number)(Value(value, self.dtype))


def common_kind(items: Sequence[Any]) -> Kind:
    lanes = [item.value.lanes for item in items if isinstance(item, Vector)]
    return Kind(np.result_type(*map(dtype_or_sample, items)), lanes[0] if lanes else None)


def zip_numbers(items: Sequence[Any], combine: Callable[[Sequence[Any]], Any]) -> Any:
    """One thing like the items, with `combine` of theirs for each number or vector in it."""
    first = items[0]
    if all(is_number(item) or isinstance(item, Vector) for item in items):
        return combine(items)
    if any(type(item) is not type(first) for item in items):
        raise Conflict
    if isinstance(first, tuple) and len({*map(len, items)}) == 1:
        parts = [zip_numbers(each, combine) for each in zip(*items, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else tuple(parts)
    if isinstance(first, slice):
        return slice(*zip_numbers([(s.start, s.stop, s.step) for s in items], combine))
    if isinstance(first, View | Expression):
        names = [field.name for field in dataclasses.fields(first) if field.compare]
        fields = [tuple(getattr(item, name) for name in names) for item in items]
        return type(first)(*zip_numbers(fields, combine))
    is_plain = not isinstance(first, tuple | list | dict | np.ndarray)
    if all(item is first or (is_plain and item == first) for item in items):
        return first
    raise Conflict


class Arrival(NamedTuple):
    block: Any  # still open
    variables: Variables
    objects: Snapshot


def join(arrivals: Sequence[Arrival]) -> Variables:
    """Continue where the paths meet. A variable that some lack, or that conflicts, is left out."""
    meeting = emit().append_basic_block()

    def combine(items: Sequence[Any]) -> Any:
        first = items[0]
        if all(
            item is first or (type(item) is type(first) is int and item == first) for item in items
        ):
            return first
        kind = common_kind(items)
        emit().position_at_end(meeting)
        phi = emit().phi(llvm_type(*kind))
        for item, arrival in zip(items, arrivals, strict=True):
            emit().position_at_end(arrival.block)
            phi.add_incoming(kind.convert(item), arrival.block)
        return kind.wrap(phi)

    joined = {}
    for name, first in arrivals[0].variables.items():
        if all(name in arrival.variables for arrival in arrivals):
            items = [arrival.variables[name] for arrival in arrivals]
            try:
                is_same = all(item is first for item in items)
                joined[name] = first if is_same else zip_numbers(items, combine)
            except Conflict:
                continue
    for arrival in arrivals:
        emit().position_at_end(arrival.block)
        emit().branch(meeting)
    emit().position_at_end(meeting)
    return joined


class Retrace(Exception):
    """A loop's body has shown that its head was wrong. The lessons now say how."""


# By variable: the kinds that its numbers need, in order; or None if it cannot be carried at all.
Lessons = dict[str, list[Kind] | None]


class LoopHead:
    """The variables that a loop changes. Their kinds are those before it, until proved wrong."""

    def __init__(self, before: Variables, changed: set[str], lessons: Lessons) -> None:
        self._lessons, self._entry, self._block = lessons, emit().block, emit().append_basic_block()
        self._carried = {
            name: self._carry(item, lessons.get(name))
            for name, item in before.items()
            if name in changed and lessons.get(name, ()) is not None
        }
        self.variables = {n: v for n, v in before.items() if n not in changed} | self._carried
        emit().position_at_end(self._entry)
        emit().branch(self._block)
        emit().position_at_end(self._block)

    def _carry(self, item: Any, learnt: list[Kind] | None) -> Any:
        kinds = iter(learnt or ())

        def start(items: Sequence[Any]) -> Any:
            kind = next(kinds, None) or common_kind(items)
            emit().position_at_end(self._entry)
            first = kind.convert(items[0])
            emit().position_at_end(self._block)
            phi = emit().phi(first.type)
            phi.add_incoming(first, self._entry)
            return kind.wrap(phi)

        return zip_numbers([item], start)

    def go_back(self, after: Variables) -> None:
        needed: list[Kind] = []

        def feed(pair: Sequence[Any]) -> Any:
            needed.append(common_kind(pair))
            if needed[-1] != common_kind(pair[:1]):
                self._lessons[name] = needed
                raise Retrace
            pair[0].value.ir.add_incoming(needed[-1].convert(pair[1]), emit().block)
            return pair[0]

        for name, carried in self._carried.items():
            needed = []
            try:
                zip_numbers([carried, after[name]], feed)
            except (Conflict, KeyError):
                self._lessons[name] = None
                raise Retrace from None
        emit().branch(self._block)
