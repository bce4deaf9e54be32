"""Where the arrays of a bundle of items are while a kernel runs. An element has a lane for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from llvmlite import ir

from dynops.compiler import Bytes, Value, pointers, simd
from dynops.compiler.flow import Index, loop
from dynops.compiler.items.graph import Shape
from dynops.compiler.values import BOOL, emit, lift, llvm_type
from dynops.core.dtypes import DType
from dynops.core.spec import c_strides, round_up

Indices = Sequence[Index]  # one for each axis
BYTE = np.dtype(np.uint8)
MOST_IN_A_TURN = 48  # instructions, in a loop that is unrolled for short axes


class Elements:
    """An array whose elements can be asked for. An axis of length 1 ignores its index."""

    shape: Shape
    dtype: DType
    cost = 1  # in instructions, for one element

    def at(self, place: Indices, shift: Sequence[int]) -> Value:
        """The element at `place + shift`. Neighbours share their `place`, and so an address."""
        raise NotImplementedError

    def all(self) -> list[Value]:
        """Every element, in C order."""
        return [self.at((0,) * len(self.shape), index) for index in np.ndindex(self.shape)]


@dataclass
class Registers(Elements):
    """An array whose elements are values. Only constants can index it."""

    shape: Shape
    dtype: DType
    values: list[Value]

    def at(self, place: Indices, shift: Sequence[int]) -> Value:
        number = 0
        for length, index, more in zip(self.shape, place, shift, strict=True):
            number = number if length == 1 else number * length + cast(int, index) + more
        return self.values[number]

    def all(self) -> list[Value]:
        return self.values


def single(value: Value, rank: int) -> Registers:
    """One value, as an array that broadcasts."""
    return Registers((1,) * rank, value.dtype, [value])


@dataclass
class Formula(Elements):
    """An array whose elements are computed where they are asked for."""

    shape: Shape
    dtype: DType
    function: Callable[..., Value]
    operands: Sequence[Elements]
    cost: int = 1

    def at(self, place: Indices, shift: Sequence[int]) -> Value:
        return self.function(*(operand.at(place, shift) for operand in self.operands))


@dataclass
class Memory(Elements):
    """An array in memory. Strides count bytes. A boolean takes a byte."""

    shape: Shape
    dtype: DType
    start: Bytes
    strides: Sequence[Index]
    lanes: int
    is_shared: bool = False  # whether it holds one number for all the lanes
    block: Block | None = None  # the scratch that it lies in, which is free once nothing holds it
    # The last address that was computed, after its key. It also holds what the key has ids of.
    _latest: tuple[object, Bytes, object] | None = field(default=None, init=False)

    def address(self, place: Indices, shift: Sequence[int]) -> Bytes:
        """The address of an element: a part that is computed at run time, and a constant."""
        moving, offset = list[tuple[Index, Index]](), 0
        for length, stride, index, more in zip(self.shape, self.strides, place, shift, strict=True):
            if length == 1 or (type(stride) is int and not stride):
                continue
            if isinstance(index, Value):
                moving.append((index, stride))
            else:
                more += index
            if not isinstance(stride, Value):
                offset += more * stride
            elif more:
                moving.append((more, stride))
        key = emit().block, [(id(i) if isinstance(i, Value) else i, id(s)) for i, s in moving]
        if not self._latest or self._latest[0] != key:
            base = self.start
            for index, stride in moving:
                base += index * stride
            self._latest = key, base, moving
        return self._latest[1] + offset

    def load(self, address: Bytes) -> Value:
        stored = BYTE if self.dtype == BOOL else self.dtype
        kind = llvm_type(stored, None if self.is_shared else self.lanes)
        value = Value(pointers.load(address.ir, kind, address.is_checked, stored.itemsize), stored)
        value = lift(value, stored, self.lanes)
        return value != 0 if self.dtype == BOOL else value

    def store(self, address: Bytes, value: Value) -> None:
        value = value.astype(BYTE) if self.dtype == BOOL else value
        if isinstance(value.ir, ir.SelectInstr) and value.dtype.itemsize >= 4:
            value = simd.for_plain_store(value)
        pointers.store(address.ir, value.ir, align=value.dtype.itemsize)

    def at(self, place: Indices, shift: Sequence[int]) -> Value:
        return self.load(self.address(place, shift))

    def put(self, place: Indices, shift: Sequence[int], value: Value) -> None:
        self.store(self.address(place, shift), value)

    def part(self, *leading: Index) -> Memory:
        """The array at some indices along the first axes."""
        count, zeros = len(leading), (0,) * len(self.shape)
        start = self.address((*leading, *zeros[count:]), zeros)
        return replace(self, shape=self.shape[count:], start=start, strides=self.strides[count:])

    def assign(self, source: Elements) -> None:
        """Store an array that broadcasts to this one."""
        is_unrolled = isinstance(source, Registers) and len(source.values) > 1
        for place, shift in places(self.shape, is_unrolled, source.cost):
            self.put(place, shift, source.at(place, shift))


def places(
    shape: Shape, is_unrolled: bool, cost: int = 1
) -> Iterator[tuple[Indices, Sequence[int]]]:
    """Go through a shape in C order: by loops, but for short last axes if an element is cheap."""
    rolled = 0 if is_unrolled else len(shape)
    while rolled and math.prod(shape[rolled - 1 :]) * cost <= MOST_IN_A_TURN:
        rolled -= 1
    rest = (0,) * (len(shape) - rolled)
    for place in loops(shape[:rolled]):
        for shift in np.ndindex(shape[rolled:]):
            yield (*place, *rest), (*(0,) * rolled, *shift)


def loops(lengths: Sequence[Index]) -> Iterator[tuple[Index, ...]]:
    """Emit a nest of loops, and yield their positions."""
    if not lengths:
        yield ()
        return
    for index in loop(0, lengths[0]):
        for rest in loops(lengths[1:]):
            yield index, *rest


class Block:
    """A stretch of the scratch, which is given back when this object goes."""

    def __init__(self, taken: dict[int, int], nbytes: int) -> None:
        """Take the first gap that is large enough. `taken` has each stretch's end by its start."""
        start = 0
        for first, stop in sorted(taken.items()):
            if start + nbytes <= first:
                break
            start = stop
        self._taken, self.start, taken[start] = taken, start, start + nbytes

    def __del__(self) -> None:
        del self._taken[self.start]


