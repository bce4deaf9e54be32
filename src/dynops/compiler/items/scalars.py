"""What routines are written in: real or complex scalars, matrices of them, and loops.

A scalar has a lane for each item, so a routine cannot branch on one. It selects with `where`, and
may skip work that no lane needs. As in `flow.py`, a loop's body may run only once while compiling,
so it changes matrices and never Python's names.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from dynops.compiler import Pointer, Value, maths, simd
from dynops.compiler.flow import Index, Variable, any_lane, loop, only_if
from dynops.compiler.items.graph import Node, Shape
from dynops.compiler.items.operations import Operations, cost_of
from dynops.compiler.items.routines import Form, RoutineCall
from dynops.compiler.items.storage import BYTE, Elements, Memory, Registers, Scratch, loops
from dynops.compiler.pointers import ADDRESS
from dynops.compiler.values import TARGET, emit, emitting_to, lift, select
from dynops.core.dtypes import DType, complex_dtype, part_dtype, parts
from dynops.core.spec import ceil_div

Emit = Callable[..., Sequence["Matrix"]]  # from a `Code` and some matrices, more matrices


class Scalar:
    """A real or complex number. A product fuses into the sum or difference that it goes into."""

    def __init__(self, *own: Value) -> None:
        self._parts = own

    @property
    def parts(self) -> tuple[Value, ...]:
        """The real part, and then the imaginary part if there is one."""
        return self._parts

    @property
    def real(self) -> Value:
        return self.parts[0]

    @property
    def dtype(self) -> DType:
        return complex_dtype(self.real.dtype) if len(self.parts) == 2 else self.real.dtype

    def like(self, other: Scalar | Value | float) -> Scalar:
        """Another number as a scalar. A Python number takes this one's precision."""
        if isinstance(other, Scalar):
            return other
        return Scalar(
            other if isinstance(other, Value) else lift(other, self.real.dtype, self.real.lanes)
        )

    def widened(self, count: int) -> tuple[Value, ...]:
        return (*self.parts, self.like(0).real)[:count]

    def conj(self) -> Scalar:
        return Scalar(self.real, *(-part for part in self.parts[1:]))

    def __neg__(self) -> Scalar:
        return Scalar(*(-part for part in self.parts))

    def __add__(self, given: Scalar | Value | float) -> Scalar:
        if isinstance(other := self.like(given), Product):
            return other.added_to(self)
        a, b = sorted((self.parts, other.parts), key=len)
        return Scalar(*(x + y for x, y in zip(a, b, strict=False)), *b[len(a) :])

    def __sub__(self, other: Scalar | Value | float) -> Scalar:
        return self + -self.like(other)

    def __mul__(self, other: Scalar | Value | float) -> Scalar:
        return Product(self, self.like(other))

    def __truediv__(self, given: Scalar | Value | float) -> Scalar:
        """Divide. Equal numbers give exactly 1, which a product with the reciprocal would not."""
        if len((other := self.like(given)).parts) == 1:
            return Scalar(*(part / other.real for part in self.parts))
        # The divisor is scaled by a power of two first, since its square might be out of range.
        (x, y), (c, d) = self.widened(2), other.parts
        u, v = (part * (reciprocal_binade(other.size()) * 0.125) for part in (c, d))
        norm = simd.fma(c, u, d * v)
        return Scalar(simd.fma(x, u, y * v) / norm, (y * u - x * v) / norm)

    def size(self) -> Value:
        """The larger part's magnitude: a cheap stand-in for the modulus."""
        return functools.reduce(simd.maximum, map(abs, self.parts))  # type: ignore[no-any-return]

    def is_zero(self) -> Value:
        return functools.reduce(Value.__and__, (part == 0 for part in self.parts))  # type: ignore[no-any-return]

    def squared(self) -> Value:
        """The square of the modulus."""
        first, *rest = self.parts
        return simd.fma(first, first, rest[0] * rest[0]) if rest else first * first

    def astype(self, dtype: DType) -> Scalar:
        return Scalar(*(part.astype(part_dtype(dtype)) for part in self.widened(parts(dtype))))


