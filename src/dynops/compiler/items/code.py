"""What routines are written in: matrices of scalars, and loops.

A scalar has a lane for each item, so a routine cannot branch on one. It selects with `where`, and
may skip work that no lane needs. As in `flow.py`, a loop's body may run only once while compiling,
so it changes matrices and variables, and never Python's names.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar, cast

import numpy as np
from llvmlite import ir

from dynops.compiler import Pointer, Value, simd
from dynops.compiler.flow import Index, Variable, any_lane, loop, only_if
from dynops.compiler.items.graph import Node, Shape
from dynops.compiler.items.operations import Operations, cost_of, new_subroutine
from dynops.compiler.items.routines import Form, RoutineCall
from dynops.compiler.items.scalars import Scalar, where
from dynops.compiler.items.storage import BYTE, Elements, Indices, Memory, Registers, Scratch, loops
from dynops.compiler.pointers import ADDRESS
from dynops.compiler.values import BOOL, TARGET, emit, emitting_to, lift
from dynops.core.dtypes import DType, complex_dtype, part_dtype, parts
from dynops.core.spec import ceil_div

Emit = Callable[..., Sequence["Matrix"]]  # from a `Code` and some matrices, more matrices
N = TypeVar("N", Scalar, Value)

BLOCK = 4  # so many columns go through a loop together, so that their sums overlap in time
LONGEST_PLAIN_SUM = 24  # a longer one goes by chunks, which keeps its error small


class Variables(Elements):
    """A small array that a routine changes. Only constants can index it."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self._cells = shape, dtype, dict[tuple[Index, ...], Variable]()

    def at(self, place: Indices, shift: Sequence[int]) -> Value:
        return self._cells[tuple(a + b for a, b in zip(place, shift, strict=True))].value

    def put(self, place: Indices, shift: Sequence[int], value: Value) -> None:
        if (key := tuple(a + b for a, b in zip(place, shift, strict=True))) in self._cells:
            self._cells[key].value = value
        else:
            self._cells[key] = Variable(value)


class Matrix:
    """An array of scalars, of any rank, or a view of one."""

    def __init__(
        self,
        parts: Sequence[Elements],
        shape: Shape | None = None,
        place: Callable[..., Indices] = lambda *index: (
            index
        ),  # in the parts, given a view's indices
    ) -> None:
        self.parts, self._place = parts, place
        self.shape = parts[0].shape if shape is None else shape
        self.dtype = complex_dtype(parts[0].dtype) if len(parts) == 2 else parts[0].dtype

    @property
    def T(self) -> Matrix:
        return Matrix(self.parts, self.shape[::-1], lambda i, j: self._place(j, i))

    def row(self, i: Index) -> Matrix:
        return Matrix(self.parts, self.shape[1:], lambda j: self._place(i, j))

    def column(self, j: Index) -> Matrix:
        return self.T.row(j)

    def _located(self, index: Index | tuple[Index, ...]) -> tuple[Indices, Sequence[int]]:
        place = self._place(*index) if isinstance(index, tuple) else self._place(index)
        return place, (0,) * len(place)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Scalar:
        return Scalar(*(part.at(*self._located(index)) for part in self.parts))

    def __setitem__(self, index: Index | tuple[Index, ...], number: Scalar | Value) -> None:
        values = (number if isinstance(number, Scalar) else Scalar(number)).widened(len(self.parts))
        for part, value in zip(self.parts, values, strict=True):
            cast(Memory | Variables, part).put(*self._located(index), value)

    def settled(self) -> list[Elements]:
        """The parts, with the values that their variables have now."""
        return [
            Registers(x.shape, x.dtype, x.all()) if isinstance(x, Variables) else x
            for x in self.parts
        ]


