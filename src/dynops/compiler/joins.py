"""Merging a kernel's variables where paths meet: after a branch, and at the head of a loop.

A variable that differs between the paths becomes one of LLVM's phi nodes, which takes its value
from whichever path ran. A variable with parts, such as a tuple, gets a phi node for each leaf: each
number, vector or address in it. A loop carries a variable if it hands the value from one iteration
to the next.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from dynops.compiler.pointers import ADDRESS, KernelType, Pointer, Record, kind_of, symbol
from dynops.compiler.state import Snapshot
from dynops.compiler.values import (
    CONSTANTS,
    Composite,
    Value,
    emit,
    lift,
    llvm_type,
    unwrapped,
    weak,
)

Variables = dict[str, object]
# A tracer's `wrap` method. In a user's kernel it turns a bare value into a `Number`, a `Vector` or
# a `Complex`. In a built-in kernel it returns the value as it is.
Wrap = Callable[[Value | complex], object]


class Conflict(Exception):
    """The paths give a variable things that cannot be merged, such as a number and a pointer."""


class PhiType(NamedTuple):
    """The type of a merged value: a number, a vector, a pointer or a record."""

    kind: KernelType
    lanes: int | None = None  # None unless it is a vector

    @classmethod
    def of(cls, items: Sequence[object]) -> "PhiType":
        """The type that can hold all the items. Raises `Conflict` if there is none.

        If any item is a vector, the result is a vector, and any scalar's own precision is ignored.
        """
        if any(isinstance(item, Pointer | Record) for item in items):
            # A number puts False in the set, so it conflicts with any pointer or record.
            if len(kinds := {isinstance(x, Pointer | Record) and kind_of(x) for x in items}) > 1:
                raise Conflict
            return cls(kinds.pop())  # type: ignore[arg-type]
        values = [item for item in map(unwrapped, items) if isinstance(item, Value)]
        if len(lanes := {value.lanes for value in values} - {None}) > 1:
            raise Conflict
        dtypes = [value.dtype for value in values if value.lanes or not lanes]
        return cls(np.result_type(*dtypes, *map(weak, items)), next(iter(lanes), None))

    def convert(self, item: object) -> ir.Value:
        """An item as an LLVM value of this type."""
        if isinstance(item, Pointer | Record):
            return item.ir
        assert isinstance(self.kind, np.dtype)
        if isinstance(item := unwrapped(item), Value):
            item = item.astype(self.kind)
        with np.errstate(over="ignore"):
            return lift(item, self.kind, self.lanes).ir

    def phi(self, wrap: Wrap) -> tuple[ir.PhiInstr, object]:
        """Emit an empty phi node. Returns it, and the object that the kernel sees in its place."""
        if not isinstance(self.kind, np.dtype):
            return (phi := emit().phi(ADDRESS)), symbol(phi, self.kind)
        return (phi := emit().phi(llvm_type(*self))), wrap(Value(phi, self.kind))


def zip_values(items: Sequence[object], combine: Callable[[Sequence[object]], object]) -> object:
    """Merge items of one structure, such as tuples, by calling `combine` on matching leaves.

    Any other part, such as a string or a dtype, must be the same in all the items. Raises
    `Conflict` if it is not, or if the structures differ.
    """
    if all(isinstance(unwrapped(item), (Value, Pointer, Record, *CONSTANTS)) for item in items):
        return combine(items)
    if any(type(item) is not type(first := items[0]) for item in items):
        raise Conflict

    def parts(names: Sequence[str]) -> list[object]:
        return [zip_values([getattr(item, name) for item in items], combine) for name in names]

    if isinstance(first, tuple) and len({*map(len, items)}) == 1:  # type: ignore[arg-type]
        zipped = [zip_values(each, combine) for each in zip(*items, strict=True)]
        return getattr(first, "_make", tuple)(zipped)
    if isinstance(first, slice):
        return slice(*parts(("start", "stop", "step")))
    # A `Composite` is a dataclass that holds values, such as a view. A field that is declared with
    # `compare=False` is only a note about the object, and goes back to its default.
    if isinstance(first, Composite):
        return type(first)(*parts([f.name for f in dataclasses.fields(first) if f.compare]))  # type: ignore[arg-type]
    # Containers must be the very same object, since `==` on values inside them would emit code.
    is_plain = not isinstance(first, tuple | list | dict | np.ndarray)
    if all(item is first or (is_plain and item == first) for item in items):
        return first
    raise Conflict


def _joinable(item: object, wrap: Wrap) -> object:
    """Wrap a complex constant, so that its two parts can be merged."""
    return wrap(item) if isinstance(item, complex) else item


class Predecessor(NamedTuple):
    """One path's state at the point where it meets others."""

    block: ir.Block  # the path's last block, which `join` has yet to end with a branch
    variables: Variables
    objects: Snapshot  # the Python objects that the kernel can reach; see `state.py`


