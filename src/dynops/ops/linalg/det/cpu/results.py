"""Turning the product of the pivots into the results of `logdet`, `slogdet` or `det`."""

import math
from typing import NamedTuple

from dynops.compiler import Bytes, Value, inline, maths, simd
from dynops.compiler.simd import select
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.cpu.field import Field, Number, dot
from dynops.ops.linalg.lu.cpu.pivot_product import Determinant

OPERATORS = "logdet", "slogdet", "det"
LOGDET, SLOGDET, DET = range(len(OPERATORS))


class Outcome(NamedTuple):
    """A determinant as its sign, its modulus, and the logarithm of that modulus."""

    sign: Number
    log: Value
    modulus: Value


def outcome_of(field: Field, det: Determinant) -> Outcome:
    phase = det.phase
    if field.parts == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        size = maths.sqrt(dot(phase, phase))
        phase = tuple(part / size + 0 for part in phase)
    log = maths.scaled_log(det.high, det.exponent, det.low / det.high)
    return Outcome(phase, log, *field.shifted((det.high + det.low,), det.exponent))


def logarithm(sign: Number, log: Value) -> Number:
    """The result of `logdet`: the complex logarithm, or NaN for a negative real determinant."""
    if len(sign) == 2:
        return log, maths.atan2(sign[1], sign[0])
    return (select(sign[0] < 0, math.nan, log),)


def value_of(found: Outcome) -> Number:
    """The result of `det`. A part that is zero stays so, even where the modulus overflows."""
    return tuple(select(part == 0, 0, part * found.modulus) for part in found.sign)


@inline
def write_results(
    operator: int, field: Field, real: DType, found: Outcome, first: Bytes, second: Bytes
) -> None:
    """Write an operator's results, with those of the lanes side by side."""
    if operator == SLOGDET:
        field.write(first, found.sign, real)
        simd.store_as(second, found.log, real)
    elif operator == DET:
        field.write(first, value_of(found), real)
    else:
        field.write(first, logarithm(found.sign, found.log), real)