@dataclass
class Code:
    """A routine's loops and matrices: unrolled and in registers, or rolled and in memory."""

    operations: Operations
    is_unrolled: bool

    def range(self, start: Index, stop: Index | None = None, step: int = 1) -> Iterable[Index]:
        """Python's `range` in unrolled code, and else a loop in the kernel."""
        start, stop = (0, start) if stop is None else (start, stop)
        if self.is_unrolled:
            return range(cast(int, start), cast(int, stop), step)
        return loop(start, stop, step)

    def each(self, shape: Shape) -> Iterator[tuple[Index, ...]]:
        """Every index of a shape."""
        return np.ndindex(shape) if self.is_unrolled else loops(shape)

    def blocks(self, start: Index, stop: int) -> Iterator[Sequence[Index]]:
        """The indices of a range, a few at a time."""
        if self.is_unrolled or stop <= BLOCK:
            yield from ([index] for index in self.range(start, stop))
            return
        middle = start + ((stop - start) & (BLOCK - 1))
        yield from ([index] for index in loop(start, middle))
        yield from ([first + n for n in range(BLOCK)] for first in loop(middle, stop, BLOCK))

    def number(self, value: float | Index, dtype: DType) -> Value:
        """A constant or an index, in every lane."""
        return lift(value, dtype, self.operations.scratch.lanes)

    def mask(self, is_set: bool) -> Value:
        """A mask of every lane, or of none."""
        return self.number(is_set, BOOL)

    def matrix(self, shape: Shape, dtype: DType) -> Matrix:
        """An uninitialised matrix."""
        new = Variables if self.is_unrolled or not shape else self.operations.scratch.new
        return Matrix([new(shape, part_dtype(dtype)) for _ in range(parts(dtype))])

    def by_columns(
        self, shape: Shape, dtype: DType, entry: Callable[..., Scalar | Value] | None = None
    ) -> Matrix:
        """A matrix whose columns are dense. Its entries may be a function of their indices."""
        (m, n), scratch = shape, self.operations.scratch
        if self.is_unrolled:
            made = self.matrix(shape, dtype)
        else:  # with an odd pitch, the entries of a row do not crowd into a few sets of the cache
            stored = (scratch.new((n, m | 1), part_dtype(dtype)) for _ in range(parts(dtype)))
            made = Matrix([replace(x, shape=shape, strides=x.strides[::-1]) for x in stored])
        if entry:
            for j, i in self.each((n, m)):
                made[i, j] = entry(i, j)
        return made

    def identity(self, shape: Shape, dtype: DType) -> Matrix:
        """A matrix by columns, with ones on its diagonal."""
        made = self.by_columns(shape, dtype, lambda *_: self.number(0, part_dtype(dtype)))
        for i in self.range(min(shape)):
            made[i, i] = self.number(1, part_dtype(dtype))
        return made

    def filled(self, shape: Shape, dtype: DType, entry: Callable[..., Scalar | Value]) -> Matrix:
        """A matrix whose entries are a function of their indices."""
        made = self.matrix(shape, dtype)
        for index in self.each(shape):
            made[index] = entry(*index)
        return made

    def cell(self, first: Scalar | Value) -> Matrix:
        """A matrix with no axes, whose one entry is `cell[()]`."""
        return self.filled((), first.dtype, lambda: first)

    def writable(self, source: Matrix) -> Matrix:
        """An operand's entries, in a matrix that may be changed. Rolled code has its own copy."""
        if not self.is_unrolled:
            return source
        return self.filled(source.shape, source.dtype, lambda *index: source[index])

    def fold(self, first: N, start: Index, stop: Index, step: Callable[[N, Index], N]) -> N:
        """Apply `step(so_far, k)` for each k of a range."""
        if self.is_unrolled:
            return functools.reduce(step, self.range(start, stop), first)
        so_far = self.cell(first)

        def current() -> N:
            return so_far[()] if isinstance(first, Scalar) else so_far[()].real

        for k in self.range(start, stop):
            so_far[()] = step(current(), k)
        return current()

    def sums(
        self,
        firsts: Sequence[Scalar],
        start: Index,
        stop: int,
        added: Callable[[Sequence[Scalar], Index], Sequence[Scalar]],
    ) -> list[Scalar]:
        """Several sums over a range. `added(so_far, k)` gives them with their terms for k."""

        def run(given: Sequence[Scalar], start: Index, stop: Index) -> list[Scalar]:
            cells = [*map(self.cell, given)]
            for k in self.range(start, stop):
                for cell, total in zip(cells, added([x[()] for x in cells], k), strict=True):
                    cell[()] = total
            return [cell[()] for cell in cells]

        if stop <= LONGEST_PLAIN_SUM:
            return run(firsts, start, stop)
        totals, chunk = [*map(self.cell, firsts)], max(LONGEST_PLAIN_SUM // 2, math.isqrt(stop))
        zeros = [x.like(0).astype(x.dtype) for x in firsts]
        for first in self.range(start, stop, chunk):
            end = first + chunk
            end = min(end, stop) if isinstance(end, int) else simd.minimum(end, stop)
            for total, part in zip(totals, run(zeros, first, end), strict=True):
                total[()] += part
        return [total[()] for total in totals]

    def largest(
        self, dtype: DType, start: Index, stop: Index, size: Callable[[Index], Value]
    ) -> Value:
        """The largest of some magnitudes. It passes over NaN."""
        zero = self.number(0, dtype)
        return self.fold(zero, start, stop, lambda top, k: simd.maximum(size(k), top))

    def exchange(self, vector: Matrix, k: Index, chosen: Value, stop: Index | None = None) -> None:
        """Exchange entry k of a vector with the one from k to `stop` that each lane chose."""

        def step(found: Scalar, i: Index) -> Scalar:
            is_chosen, entry = chosen == self.number(i, chosen.dtype), vector[i]
            vector[i] = where(is_chosen, top, entry)
            return where(is_chosen, entry, found)

        top = vector[k]
        vector[k] = self.fold(top, k + 1, vector.shape[0] if stop is None else stop, step)

    def fill_with_nan(self, mask: Value, *matrices: Matrix) -> None:
        """Fill matrices with NaN, in the lanes of a mask."""
        with only_if(any_lane(mask), is_rare=True):
            for matrix in matrices:
                nan = Scalar(*[self.number(math.nan, part_dtype(matrix.dtype))] * len(matrix.parts))
                for index in self.each(matrix.shape):
                    matrix[index] = where(mask, nan, matrix[index])

    def fall_back(
        self, mask: Value, results: Sequence[Matrix], careful: Emit, *operands: Matrix
    ) -> None:
        """Replace results, in the lanes of a mask, with those of some rolled code."""
        with only_if(any_lane(mask), is_rare=True):
            for result, found in zip(results, self.rolled_call(careful, *operands), strict=True):
                for index in self.each(result.shape):
                    result[index] = where(mask, found[index], result[index])

    def rolled_call(self, emit_code: Emit, *operands: Matrix, **settings: Hashable) -> list[Matrix]:
        """Run some code with loops, on copies that it may change. Equal calls share the code."""
        forms, known = tuple((x.shape, x.dtype) for x in operands), self.operations.subroutines
        if (key := (emit_code, forms, *settings.items())) not in known:
            known[key] = _subroutine(self.operations, emit_code, forms, settings)
        own, scratch = cast(Subroutine, known[key]), self.operations.scratch
        frame = scratch.new((ceil_div(own.nbytes, scratch.lanes),), BYTE)

        def in_frame(array: Memory) -> Memory:
            assert array.block
            return replace(array, start=frame.start + array.block.start, block=frame.block)

        for targets, source in zip(own.operands, operands, strict=True):
            for target, part in zip(targets, source.settled(), strict=True):
                in_frame(target).assign(part)
        emit().call(own.function, [frame.start.ir])
        return [Matrix([*map(in_frame, result)]) for result in own.results]


class Subroutine(NamedTuple):
    """Rolled code in a function of its own. Its one argument is the scratch that it works in."""

    function: ir.Function
    nbytes: int
    operands: list[list[Memory]]  # where their parts lie in that scratch
    results: list[list[Memory]]


def _subroutine(
    operations: Operations, emit_code: Emit, forms: Sequence[Form], settings: Mapping[str, Hashable]
) -> Subroutine:
    """Emit rolled code as a function, for operands of given shapes and dtypes."""
    function = new_subroutine(emit().module, ir.FunctionType(ir.VoidType(), [ADDRESS]))
    with emitting_to(function, TARGET.get()):
        scratch = Scratch(Pointer(function.args[0], BYTE), operations.scratch.lanes)
        code = Code(replace(operations, scratch=scratch), False)
        operands = [[scratch.new(s, part_dtype(t)) for _ in range(parts(t))] for s, t in forms]
        found = emit_code(code, *map(Matrix, operands), **settings)
        results = [[*map(scratch.stored, matrix.settled())] for matrix in found]
        emit().ret_void()
    return Subroutine(function, scratch.nbytes, operands, results)


def emit_call(operations: Operations, node: Node, args: Sequence[Elements]) -> list[Elements]:
    """Emit a routine's node. A stack of matrices takes a loop."""
    call: RoutineCall = node.detail
    code, scratch, settings = Code(operations, True), operations.scratch, dict(call.settings)

    def emit_one(arrays: Iterable[Elements]) -> list[Elements]:
        rest = iter(arrays)
        operands = [Matrix([next(rest) for _ in range(parts(t))]) for _, t in call.operands]
        if cost_of(node) <= operations.most_unrolled:
            found = call.routine.emit(code, *operands, **settings)
        else:
            found = code.rolled_call(call.routine.emit, *operands, **settings)
        return [part for matrix in found for part in matrix.settled()]

    if not call.batch:
        return emit_one(args)
    stacks: list[Memory] = [*map(scratch.stored, args)]
    results = [scratch.new(x.shape, x.dtype) for x in call.results_of(node.args)]
    for index in loops(call.batch):
        for result, found in zip(results, emit_one([x.part(*index) for x in stacks]), strict=True):
            result.part(*index).assign(found)
    return [*results]
