"""x"""

import math

from dynops.compiler import Bytes, Pointer, kernel, simd
from dynops.core.dtypes import DType
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.items import Batch, find_item
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.det.cpu.results import Outcome, outcome_of, write_results
from dynops.ops.linalg.lu.cpu.pivot_product import Determinant, of_pivot, product
from dynops.ops.linalg.lu.cpu.rook_pivoting import (
    INFINITY,
    abandon_counter,
    copy_scaled,
    eliminate,
    is_abandoned,
    is_triangle,
    normalise,
    prefer_columns,
    rook_at,
    survey,
)


def with_special_cases(one: Field, whole: Determinant) -> Outcome:
    sign, log, modulus = outcome_of(one, whole)
    is_zero, is_infinite = whole.least == 0, whole.greatest == INFINITY
    is_nan = (whole.greatest > INFINITY) | (is_zero & is_infinite)
    sign, nan = one.select(is_zero, one.constant(0), sign), one.vector.splat(math.nan)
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
    at_risk: int,
    *,
    field: Field,
    stored: Stored,
    real: DType,
) -> None:
    """Replace the results if the matrix is at risk, or upper triangular, which pivots would mix."""
    one, n, (matrix, first, second) = field.single, g.n, find_item(g, operands, item)
    abandon, r = abandon_counter(g, operands), rook_at(field, buffer, n)
    is_upper = is_triangle(g, one, stored, matrix, upper=True)
    if not (at_risk or is_upper) or is_abandoned(abandon):
        return
    has_nan, is_singular = survey(g, one, stored, matrix, r)
    whole = of_pivot(one, one.constant(1), 0)
    if has_nan:
        whole = of_pivot(one, one.constant(math.nan), 0)
    elif is_singular:
        whole = of_pivot(one, one.constant(0), 0)
    elif is_upper or is_triangle(g, one, stored, matrix, upper=False):
        for k in range(n):
            entry = one.read(matrix + k * (g.row_stride + g.column_stride), stored)
            whole = product(one, whole, of_pivot(one, *normalise(one, entry)))
    else:
        prefer_columns(g, one, stored, matrix, r)
        copy_scaled(g, field, stored, matrix, r)
        whole = eliminate(field, r, n, False, abandon)
        if is_abandoned(abandon):
            return
        for index in range(2 * n):
            whole = whole._replace(exponent=whole.exponent + r.exponents[index])
    write_results(operator, one, real, with_special_cases(one, whole), first, second)
