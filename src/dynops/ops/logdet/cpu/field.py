"""Real or complex arithmetic behind one interface, so that each algorithm is written once."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from dynops.compiler import Bytes, Value, simd
from dynops.compiler.maths import FloatLayout, layout_of, power_of_two
from dynops.compiler.simd import VectorType, fma
from dynops.core.dtypes import DType

Number = tuple[Value, ...]  # the real part, then the imaginary part if there is one


@dataclass(frozen=True)
class Field:
    """In a buffer, a vector of real parts is followed by the vector of their imaginary parts."""

    vector: VectorType
    parts: int
    gap: int  # bytes from a real part to its imaginary part
    registers: int = 1  # that a vector fills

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
        """One number at a time, in the same buffers."""
        return Field(self.vector.with_lanes(1), self.parts, self.gap)

    @property
    def layout(self) -> FloatLayout:
        return layout_of(self.vector.dtype)

    @property
    def infinity(self) -> int:
        """As a magnitude."""
        return self.layout.infinity

    @property
    def integers(self) -> VectorType:
        return VectorType(self.layout.integer, self.lanes)

    def at(self, run: Bytes, index: int) -> Bytes:
        """The address of one number in a run of vectors."""
        lanes = self.gap // self.vector.itemsize
        vectors = (index & -lanes) * (self.parts - 1)
        return run + (index + vectors) * self.vector.itemsize

    def constant(self, real: float) -> Number:
        return tuple(self.vector.splat(part) for part in (real, 0)[: self.parts])

    def load(self, address: Bytes) -> Number:
        return tuple(self.vector.load(address + part * self.gap) for part in range(self.parts))

    def broadcast(self, address: Bytes) -> Number:
        return tuple(self.vector.broadcast(address + part * self.gap) for part in range(self.parts))

    def spread(self, single: Number) -> Number:
        return tuple(simd.take(part, 0, self.lanes) for part in single)

    def store(self, address: Bytes, number: Number) -> None:
        for index, part in enumerate(number):
            simd.store(address + index * self.gap, part)

    def read(self, address: Bytes, stored: DType) -> Number:
        """Adjacent entries of a caller's array, whose parts have the dtype `stored`."""
        flat = self.vector.with_lanes(self.parts * self.lanes).load_from(address, stored)
        return simd.deinterleave(flat) if self.parts == 2 else (flat,)

    def magnitude(self, number: Number) -> Any:
        """The bits of the largest part. As integers they order like sizes, with NaN on top."""
        sizes = (abs(part).view(self.layout.integer) for part in number)
        return functools.reduce(simd.maximum, sizes)

    def exponent(self, magnitude: Any) -> Any:
        """Limited to those whose power of two, and its reciprocal, are normal numbers."""
        _, fraction_bits, bias = self.layout
        return simd.clip((magnitude >> fraction_bits) - bias, 1 - bias, bias - 1)

    def power(self, exponent: Any) -> Value:
        return power_of_two(exponent)

    def scaled(self, number: Number, factor: Value) -> Number:
        return tuple(part * factor for part in number)

    def select(self, mask: Value, if_true: Number, if_false: Number) -> Number:
        return tuple(simd.select(mask, *pair) for pair in zip(if_true, if_false, strict=True))

    def amend(self, mask: Value, new: Number, old: Number) -> Number:
        return tuple(simd.amend(mask, *pair) for pair in zip(new, old, strict=True))

    def quotient(self, x: Number, y: Number) -> Number:
        """Exactly 1 where the two are equal. A product with 1/y would not be."""
        if self.parts == 1:
            return (x[0] / y[0],)
        norm = dot(y, y)
        return dot(x, y) / norm, (x[1] * y[0] - x[0] * y[1]) / norm

    def minus_product(self, x: Number, left: Number, right: Number) -> Number:
        first = tuple(fma(-left[0], part, total) for part, total in zip(right, x, strict=True))
        if self.parts == 1:
            return first
        return fma(left[1], right[1], first[0]), fma(-left[1], right[0], first[1])


def dot(x: Number, y: Number) -> Value:
    """The real part of x times the conjugate of y."""
    return fma(x[0], y[0], x[1] * y[1])
