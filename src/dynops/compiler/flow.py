"""Loops, branches and variables for generators, which emit code without the tracer.

The body of a `for` over `loop`, or of a `with only_if`, runs once while compiling, and its code
runs as often as the kernel decides. So whatever it hands on must go through a `Variable` or
through memory, never through a Python name.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

from llvmlite import ir

from dynops.compiler.values import BOOL, INT64, WORD_TYPE, Value, Wrapper, branch, emit, lift

Index: TypeAlias = int | Value  # a constant, or a run-time integer that all lanes share


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
    """Emit a loop over a range, and yield its position. A run-time step must be positive."""
    is_constant = not any(isinstance(bound, Value) for bound in (start, stop, step))
    if is_constant and len(turns := range(*cast(tuple[int], (start, stop, step)))) < 2:
        yield from turns
        return

    def continues(position: Value) -> Value:
        found: Value = position > stop if isinstance(step, int) and step < 0 else position < stop
        return found

    first, before = lift(start, INT64), emit().block
    body, after = emit().append_basic_block(), emit().append_basic_block()
    if is_constant:
        emit().branch(body)
    else:
        emit().cbranch(continues(first).ir, body, after)
    emit().position_at_end(body)
    position = emit().phi(WORD_TYPE)
    position.add_incoming(first.ir, before)
    yield Value(position, INT64)
    following = Value(position, INT64) + step
    position.add_incoming(following.ir, emit().block)
    emit().cbranch(continues(following).ir, body, after)
    emit().position_at_end(after)


@contextlib.contextmanager
def repeating() -> Iterator[Callable[[Value], None]]:
    """Emit an endless loop. It gives a function that leaves the loop unless a condition holds."""
    head, after = emit().append_basic_block(), emit().append_basic_block()

    def go_on_if(condition: Value) -> None:
        emit().cbranch(condition.ir, rest := emit().append_basic_block(), after)
        emit().position_at_end(rest)

    emit().branch(head)
    emit().position_at_end(head)
    yield go_on_if
    emit().branch(head)
    emit().position_at_end(after)


@contextlib.contextmanager
def only_if(condition: Value | Wrapper | bool, *, is_rare: bool = False) -> Iterator[None]:
    """Emit code that runs only if a condition holds. Rare code is kept out of the usual path."""
    test = emit().block
    inside, after = branch(condition)
    if is_rare:
        test.terminator.set_weights([1, 1000])
    emit().position_at_end(inside)
    yield
    emit().branch(after)
    emit().position_at_end(after)


def any_lane(mask: Value) -> Value:
    """Whether a mask is set in at least one lane."""
    if mask.lanes is None:
        return mask
    bits = emit().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(emit().icmp_unsigned("!=", bits, ir.Constant(bits.type, 0)), BOOL)


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    _known: Value  # its value in `_block`
    _block: ir.Block

    def __init__(self, first: Value) -> None:
        with emit().goto_block(entry := emit().function.entry_basic_block):
            emit().position_at_start(entry)
            self._slot = emit().alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        if self._block is not emit().block:  # within a block, the last value is still good
            self._known = Value(emit().load(self._slot), self._known.dtype)
            self._block = emit().block
        return self._known

    @value.setter
    def value(self, new: Value) -> None:
        emit().store(new.ir, self._slot)
        self._known, self._block = new, emit().block
