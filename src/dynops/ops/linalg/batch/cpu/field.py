"""Real or complex arithmetic behind one interface, so that each algorithm is written once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from dynops.compiler import Bytes, Value, inline, simd
from dynops.compiler.maths import FloatLayout, layout_of, power_of_two
from dynops.compiler.simd import VectorType, fma
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.settings import Stored

Number = tuple[Value, ...]  # the real part, then the imaginary part if there is one
Numbers = tuple[Number, ...]
Lines = tuple[Bytes, ...]  # the addresses of rows or columns that are worked on together
Integers = TypeVar("Integers", int, Value)  # one run-time integer, or a vector of them


@dataclass(frozen=True)
class Field:
    """Arithmetic on vectors of real or complex numbers, and their layout in a buffer.

    In a buffer, a vector of real parts is followed by the vector of their imaginary parts.
    """

    vector: VectorType
    parts: int  # 1 for real numbers, and 2 for complex ones
    gap: int  # bytes from a real part to its imaginary part
    registers: int = 1  # how many registers a vector fills

    @classmethod
    def of(cls, real: DType, lanes: int, parts: int, registers: int = 1) -> Field:
        vector = VectorType(real, registers * lanes)
        return cls(vector, parts, vector.nbytes, registers)

    def __repr__(self) -> str:
        return f"{'complex ' * (self.parts - 1)}{self.vector}"

    @property
    def lanes(self) -> int:
        return self.vector.lanes

    @property
    def nbytes(self) -> int:
        return self.parts * self.gap

    @property
    def single(self) -> Field:
        """A field with one lane, for one number at a time in the same buffers."""
        return Field(self.vector.with_lanes(1), self.parts, self.gap)

    @property
    def real(self) -> Field:
        """The field of real numbers, with the same vectors."""
        return Field(self.vector, 1, self.gap, self.registers)

    @property
    def layout(self) -> FloatLayout:
        return layout_of(self.vector.dtype)

    @property
    def infinity(self) -> int:
        """The `magnitude` of infinity."""
        return self.layout.infinity

    @property
    def integers(self) -> VectorType:
        """The vector of integers that are as wide as the real numbers."""
        return VectorType(self.layout.integer, self.lanes)

    def offset(self, index: int) -> int:
        """The byte offset of one number in a run of vectors."""
        lanes = self.gap // self.vector.itemsize
        # In a complex run, each earlier vector is followed by its imaginary parts.
        vectors = (index & -lanes) * (self.parts - 1)
        return (index + vectors) * self.vector.itemsize

    def at(self, run: Bytes, index: int) -> Bytes:
        return run + self.offset(index)

    def constant(self, real: float) -> Number:
        return tuple(self.vector.splat(part) for part in (real, 0)[: self.parts])

    def not_a_number(self) -> Number:
        return (self.vector.splat(math.nan),) * self.parts

    def load(self, address: Bytes) -> Number:
        return tuple(self.vector.load(address + part * self.gap) for part in range(self.parts))

    def broadcast(self, address: Bytes) -> Number:
        return tuple(self.vector.broadcast(address + part * self.gap) for part in range(self.parts))

    def spread(self, single: Number) -> Number:
        """Repeat a single number in every lane."""
        return tuple(simd.take(part, 0, self.lanes) for part in single)

    def store(self, address: Bytes, number: Number) -> None:
        for index, part in enumerate(number):
            simd.store(address + index * self.gap, part)

    def load_spaced(self, start: Bytes, pitch: int, count: int) -> Numbers:
        """Load vectors that lie `pitch` bytes apart."""
        return tuple(self.load(start + index * pitch) for index in range(count))

    def store_spaced(self, start: Bytes, pitch: int, numbers: Numbers) -> None:
        for index, number in enumerate(numbers):
            self.store(start + index * pitch, number)

    def load_all(self, lines: Lines, offset: int = 0) -> Numbers:
        """Load the vector at this offset in each line."""
        return tuple(self.load(line + offset) for line in lines)

    def store_all(self, lines: Lines, offset: int, numbers: Numbers) -> None:
        for line, number in zip(lines, numbers, strict=True):
            self.store(line + offset, number)

    def read(self, address: Bytes, stored: Stored) -> Number:
        """Load adjacent entries of a caller's array, converting them from their stored type."""
        flat = self.vector.with_lanes(stored.parts * self.lanes).load_from(address, stored.dtype)
        if stored.parts == 1:
            return self.widened(flat)
        return as_meant(simd.deinterleave(flat), stored)

    def widened(self, real: Value) -> Number:
        """Turn a real vector into a number of this field."""
        return (real, self.vector.splat(0))[: self.parts]

    def write(self, address: Bytes, number: Number, stored: DType) -> None:
        """Store a vector as adjacent entries of a caller's array."""
        simd.store_as(address, simd.interleave(*number) if self.parts == 2 else number[0], stored)

    def magnitude(self, number: Number) -> Value:
        """The bits of the largest part. As integers they order like sizes, with NaN on top."""
        sizes = (abs(part).view(self.layout.integer) for part in number)
        return functools.reduce(simd.maximum, sizes)

    def size(self, single: Number) -> int:
        """The `magnitude` of a single number, as an ordinary integer."""
        return cast(int, self.magnitude(single)[0])

    def rough_modulus(self, number: Number) -> Value:
        """The bits of the modulus, at most 12% too large. They order like those of `magnitude`."""
        larger = self.magnitude(number)
        if self.parts == 1:
            return larger
        smaller = simd.minimum(*(self.magnitude((part,)) for part in number))
        half, real = self.vector.splat(0.5), self.vector.dtype
        return self.magnitude((fma(smaller.view(real), half, larger.view(real)),))

    def exponent(self, magnitude: Integers) -> Integers:
        """The binary exponent of a magnitude, limited so that 2^e and 2^-e are both normal."""
        _, fraction_bits, bias = self.layout
        return cast(Integers, simd.clip((magnitude >> fraction_bits) - bias, 1 - bias, bias - 1))

    def power(self, exponent: int | Value) -> Value:
        """2^exponent, which must be a normal number."""
        return power_of_two(cast(Value, exponent))

    def shifted(self, number: Number, exponent: Value) -> Number:
        """Multiply by 2^exponent, in two steps because that power may be out of range."""
        least, most = 1 - self.layout.bias, self.layout.bias
        half = simd.clip(exponent >> 1, least, most)
        rest = simd.clip(exponent - half, least, most)
        return self.scaled(self.scaled(number, self.power(half)), self.power(rest))

    def scaled(self, number: Number, factor: Value) -> Number:
        return tuple(part * factor for part in number)

    def select(self, mask: Value, if_true: Number, if_false: Number) -> Number:
        return tuple(simd.select(mask, *pair) for pair in zip(if_true, if_false, strict=True))

    def quotient(self, x: Number, y: Number) -> Number:
        """Divide x by y. Equal numbers give exactly 1, which a product with 1/y would not."""
        if self.parts == 1:
            return (x[0] / y[0],)
        exponent, lift = self.exponent(self.magnitude(y)), self.layout.bias // 2
        unit = self.scaled(y, self.power(-exponent) * 0.125)
        # Beside a y that is nearly subnormal, the products below would lose digits.
        lifted = tuple(part * 2.0**lift for part in unit)
        unit = self.select(exponent < -3 * lift // 2, lifted, unit)
        norm = dot(y, unit)  # not the square of y, which might be out of range
        return dot(x, unit) / norm, (x[1] * unit[0] - x[0] * unit[1]) / norm

    def minus_product(
        self, x: Number, left: Number, right: Number, conjugates_left: bool = False
    ) -> Number:
        """Return x - left * right, by fused multiply-adds.

        Only `right` is negated. If `left` were, LLVM would negate it in a register before
        broadcasting it.
        """
        first = tuple(fma(left[0], -part, total) for part, total in zip(right, x, strict=True))
        if self.parts == 1:
            return first
        turned = (-right[1], right[0]) if conjugates_left else (right[1], -right[0])
        return fma(left[1], turned[0], first[0]), fma(left[1], turned[1], first[1])

    def minus_products(
        self, totals: Numbers, left: Number, rights: Numbers, conjugates_left: bool = False
    ) -> Numbers:
        """Subtract from each total `left` times its own one of `rights`."""
        pairs = zip(totals, rights, strict=True)
        return tuple(self.minus_product(x, left, right, conjugates_left) for x, right in pairs)

    def minus_outer(
        self, totals: Numbers, lefts: Iterable[Number], rights: Sequence[Number]
    ) -> Numbers:
        """Subtract an outer product from a tile of totals, which has a row for each of `lefts`."""
        pairs = ((left, right) for left in lefts for right in rights)
        return tuple(self.minus_product(x, *pair) for x, pair in zip(totals, pairs, strict=True))

    def quotients(self, numbers: Numbers, divisor: Number) -> Numbers:
        return tuple(self.quotient(number, divisor) for number in numbers)


def negated(x: Number) -> Number:
    return tuple(-part for part in x)


def plus(x: Number, y: Number) -> Number:
    return tuple(map(operator.add, x, y))


def conjugate(x: Number) -> Number:
    return x[0], *(-part for part in x[1:])


def as_meant(x: Number, stored: Stored) -> Number:
    """The number that some parts in a caller's array stand for."""
    return conjugate(x) if stored.is_conjugate else x


def dot(x: Number, y: Number) -> Value:
    """The real part of x times the conjugate of y."""
    return fma(x[0], y[0], x[1] * y[1])


@inline
def swap(field: Field, a: Bytes, b: Bytes, count: int, step: int) -> None:
    """Exchange `count` vectors, which lie `step` bytes apart, between two addresses."""
    for index in range(count):
        first, second = field.load(a + index * step), field.load(b + index * step)
        field.store(a + index * step, second)
        field.store(b + index * step, first)
