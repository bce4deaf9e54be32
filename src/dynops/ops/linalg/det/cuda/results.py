"""Turning the product of the pivots into the results of `logdet`, `slogdet` or `det`."""

import math

import triton
import triton.language as tl

from dynops.ops.linalg.lu.cuda.pivot_product import PivotProduct, shifted
from dynops.runtime.cuda.tuples import Number, absolute, constant, negated, quotient, store_number

ANGLE_STEPS = tl.constexpr(3)  # each cubes the error, which starts below a third


@triton.jit
def outcome_of(det: PivotProduct, exchanges: tl.tensor) -> "tuple[Number, tl.tensor, tl.tensor]":
    """Return the determinant's sign, the logarithm of its modulus, and its modulus."""
    sign = [tl.where(exchanges % 2 != 0, negated(part), part) for part in det.phase]
    if len(sign) == 2:  # a long product drifts off the unit circle; adding 0 mends a -0
        size = absolute(sign)
        sign = [quotient(part, size) + 0 for part in sign]
    log_two = constant(math.log(2), det.mantissa)
    log = tl.fma(det.exponent.to(tl.float64), log_two, tl.log(det.mantissa))
    return sign, log, shifted((det.mantissa,), det.exponent)[0]


@triton.jit
def _angle(sign: "Number") -> tl.tensor:
    """The argument of a number on the unit circle, or 0 for 0.

    Triton has no arctangent, so a rough guess is refined by adding the sine of its error.
    """
    x, y = sign[0].to(tl.float64), sign[1].to(tl.float64)
    angle = tl.where(y < 0, x - 1, 1 - x) * constant(math.pi / 2, x)
    for _ in range(ANGLE_STEPS):
        angle += y * tl.cos(angle) - x * tl.sin(angle)
    return tl.where((x == 0) & (y == 0), 0, angle)


@triton.jit
def store_results(
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    matrix: tl.tensor,
    sign: "Number",
    log: tl.tensor,
    modulus: tl.tensor,
    mask: tl.tensor,
) -> None:
    """Store the results. With no `logs` the operator is `det`, and with no `signs` `logdet`."""
    if logs is None:
        store_number(signs, matrix, [tl.where(x == 0, 0, x * modulus) for x in sign], mask)
    elif signs is not None:
        store_number(signs, matrix, sign, mask)
        tl.store(logs + matrix, log, mask)
    elif len(sign) == 2:
        store_number(logs, matrix, (log, _angle(sign)), mask)
    else:
        tl.store(logs + matrix, tl.where(sign[0] < 0, float("nan"), log), mask)
