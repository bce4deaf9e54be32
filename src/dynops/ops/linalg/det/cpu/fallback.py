"""The determinant of a matrix that needs the fallback, by rook pivoting in float64.

A matrix that holds a NaN, is plainly singular or is triangular needs no elimination.
"""

import math

from dynops.compiler import Bytes, Pointer, kernel, simd
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import Batch, Matrix, find_item, is_triangle
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.det.cpu.results import Outcome, outcome_of, write_results
from dynops.ops.linalg.lu.cpu.pivot_product import Determinant, from_constant, from_pivot, product
from dynops.ops.linalg.lu.cpu.rook_pivoting import (
    INFINITY,
    abandon_counter,
    copy_scaled,
    eliminate,
    is_abandoned,
    normalise,
    prefer_columns,
    rook_at,
    survey,
)


def with_special_cases(scalar: Field, det: Determinant) -> Outcome:
    """The outcome of a determinant whose pivots may be zero, infinite or NaN."""
    sign, log, modulus = outcome_of(scalar, det)
    is_zero, is_infinite = det.least == 0, det.greatest == INFINITY
    is_nan = (det.greatest > INFINITY) | (is_zero & is_infinite)
    sign, nan = scalar.select(is_zero, scalar.constant(0), sign), scalar.vector.splat(math.nan)
    log = simd.select(is_zero, -math.inf, simd.select(is_infinite, math.inf, log))
    return Outcome(
        tuple(simd.select(is_nan | (part != part), nan, part) for part in sign),
        simd.select(is_nan, nan, log),
        simd.select(is_infinite, math.inf, modulus),
    )


@kernel
def rook_fallback(
    g: Batch,
    operands: Pointer[Bytes],
    item: int,
    operator: int,
    buffer: Bytes,
    is_flagged: int,
    *,
    field: Field,
    stored: Stored,
    real: DType,
) -> None:
    """Replace an item's results if it is flagged for the fallback, or is upper triangular.

    The block strategies' pivoting would mix such a triangle's entries, whose diagonal is exact.
    """
    scalar, n, (entries, first, second) = field.single, g.n, find_item(g, operands, item)
    a = Matrix(g, scalar, stored, entries)
    abandon, r = abandon_counter(g, operands), rook_at(field, buffer, n)
    is_upper = is_triangle(a, upper=True)
    if not (is_flagged or is_upper) or is_abandoned(abandon):
        return
    has_nan, is_singular = survey(a, r)
    det = from_constant(scalar, 1)
    if has_nan:
        det = from_constant(scalar, math.nan)
    elif is_singular:
        det = from_constant(scalar, 0)
    elif is_upper or is_triangle(a, upper=False):
        for k in range(n):
            det = product(scalar, det, from_pivot(scalar, *normalise(scalar, a.entry(k, k))))
    else:
        prefer_columns(a, r)
        copy_scaled(a, field, r)
        det = eliminate(field, r, n, abandon, keeps_order=False)
        if is_abandoned(abandon):
            return
        for index in range(2 * n):
            det = det._replace(exponent=det.exponent + r.exponents[index])
    write_results(operator, scalar, real, with_special_cases(scalar, det), first, second)
