"""Loops, branches and variables for the tile compiler, over the tile language's `Number`s.

A loop is a Python generator that yields once: whatever the `for` body emits is the loop's body.
A branch is a generator too: `either` yields once for each side.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir

from dynops.compiler.pointers import ADDRESS, Bytes, Pointer
from dynops.compiler.tiles.functions import convert
from dynops.compiler.tiles.machine import machine
from dynops.compiler.tiles.operands import Number, Vector, dtype_or_sample
from dynops.compiler.values import INT64, Value, branch, emit, lift
from dynops.core.dtypes import DType

Integer = int | Number | Value


def value_of(item: object, dtype: DType | None = None, lanes: int | None = None) -> Value:
    """Convert a constant, a number or a vector to a `Value`, by default of its own dtype."""
    dtype = np.result_type(dtype_or_sample(item)) if dtype is None else dtype
    if isinstance(item, Number | Vector):
        item = item.value
    if isinstance(item, Value):
        return lift(convert(item, dtype), dtype, lanes)
    with np.errstate(over="ignore"):
        return lift(item, dtype, lanes)


def as_number(value: Value) -> Number:
    """Widen a scalar to the tile language's bool, 64-bit int or 64-bit float."""
    return Number(value.astype(np.dtype({"b": bool, "f": float}.get(value.dtype.kind, int))))


def pointer(address: Integer) -> Bytes:
    """An integer address as a pointer to bytes."""
    return Pointer(emit().inttoptr(value_of(address, INT64).ir, ADDRESS), np.dtype(np.uint8))


class Variable:
    """A variable that generated code can change, or with `count` an array of them.

    It is allocated on the stack, from where LLVM moves it to a register.
    """

    def __init__(self, first: Value, count: int = 1) -> None:
        self._dtype, self._lanes = first.dtype, first.lanes
        block = emit().block
        emit().position_at_start(emit().function.entry_basic_block)
        self.ir = emit().alloca(first.ir.type, count)
        self.ir.type, self._type = ADDRESS, first.ir.type
        emit().position_at_end(block)
        self.set(first)

    def _at(self, index: Integer) -> ir.Value:
        return emit().gep(self.ir, [value_of(index, INT64).ir], source_etype=self._type)

    def get(self, index: Integer = 0) -> Value:
        return Value(emit().load(self._at(index), typ=self._type), self._dtype)

    def set(self, value: object, index: Integer = 0) -> None:
        emit().store(value_of(value, self._dtype, self._lanes).ir, self._at(index))


def counter(first: Integer) -> Variable:
    """A new integer variable."""
    return Variable(value_of(first, INT64))


def either(condition: object) -> Iterator[bool]:
    """Yield True and then False, each inside its own side of a run-time branch.

    A constant condition yields only its own outcome.
    """
    if not isinstance(condition, Number):
        yield bool(condition)
        return
    blocks, after = branch(condition), emit().append_basic_block()
    for block, outcome in zip(blocks, (True, False), strict=True):
        emit().position_at_end(block)
        yield outcome
        emit().branch(after)
    emit().position_at_end(after)


def while_below(position: Variable, stop: Integer) -> Iterator[Number]:
    """Emit a loop that runs while a position is below `stop`. The body must advance it."""
    emit().branch(head := emit().append_basic_block())
    emit().position_at_end(head)
    current = Number(position.get())
    body, after = branch(current < stop)
    emit().position_at_end(body)
    yield current
    emit().branch(head)
    emit().position_at_end(after)


def loop(start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Number]:
    """Emit a loop over a range with a positive step."""
    position = counter(start)
    for current in while_below(position, stop):
        yield current
        position.set(current + step)


def nest(shape: Sequence[int]) -> Iterator[tuple[Number, ...]]:
    """Loop over every index of a shape, on whichever machine is at work."""
    if not shape:
        yield ()
        return
    for first in machine().repeat(shape[0]):
        for rest in nest(shape[1:]):
            yield first, *rest
