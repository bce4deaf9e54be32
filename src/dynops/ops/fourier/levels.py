"""From a complex bin to a power of its magnitude."""

import enum
from typing import Any, NamedTuple

from dynops.compiler import Value, maths, simd
from dynops.compiler.values import lift, select
from dynops.ops.fourier.complexes import Complex


class InLanes(NamedTuple):
    """In place of a bundle's layout: levels in the scratch, as one vector for each bin."""

    offset: int
    power: float


class Level(enum.Enum):
    POWER = enum.auto()
    MAGNITUDE = enum.auto()
    ANY = enum.auto()  # by the C library's pow, lane by lane

    @classmethod
    def for_power(cls, power: float) -> "Level":
        return {2: cls.POWER, 1: cls.MAGNITUDE}.get(power, cls.ANY)  # type: ignore[call-overload,no-any-return]

    def __str__(self) -> str:
        return self.name.lower()

    def of(self, z: Complex, power: Any) -> Value:
        if self is Level.POWER:
            return _squared(z)
        size = _magnitude(z)
        return (
            size
            if self is Level.MAGNITUDE
            else size.call("llvm.pow", lift(power, size.dtype, size.lanes))
        )


def _squared(z: Complex) -> Value:
    return simd.fma(z.re, z.re, z.im * z.im)


def _magnitude(z: Complex) -> Value:
    """Very large and very small numbers are scaled, so that their squares stay in range."""
    bias = maths.layout_of(z.re.dtype).bias
    limit, shift = 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    size, one = abs(z.re) + abs(z.im), lift(1, z.re.dtype, z.re.lanes)
    there, back = (
        select(size > limit, 1 / s, select(size < 1 / limit, s, one)) for s in (shift, 1 / shift)
    )
    return maths.sqrt(_squared(Complex(z.re * there, z.im * there))) * back
