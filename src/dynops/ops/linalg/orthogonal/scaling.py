"""Scaling by powers of two, after which no square or sum of a decomposition leaves the range."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dynops.compiler import Value, maths, simd
from dynops.compiler.arithmetic import invert
from dynops.compiler.flow import Variable
from dynops.compiler.items.code import Code
from dynops.compiler.items.scalars import Scalar, binade
from dynops.core.dtypes import DType, part_dtype


class Scale(NamedTuple):
    """The powers of two that take some entries to a largest one near 1, and back."""

    there: Value
    back: Value
    is_not_finite: Value  # whether any of the entries is NaN or infinite


def scale_of(code: Code, dtype: DType, entries: Iterable[Scalar]) -> Scale:
    """Find the scale of some entries. They may come from a loop over `code.range`."""
    real = part_dtype(dtype)
    integer = maths.layout_of(real).integer
    top = Variable(code.number(0, integer))
    for entry in entries:
        for part in entry.parts:  # as integers, magnitudes keep their order, with NaN on top
            top.value = simd.maximum(abs(part).view(integer), top.value)
    largest = top.value.view(real)
    exponent = binade(largest)
    there, back = maths.power_of_two(-exponent), maths.power_of_two(exponent)
    return Scale(there, back, invert(largest < math.inf))
