"""The numbers that routines compute with: real or complex, with a lane for each item."""

from __future__ import annotations

import functools

from dynops.compiler import Value, maths, simd
from dynops.compiler.values import lift, select
from dynops.core.dtypes import DType, complex_dtype, part_dtype, parts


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
        return Scalar(lift(other, self.real.dtype, self.real.lanes))

    def widened(self, count: int) -> tuple[Value, ...]:
        """So many parts, with 0 for an imaginary part that is missing."""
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

    def rounded(self) -> Scalar:
        """The number itself. A product is computed now, and no longer fuses."""
        return Scalar(*self.parts)

    def scaled(self, factor: Value) -> Scalar:
        """A product with a real number, which is rounded at once."""
        return Scalar(*(part * factor for part in self.parts))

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
        found: Value = functools.reduce(simd.maximum, map(abs, self.parts))
        return found

    def is_zero(self) -> Value:
        found: Value = functools.reduce(Value.__and__, (part == 0 for part in self.parts))
        return found

    def squared(self) -> Value:
        """The square of the modulus."""
        first, *rest = self.parts
        return simd.fma(first, first, rest[0] * rest[0]) if rest else first * first

    def astype(self, dtype: DType) -> Scalar:
        return Scalar(*(part.astype(part_dtype(dtype)) for part in self.widened(parts(dtype))))


class Product(Scalar):
    """A product that is not yet rounded."""

    def __init__(self, left: Scalar, right: Scalar) -> None:
        factors = sorted((left.parts, right.parts), key=len)  # a real one comes first
        self._left, self._right = (Scalar(*each) for each in factors)

    @property
    def parts(self) -> tuple[Value, ...]:
        return self._with_imaginary_terms(self._right.scaled(self._left.real)).parts

    def __neg__(self) -> Scalar:
        return Product(-self._left, self._right)

    def added_to(self, other: Scalar) -> Scalar:
        """The sum of this product and another number, by fused multiply-adds."""
        factor, right = self._left.real, self._right.parts
        totals = other.widened(max(len(other.parts), len(right)))
        sums = (simd.fma(factor, x, total) for x, total in zip(right, totals, strict=False))
        return self._with_imaginary_terms(Scalar(*sums, *totals[len(right) :]))

    def _with_imaginary_terms(self, so_far: Scalar) -> Scalar:
        """Add what the left factor's imaginary part contributes, if it has one."""
        if len(self._left.parts) == 1:
            return so_far
        imag, (c, d), (x, y) = self._left.parts[1], self._right.parts, so_far.parts
        return Scalar(simd.fma(imag, -d, x), simd.fma(imag, c, y))


def where(mask: Value, a: Scalar | Value | float, b: Scalar) -> Scalar:
    """Take `a` in the lanes of a mask, and `b` in the others."""
    count = max(len(b.like(a).parts), len(b.parts))
    pairs = zip(b.like(a).widened(count), b.widened(count), strict=True)
    return Scalar(*(select(mask, *pair) for pair in pairs))


def binade(size: Value) -> Value:
    """The exponent of a magnitude, limited so that 2^e and 2^-e are both normal numbers."""
    integer, fraction_bits, bias = maths.layout_of(size.dtype)
    found: Value = simd.clip((size.view(integer) >> fraction_bits) - bias, 1 - bias, bias - 1)
    return found


def reciprocal_binade(size: Value) -> Value:
    """The power of two that takes a magnitude to between 1 and 2, as far as it can."""
    return maths.power_of_two(-binade(size))


def shifted(x: Scalar, exponent: Value) -> Scalar:
    """Multiply by 2^exponent, in steps, because that power may be out of range."""
    bias, rest = maths.layout_of(x.real.dtype).bias, exponent
    for _ in range(3):
        step = simd.clip(rest, 1 - bias, bias)
        x, rest = x.scaled(maths.power_of_two(step)), rest - step
    return x
