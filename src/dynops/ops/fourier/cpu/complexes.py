"""The FFT's complex arithmetic on vectors, with its loads and stores.

`Complex` has the parts in two registers, and `Pairs` has them interleaved in one. Both delay a
scaling so that it fuses into the next addition. That fixes the bits of a spectrum, so they are not
shared with the LU's `Field` or with users' kernels, which round in other places.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Value, maths, simd
from dynops.compiler.simd import Product, VectorType, fma, pick_in_pairs
from dynops.compiler.values import lift, select, shuffle

MOST_LOST = 2.0**-10  # of a power. The bound keeps the correction of an absurd one positive


class Complex(NamedTuple):
    """Complex numbers with the real parts in one register and the imaginary parts in another."""

    re: Value
    im: Value

    def __add__(self, other: Complex) -> Complex:  # type: ignore[override]
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:  # type: ignore[override]
        re, im = other
        return Complex(fma(self.re, re, -(self.im * im)), fma(self.im, re, self.re * im))

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_minus_i(self) -> Complex:
        """Multiply by -i. It is free: the compiler folds the sign into the next addition."""
        return Complex(self.im, -self.re)

    def scaled(self, factor: float) -> Complex:
        return Complex(Product(self.re, factor), Product(self.im, factor))

    def rescaled(self, real_scale: float, imag_scale: float) -> Complex:
        """Multiply each part by its own factor. Adding zero keeps a conjugated zero positive."""
        return Complex(fma(self.re, real_scale, 0), fma(self.im, imag_scale, 0))

    def reversed(self) -> Complex:
        return Complex(simd.reverse(self.re), simd.reverse(self.im))

    def interleaved(self) -> Value:
        return simd.interleave(self.re, self.im)


class Scale(NamedTuple):
    """What the two parts of complex results are multiplied by. Opposite signs conjugate."""

    real_scale: float = 1.0
    imag_scale: float = 1.0


UNSCALED = Scale()


class Pairs(NamedTuple):
    """Complex numbers as in an array: real and imaginary parts alternate in one register."""

    vector: VectorType
    unscaled: Value
    factors: tuple[float, float] = (1, 1)  # pending for each part; a chain costs one product

    @property
    def value(self) -> Value:
        if self.factors == (1, 1):
            return self.unscaled
        return Product(self.unscaled, self.vector.repeating(*self.factors))

    def __add__(self, other: Pairs) -> Pairs:  # type: ignore[override]
        return Pairs(self.vector, self.value + other.value)

    def __sub__(self, other: Pairs) -> Pairs:
        return Pairs(self.vector, self.value - other.value)

    def times_minus_i(self) -> Pairs:
        re, im = self.factors
        return Pairs(self.vector, pick_in_pairs(self.unscaled, 1, 0), (im, -re))

    def scaled(self, factor: float) -> Pairs:
        re, im = self.factors
        return Pairs(self.vector, self.unscaled, (re * factor, im * factor))

    def weighed(self, weighting: Weighting, load: Callable[[], Value]) -> Pairs:
        """Multiply by weights, such as a window or a chirp, which `load` gives if there are any."""
        if weighting.factors:
            return Pairs(self.vector, self.value, weighting.factors)
        weights = load()
        if weighting is Weighting.PARTS:
            return Pairs(self.vector, Product(self.value, weights))
        straight = self.value * pick_in_pairs(weights, 0, 0)
        crossed = pick_in_pairs(self.value, 1, 0) * pick_in_pairs(weights, 1, 1)
        if weighting is Weighting.CONJUGATE:
            return Pairs(self.vector, fma(straight, self.vector.repeating(1, -1), crossed))
        return Pairs(self.vector, fma(crossed, self.vector.repeating(-1, 1), straight))


def load_weighed(vector: VectorType, weighting: Weighting, source: Bytes, weights: Bytes) -> Pairs:
    """Load interleaved complex numbers, and multiply them by their weights."""
    return Pairs(vector, vector.load(source)).weighed(weighting, lambda: vector.load(weights))


def load_point(vector: VectorType, address: Bytes) -> Complex:
    """Load a point: a vector of real parts, then a vector of imaginary parts."""
    return Complex(vector.load(address), vector.load(address + vector.nbytes))


def store_point(vector: VectorType, address: Bytes, z: Complex) -> None:
    simd.store(address, z.re)
    simd.store(address + vector.nbytes, z.im)


def load_interleaved(vector: VectorType, address: Bytes) -> Complex:
    """Load consecutive entries of an ordinary complex array, one in each lane."""
    return Complex(*simd.deinterleave(vector.with_lanes(2 * vector.lanes).load(address)))


def _by_granule(vector: VectorType) -> list[int]:
    """The lane indices of two vectors, a granule of each in turn."""
    starts, sides = range(0, vector.lanes, vector.granule), (0, vector.lanes)
    return [start + side + n for start in starts for side in sides for n in range(vector.granule)]


def load_scrambled(vector: VectorType, address: Bytes) -> Complex:
    """Load consecutive complex entries, in an order that needs no shuffle between granules.

    A granule is 128 bits of a vector. Reversing the lanes still reverses the entries.
    """
    first, second = load_point(vector, address)
    order = _by_granule(vector)
    return Complex(shuffle(first, second, order[0::2]), shuffle(first, second, order[1::2]))


def store_scrambled(vector: VectorType, address: Bytes, z: Complex) -> None:
    """Store entries that are in the order of `load_scrambled`."""
    order = _by_granule(vector)
    places = [*map((order[0::2] + order[1::2]).index, range(2 * vector.lanes))]
    simd.store(address, shuffle(z.re, z.im, places[: vector.lanes]))
    simd.store(address + vector.nbytes, shuffle(z.re, z.im, places[vector.lanes :]))


def broadcast_entry(vector: VectorType, table: Bytes, index: int) -> Complex:
    """Load one entry of an ordinary complex array into every lane."""
    entry = table + index * (2 * vector.itemsize)
    return Complex(vector.broadcast(entry), vector.broadcast(entry + vector.itemsize))


class Weighting(enum.Enum):
    """How a point is multiplied by its weight."""

    PARTS = enum.auto()  # part by part: a real window
    COMPLEX = enum.auto()
    CONJUGATE = enum.auto()  # the point is conjugated first: a forward FFT then acts as an inverse
    # These read no weights.
    NONE = enum.auto()
    HALVED = enum.auto()
    CONJUGATED = enum.auto()

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def factors(self) -> tuple[float, float] | None:
        """The constants by which the two parts are multiplied, if no weights are read."""
        return {"NONE": (1, 1), "HALVED": (0.5, 0.5), "CONJUGATED": (1, -1)}.get(self.name)

    def least(self, vector: VectorType) -> VectorType:
        """The shortest vector that can be weighed."""
        return vector.with_lanes(1 if self is Weighting.PARTS else 2)


def postprocess(low: Complex, high: Complex, twiddle: Complex) -> tuple[Complex, Complex]:
    """The real FFT's post-processing: twice bins k and n/2 - k, from those of the half-length FFT.

    That FFT took even samples as real parts and odd samples as imaginary parts. The signs are
    arranged so that the imaginary parts of the first and last bins come out as +0.
    """
    even = Complex(low.re + high.re, low.im - high.im)
    odd = Complex(low.im + high.im, high.re - low.re) * twiddle
    return even + odd, Complex(even.re - odd.re, odd.im - even.im)


class InLanes(NamedTuple):
    """A layout that leaves a bundle's levels in the scratch, as one vector for each bin."""

    offset: int  # of the levels, in bytes from the start of the scratch
    power: float


