"""Complex vectors for generators: real parts in one register, imaginary parts in another."""

from __future__ import annotations

import enum
from typing import NamedTuple

from dynops.lang import Bytes, Static, Value, generator, simd
from dynops.lang.simd import Vector, fma


class Complex(NamedTuple):
    re: Value
    im: Value

    def __add__(self, other: Complex) -> Complex:  # type: ignore[override]
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex | complex) -> Complex:  # type: ignore[override]
        re, im = (other.re, other.im) if isinstance(other, Complex) else (other.real, other.imag)
        return Complex(fma(self.re, re, -(self.im * im)), fma(self.im, re, self.re * im))

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_minus_i(self) -> Complex:
        """Free: the compiler folds the sign into the next addition."""
        return Complex(self.im, -self.re)

    def scaled(self, factor: float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def plus_scaled(self, other: Complex, factor: float) -> Complex:
        return Complex(fma(other.re, factor, self.re), fma(other.im, factor, self.im))

    def reversed(self) -> Complex:
        return Complex(simd.reverse(self.re), simd.reverse(self.im))

    def interleaved(self) -> Value:
        return simd.interleave(self.re, self.im)


@generator
def load_point(vector: Vector, address: Bytes) -> Complex:
    """A point of a buffer is a vector of real parts, then a vector of imaginary parts."""
    return Complex(vector.load(address), vector.load(address + vector.nbytes))


@generator
def store_point(vector: Vector, address: Bytes, z: Complex) -> None:
    simd.store(address, z.re)
    simd.store(address + vector.nbytes, z.im)


@generator
def load_interleaved(vector: Vector, address: Bytes) -> Complex:
    """Consecutive entries of an ordinary complex array, one in each lane."""
    return Complex(*simd.deinterleave(vector.with_lanes(2 * vector.lanes).load(address)))


@generator
def broadcast_entry(vector: Vector, table: Bytes, index: int) -> Complex:
    """One entry of an ordinary complex array, in every lane."""
    entry = table + index * (2 * vector.itemsize)
    return Complex(vector.broadcast(entry), vector.broadcast(entry + vector.itemsize))


@generator
def scatter(address: Bytes, step: int, imag_offset: int, z: Complex) -> None:
    """Store the lanes `step` bytes apart: the slow way, for any strides."""
    for lane in range(z.re.lanes or 0):
        simd.store(address + lane * step, z.re[lane])
        simd.store(address + lane * step + imag_offset, z.im[lane])


class Weighting(Static, enum.Enum):
    """How a point is multiplied by its weight."""

    PARTS = enum.auto()  # part by part: a real window
    COMPLEX = enum.auto()
    CONJUGATE = enum.auto()  # the point is conjugated first: a forward FFT then acts as an inverse

    def __str__(self) -> str:
        return self.name.lower()

    def apply(self, z: Complex, weight: Complex) -> Complex:
        if self is Weighting.PARTS:
            return Complex(z.re * weight.re, z.im * weight.im)
        return (z.conjugate() if self is Weighting.CONJUGATE else z) * weight


@generator
def untangle(low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    """Bins k and n/2 - k of a real frame, doubled, from those of its half-length complex FFT.

    That FFT took even samples as real parts and odd samples as imaginary parts. The signs are
    arranged so that the imaginary parts of the first and last bins come out as +0.
    """
    even = Complex(low.re + high.re, low.im - high.im)
    odd = Complex(low.im + high.im, high.re - low.re) * twiddle
    return even + odd, Complex(even.re - odd.re, odd.im - even.im)