class Scratch:
    """The memory of one thread's arrays. Arrays that are never needed together share it."""

    def __init__(self, start: Bytes, lanes: int) -> None:
        self.start, self.lanes, self.nbytes = start, lanes, 0
        self._taken: dict[int, int] = {}

    def new(self, shape: Shape, dtype: DType) -> Memory:
        """An uninitialised array."""
        size, unit = self.lanes * dtype.itemsize, min(64, 8 * self.lanes)
        block = Block(self._taken, round_up(max(1, math.prod(shape)) * size, unit))
        self.nbytes = max(self.nbytes, *self._taken.values())
        strides = c_strides(shape, size)
        return Memory(shape, dtype, self.start + block.start, strides, self.lanes, block=block)

    def stored(self, array: Elements) -> Memory:
        """An array in memory: itself if it is there, and else a copy."""
        return array if isinstance(array, Memory) else self.copy(array)

    def copy(self, array: Elements) -> Memory:
        (target := self.new(array.shape, array.dtype)).assign(array)
        return target

    def indexable(self, array: Elements) -> Elements:
        """An array that run-time indices can go through."""
        return self.copy(array) if isinstance(array, Registers) and len(array.values) > 1 else array


def shared_array(start: Bytes, shape: Shape, dtype: DType, lanes: int) -> Memory:
    """A dense array of single numbers, which every lane sees."""
    return Memory(shape, dtype, start, c_strides(shape, dtype.itemsize), lanes, is_shared=True)