class Level(enum.Enum):
    """How the level of a bin, which is its modulus to some power, is computed."""

    POWER = enum.auto()
    MAGNITUDE = enum.auto()
    ANY = enum.auto()  # by the C library's pow, lane by lane

    @classmethod
    def for_power(cls, power: float) -> Level:
        return {2: cls.POWER, 1: cls.MAGNITUDE}.get(power, cls.ANY)  # type: ignore[call-overload,no-any-return]

    def __str__(self) -> str:
        return self.name.lower()

    def of(self, z: Complex, power: float) -> Value:
        """The level of each bin in `z`."""
        if self is Level.POWER:
            return _squared(z)
        size = _magnitude(z)
        return size if self is Level.MAGNITUDE else _raised(size, power)


def _raised(size: Value, power: float) -> Value:
    """Raise to a power that has all of float64's digits, whatever the dtype."""
    rounded = lift(power, size.dtype, size.lanes)
    result = size.call("llvm.pow", rounded)
    if size.dtype == np.float64:
        return result
    # The logarithm magnifies the power's rounding, to 18 ulp for the largest sizes.
    lost = lift(power, np.dtype(np.float64), size.lanes) - rounded.astype(np.float64)
    limits = np.finfo(size.dtype)
    log = maths.log(simd.clip(size, float(limits.smallest_normal), float(limits.max)))
    return result * simd.fma(simd.clip(lost.astype(size.dtype), -MOST_LOST, MOST_LOST), log, 1)


def _squared(z: Complex) -> Value:
    return simd.fma(z.re, z.re, z.im * z.im)


def _magnitude(z: Complex) -> Value:
    """The modulus. Very large and very small numbers are scaled, to keep their squares in range."""
    bias = maths.layout_of(z.re.dtype).bias
    limit, shift = 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    size, one = abs(z.re) + abs(z.im), lift(1, z.re.dtype, z.re.lanes)
    there, back = (
        select(size > limit, 1 / s, select(size < 1 / limit, s, one)) for s in (shift, 1 / shift)
    )
    return maths.sqrt(_squared(Complex(z.re * there, z.im * there))) * back
