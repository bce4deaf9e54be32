"""The kernels that give determinants: one for each strategy of the LU, and one for its fallback."""

import triton
import triton.language as tl

from dynops.ops.linalg.batch.cuda.matrix import BATCH, Matrix, load_entries, zero_of
from dynops.ops.linalg.det.cuda.results import outcome_of, store_results
from dynops.ops.linalg.lu.cuda.blocked import in_workspace
from dynops.ops.linalg.lu.cuda.fallback import factor_carefully, next_flagged
from dynops.ops.linalg.lu.cuda.pivot_product import (
    PivotProduct,
    empty_product,
    exponent_of,
    shifted,
    times_pivot,
)
from dynops.ops.linalg.lu.cuda.pivoting import size_of
from dynops.ops.linalg.lu.cuda.resident import factor_in_registers

RESULTS = ("signs", "logs")


@triton.jit(do_not_specialize=(*BATCH, *RESULTS))
def logdet_resident(
    a: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    flags: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    SIDE: tl.constexpr,
    GROUP: tl.constexpr,
    MATRICES: tl.constexpr,
    PARTS: tl.constexpr,
    IS_VAST: tl.constexpr,
) -> None:
    """Compute the determinants of small matrices, without storing their factors."""
    strides = matrix_stride, row_stride, column_stride
    zero = zero_of(signs if logs is None else logs, PARTS)
    det, exchanges, matrix, is_storer = factor_in_registers(
        a, None, None, flags, strides, count, n, zero, SIDE, GROUP, MATRICES, PARTS, IS_VAST
    )
    sign, log, modulus = outcome_of(det, exchanges)
    store_results(signs, logs, matrix, sign, log, modulus, is_storer)


@triton.jit
def _diagonal_product(m: Matrix, exponent: tl.tensor) -> PivotProduct:
    """Multiply a matrix's diagonal, whose entries may be of any size, and 2^exponent."""
    det = empty_product(tl.zeros((1, 1), tl.float64), len(m.zero))
    for k in range(m.n):
        pivot = [part.to(tl.float64) for part in load_entries(m, k, k)]
        own = exponent_of(size_of(pivot))
        det = times_pivot(det, shifted(pivot, -own))
        det = PivotProduct(det.phase, det.mantissa, det.exponent + own)
    return PivotProduct(det.phase, det.mantissa, det.exponent + exponent)


@triton.jit(do_not_specialize=(*RESULTS, "first", "n"))
def logdet_blocked(
    factors: tl.tensor,
    orders: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    first: tl.int64,
    n: tl.int32,
    PARTS: tl.constexpr,
) -> None:
    """Compute a determinant from the factors in the workspace. A program takes one matrix."""
    m = in_workspace(factors, orders, tl.program_id(0), n, PARTS)
    sign, log, modulus = outcome_of(_diagonal_product(m, 0), tl.load(m.order + n))
    place = tl.full((1, 1), first + tl.program_id(0), tl.int64)
    store_results(signs, logs, place, sign, log, modulus, place >= 0)


@triton.jit(do_not_specialize=(*BATCH, *RESULTS))
def logdet_fallback(
    a: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    flags: tl.tensor,
    factors: tl.tensor,
    orders: tl.tensor,
    tables: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Replace the results of the flagged matrices."""
    m = in_workspace(factors, orders, tl.program_id(0), n, PARTS)
    matrix = next_flagged(flags, tl.program_id(0), count)
    while matrix < count:
        entries = a + matrix * matrix_stride * PARTS
        given = Matrix(entries, row_stride, column_stride, n, None, m.zero)
        scaling, columns, least, greatest = factor_carefully(given, m, tables, TILE, True)
        exchanges = tl.load(m.order + n) + tl.load(columns + n)
        sign, log, modulus = outcome_of(_diagonal_product(m, scaling.total), exchanges)

        is_zero, is_infinite = least == 0, greatest == float("inf")
        is_nan = (greatest != greatest) | (is_zero & is_infinite)
        sign = [tl.where(is_nan, float("nan"), tl.where(is_zero, 0, part)) for part in sign]
        log = tl.where(is_zero, float("-inf"), tl.where(is_infinite, float("inf"), log))
        log, modulus = tl.where(is_nan, float("nan"), log), tl.where(is_infinite, greatest, modulus)
        place = tl.full((1, 1), matrix, tl.int64)
        store_results(signs, logs, place, sign, log, modulus, place >= 0)
        matrix = next_flagged(flags, matrix + tl.num_programs(0), count)