class Product(Scalar):
    """A product that is not yet rounded."""

    def __init__(self, left: Scalar, right: Scalar) -> None:
        self._left, self._right = sorted(
            (Scalar(*left.parts), Scalar(*right.parts)), key=lambda x: len(x.parts)
        )

    @property
    def parts(self) -> tuple[Value, ...]:
        first = Scalar(*(self._left.real * part for part in self._right.parts))
        return self._with_imaginary_terms(first).parts

    def __neg__(self) -> Scalar:
        return Product(-self._left, self._right)

    def added_to(self, other: Scalar) -> Scalar:
        right, totals = (
            self._right.parts,
            other.widened(max(len(other.parts), len(self._right.parts))),
        )
        sums = (
            simd.fma(self._left.real, x, total) for x, total in zip(right, totals, strict=False)
        )
        return self._with_imaginary_terms(Scalar(*sums, *totals[len(right) :]))

    def _with_imaginary_terms(self, so_far: Scalar) -> Scalar:
        if len(self._left.parts) == 1:
            return so_far
        imag, (c, d), (x, y) = self._left.parts[1], self._right.parts, so_far.parts
        return Scalar(simd.fma(imag, -d, x), simd.fma(imag, c, y))


def where(mask: Value, a: Scalar | float, b: Scalar) -> Scalar:
    """Take `a` in the lanes of a mask, and `b` in the others."""
    count = max(len(b.like(a).parts), len(b.parts))
    return Scalar(
        *(
            select(mask, *pair)
            for pair in zip(b.like(a).widened(count), b.widened(count), strict=True)
        )
    )


def binade(size: Value) -> Value:
    """The exponent of a magnitude, limited so that 2^e and 2^-e are both normal numbers."""
    integer, fraction_bits, bias = maths.layout_of(size.dtype)
    return simd.clip((size.view(integer) >> fraction_bits) - bias, 1 - bias, bias - 1)  # type: ignore[no-any-return]


def reciprocal_binade(size: Value) -> Value:
    """The power of two that takes a magnitude to between 1 and 2, as far as it can."""
    return maths.power_of_two(-binade(size))


class Variables(Elements):
    """A small array that a routine changes."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self._cells = shape, dtype, dict[tuple[int, ...], Variable]()

    def at(self, place: Sequence[Index], shift: Sequence[int]) -> Value:
        return self._cells[tuple(map(int.__add__, place, shift))].value  # type: ignore[arg-type]

    def put(self, place: Sequence[Index], shift: Sequence[int], value: Value) -> None:
        if (key := tuple(map(int.__add__, place, shift))) in self._cells:  # type: ignore[arg-type]
            self._cells[key].value = value
        else:
            self._cells[key] = Variable(value)


@dataclass
class Matrix:
    """An array of scalars, of any rank. With no axes it is a variable: `total[()]`."""

    parts: Sequence[Elements]

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape

    @property
    def dtype(self) -> DType:
        return complex_dtype(self.parts[0].dtype) if len(self.parts) == 2 else self.parts[0].dtype

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Scalar:
        place = index if isinstance(index, tuple) else (index,)
        return Scalar(*(part.at(place, (0,) * len(place)) for part in self.parts))

    def __setitem__(self, index: Index | tuple[Index, ...], number: Scalar | Value) -> None:
        place = index if isinstance(index, tuple) else (index,)
        values = (number if isinstance(number, Scalar) else Scalar(number)).widened(len(self.parts))
        for part, value in zip(self.parts, values, strict=True):
            part.put(place, (0,) * len(place), value)  # type: ignore[attr-defined]


@dataclass
class Code:
    """A routine's loops and matrices: unrolled and in registers, or rolled and in memory."""

    operations: Operations
    is_unrolled: bool

    def rolled_call(self, emit_code: Emit, *operands: Matrix, **settings: Hashable) -> list[Matrix]:
        """Run some code with loops, on copies that it may change. Equal calls share the code."""
        forms, known = tuple((x.shape, x.dtype) for x in operands), self.operations.subroutines
        if (key := (emit_code, forms, *settings.items())) not in known:
            known[key] = _subroutine(self.operations, emit_code, forms, settings)
        own: Subroutine = known[key]  # type: ignore[assignment]
        lanes = self.operations.scratch.lanes
        frame = self.operations.scratch.new((ceil_div(own.nbytes, lanes),), BYTE)

        def in_frame(matrix: Matrix) -> Matrix:
            return Matrix(
                [
                    replace(x, start=frame.start + x.block.start, block=frame.block)
                    for x in matrix.parts
                ]
            )  # type: ignore[type-var, attr-defined]

        for target, source in zip(map(in_frame, own.operands), operands, strict=True):
            for pair in zip(target.parts, _settled(source).parts, strict=True):
                Memory.assign(*pair)  # type: ignore[arg-type]
        emit().call(own.function, [frame.start.ir])
        return [*map(in_frame, own.results)]

    def range(self, start: Index, stop: Index | None = None, step: int = 1) -> Iterable[Index]:
        start, stop = (0, start) if stop is None else (start, stop)
        return range(start, stop, step) if self.is_unrolled else loop(start, stop, step)  # type: ignore[arg-type]

    def each(self, shape: Shape) -> Iterator[tuple[Index, ...]]:
        """Every index of a shape."""
        return np.ndindex(shape) if self.is_unrolled else loops(shape)

    def number(self, value: float | Index, dtype: DType) -> Value:
        """A constant or an index, in every lane."""
        return lift(value, dtype, self.operations.scratch.lanes)

    def matrix(self, shape: Shape, dtype: DType) -> Matrix:
        """An uninitialised matrix."""
        new = Variables if self.is_unrolled or not shape else self.operations.scratch.new
        return Matrix([new(shape, part_dtype(dtype)) for _ in range(parts(dtype))])

    def filled(self, shape: Shape, dtype: DType, entry: Callable[..., Scalar | Value]) -> Matrix:
        """A matrix whose entries are a function of their indices."""
        made = self.matrix(shape, dtype)
        for index in self.each(shape):
            made[index] = entry(*index)
        return made

    def writable(self, source: Matrix) -> Matrix:
        """An operand's entries, in a matrix that may be changed. Rolled code has its own copy."""
        if not self.is_unrolled:
            return source
        return self.filled(source.shape, source.dtype, lambda *index: source[index])

    def spoil(self, mask: Value, matrix: Matrix) -> None:
        """Fill a matrix with NaN, in the lanes of a mask."""
        with only_if(any_lane(mask), is_rare=True):
            nan = Scalar(*[self.number(math.nan, part_dtype(matrix.dtype))] * len(matrix.parts))
            for index in self.each(matrix.shape):
                matrix[index] = where(mask, nan, matrix[index])

    def variable(self, first: Scalar | Value) -> Matrix:
        return self.filled((), first.dtype, lambda: first)

    def fold(
        self, first: Scalar, start: Index, stop: Index, step: Callable[[Scalar, Index], Scalar]
    ) -> Scalar:
        """Apply `step(so_far, k)` for each k of a range."""
        if self.is_unrolled:
            return functools.reduce(step, self.range(start, stop), first)
        so_far = self.variable(first)
        for k in self.range(start, stop):
            so_far[()] = step(so_far[()], k)
        return so_far[()]