def join(predecessors: Sequence[Predecessor], wrap: Wrap) -> Variables:
    """Merge paths into a new block, go on from there, and return the merged variables.

    A variable that some paths lack, or that conflicts, is left out.
    """
    if len(predecessors) == 1:
        emit().position_at_end(predecessors[0].block)
        return predecessors[0].variables
    meeting = emit().append_basic_block()

    def combine(items: Sequence[object]) -> object:
        first = items[0]
        # Equal ints stay a constant, so that code which tests them is still decided while
        # compiling. Equal floats may yet differ, as 0.0 and -0.0 do.
        if all(x is first or (type(x) is type(first) is int and x == first) for x in items):
            return first
        type_ = PhiType.of(items)
        emit().position_at_end(meeting)
        phi, result = type_.phi(wrap)
        for item, predecessor in zip(items, predecessors, strict=True):
            emit().position_at_end(predecessor.block)
            phi.add_incoming(type_.convert(item), predecessor.block)
        return result

    joined = {}
    for name, first in predecessors[0].variables.items():
        if all(name in predecessor.variables for predecessor in predecessors):
            items = [predecessor.variables[name] for predecessor in predecessors]
            try:
                is_same = all(item is first for item in items)
                items = [_joinable(item, wrap) for item in items]
                joined[name] = first if is_same else zip_values(items, combine)
            except Conflict:
                continue
    for predecessor in predecessors:
        emit().position_at_end(predecessor.block)
        emit().branch(meeting)
    emit().position_at_end(meeting)
    return joined


class Retrace(Exception):
    """The kernel must be traced again, because a loop's head was wrong about a variable.

    Either its type was too narrow, or it cannot be carried: an iteration leaves it unset, or sets
    it to another kind of thing. The loop's `CarriedTypes` already hold the correction.
    """


# What earlier traces have learnt about a loop's variables, by name. A list has the types of the
# variable's leaves, in order. None means that it cannot be carried, so each iteration starts with
# it unset. A variable with no entry keeps the types that it had before the loop.
CarriedTypes = dict[str, list[PhiType] | None]


class LoopHead:
    """The first block of a loop, with a phi node for each variable that the loop changes.

    Each starts with the type that it had before the loop. If the body proves that wrong, `go_back`
    raises `Retrace`.
    """

    def __init__(self, before: Variables, changed: set[str], known: CarriedTypes, wrap: Wrap):
        self._known, self._wrap = known, wrap
        self._entry, self._block = emit().block, emit().append_basic_block()
        self._carried = {
            name: self._carry(item, known.get(name))
            for name, item in before.items()
            if name in changed and known.get(name, ()) is not None  # only None rules it out
        }
        self.variables = {n: v for n, v in before.items() if n not in changed} | self._carried
        emit().position_at_end(self._entry)
        emit().branch(self._block)
        emit().position_at_end(self._block)

    def _carry(self, item: object, known: list[PhiType] | None) -> object:
        """Replace each leaf of a variable with a phi node that starts at the leaf's value."""
        types = iter(known or ())

        def start(items: Sequence[object]) -> object:
            # `known` stops at the leaf that forced a retrace. Later leaves keep their own types.
            type_ = next(types, None) or PhiType.of(items)
            emit().position_at_end(self._entry)
            first = type_.convert(items[0])
            emit().position_at_end(self._block)
            phi, result = type_.phi(self._wrap)
            phi.add_incoming(first, self._entry)
            return result

        return zip_values([_joinable(item, self._wrap)], start)

    def go_back(self, after: Variables) -> None:
        """Close the loop: give the phi nodes their next values, and branch to the head."""
        needed: list[PhiType] = []

        def feed(pair: Sequence[object]) -> object:
            # The pair is a leaf's phi node, and the leaf's value at the end of the iteration.
            needed.append(PhiType.of(pair))
            if needed[-1] != PhiType.of(pair[:1]):
                self._known[name] = needed
                raise Retrace
            # The phi node has this type already, so converting it gives the node itself.
            needed[-1].convert(pair[0]).add_incoming(needed[-1].convert(pair[1]), emit().block)
            return pair[0]

        for name, carried in self._carried.items():
            needed = []
            try:
                zip_values([carried, _joinable(after[name], self._wrap)], feed)
            except (Conflict, KeyError):
                self._known[name] = None
                raise Retrace from None
        emit().branch(self._block)
