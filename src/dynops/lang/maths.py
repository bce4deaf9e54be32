"""Elementary functions of float32 and float64 values, from plain vector arithmetic."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynops.core.dtypes import DType
from dynops.lang.functions import generator
from dynops.lang.simd import fma, maximum, minimum
from dynops.lang.values import Value, lift, select

LN2_HIGH = 0.693145751953125  # short, so that its product with an exponent is exact
LN2_LOW = 1.42860682030941723212e-6


class FloatLayout(NamedTuple):
    integer: DType  # signed, of the same size
    fraction_bits: int
    bias: int

    @property
    def infinity(self) -> int:
        return self.bits_of_power(self.bias + 1)

    def bits_of_power(self, exponent: int) -> int:
        return (exponent + self.bias) << self.fraction_bits


def layout_of(dtype: DType) -> FloatLayout:
    info = np.finfo(dtype)
    return FloatLayout(np.dtype(f"i{dtype.itemsize}"), info.nmant, info.maxexp - 1)


@generator
def absolute(x: Value) -> Value:
    return x.call("llvm.fabs")


@generator
def sqrt(x: Value) -> Value:
    return x.call("llvm.sqrt")


def power_of_two(exponent: Value) -> Value:
    """In the float dtype of the integer's size. The result must be a normal number."""
    dtype = np.dtype(f"f{exponent.dtype.itemsize}")
    layout = layout_of(dtype)
    return ((exponent + layout.bias) << layout.fraction_bits).view(dtype)


def split(x: Value, least: float = 1) -> tuple[Value, Value]:
    """A positive normal number as a mantissa in [least, 2 least) and an integer exponent."""
    layout = layout_of(x.dtype)
    bits, start = x.view(layout.integer), int(np.array(least, x.dtype).view(layout.integer))
    exponent = (bits - start) >> layout.fraction_bits
    return (bits - (exponent << layout.fraction_bits)).view(x.dtype), exponent


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = lift(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _odd_series(square: Value, largest: float) -> Value:
    """x/3 + x^2/5 + x^3/7 ..., to full precision for |x| up to `largest`."""
    terms = math.ceil(math.log(np.finfo(square.dtype).eps, largest))
    return square * polynomial(square, [1 / (2 * term + 3) for term in range(terms)])


def scaled_log(x: Value, exponent: Any = 0, correction: Any = 0) -> Value:
    """log(x 2^exponent) + correction, for a positive normal x and a small correction."""
    mantissa, own = split(x, math.sqrt(0.5))
    twos, f = (own + exponent).astype(x.dtype), mantissa - 1
    # log(1 + f) = 2 atanh(s), arranged so that the exact f carries most of it.
    s = f / (mantissa + 1)
    rest = fma(s, fma(_odd_series(s * s, 0.03), 2, -f), fma(twos, LN2_LOW, correction))
    return fma(twos, LN2_HIGH, f + rest)


@generator
def atan2(y: Value, x: Value) -> Value:
    """For finite arguments. The signs of zeros are ignored: the result is in (-pi, pi]."""
    across, up = absolute(x), absolute(y)
    small, large = minimum(across, up), maximum(across, up)
    is_turned = small > large * math.tan(math.pi / 8)  # then measure from the diagonal
    t = select(is_turned, small - large, small) / select(is_turned, small + large, large)
    angle = fma(t, _odd_series(-(t * t), 0.18), t)
    angle = select(is_turned, angle + math.pi / 4, select(large == 0, large, angle))
    angle = select(up > across, math.pi / 2 - angle, angle)
    angle = select(x < 0, math.pi - angle, angle)
    return select((x != x) | (y != y), x + y, select(y < 0, -angle, angle))