def _matrices(arrays: Iterable[Elements], forms: Sequence[Form]) -> list[Matrix]:
    rest = iter(arrays)
    return [Matrix([next(rest) for _ in range(parts(dtype))]) for _, dtype in forms]


def _settled(matrix: Matrix) -> Matrix:
    """A matrix with the values that its variables have now."""
    return Matrix(
        [
            Registers(x.shape, x.dtype, x.all()) if isinstance(x, Variables) else x
            for x in matrix.parts
        ]
    )


class Subroutine(NamedTuple):
    """Rolled code in a function of its own. Its one argument is the scratch that it works in."""

    function: ir.Function
    nbytes: int
    operands: list[Matrix]  # where they lie in that scratch
    results: list[Matrix]


def _subroutine(
    operations: Operations, emit_code: Emit, forms: Sequence[Form], settings: Mapping[str, Hashable]
) -> Subroutine:
    module = emit().module
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [ADDRESS]), module.get_unique_name("routine")
    )
    function.linkage = "internal"
    function.attributes.add("noinline")
    with emitting_to(function, TARGET.get()):
        scratch = Scratch(Pointer(function.args[0], BYTE), operations.scratch.lanes)
        code = Code(replace(operations, scratch=scratch), False)
        operands = [
            Matrix([scratch.new(s, part_dtype(t)) for _ in range(parts(t))]) for s, t in forms
        ]
        found = map(_settled, emit_code(code, *operands, **settings))
        results = [Matrix([*map(scratch.stored, matrix.parts)]) for matrix in found]
        emit().ret_void()
    return Subroutine(function, scratch.nbytes, operands, results)


def emit_call(operations: Operations, node: Node, args: Sequence[Elements]) -> list[Elements]:
    """Emit a routine's node. A stack of matrices takes a loop."""
    call: RoutineCall = node.detail
    code, scratch = Code(operations, True), operations.scratch

    def emit_one(arrays: Iterable[Elements]) -> list[Elements]:
        operands, settings = _matrices(arrays, call.operands), dict(call.settings)
        if cost_of(node) <= operations.most_unrolled:
            found = call.routine.emit(code, *operands, **settings)
        else:
            found = code.rolled_call(call.routine.emit, *operands, **settings)
        return [part for matrix in found for part in _settled(matrix).parts]

    if not call.batch:
        return emit_one(args)
    stacks: list[Memory] = [*map(scratch.stored, args)]
    results = [scratch.new(x.shape, x.dtype) for x in call.results_of(node)]
    for index in loops(call.batch):
        for result, found in zip(results, emit_one([x.part(*index) for x in stacks]), strict=True):
            result.part(*index).assign(found)
    return [*results]
