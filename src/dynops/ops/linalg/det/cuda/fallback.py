"""The fallback: LU with complete pivoting, for a matrix whose pivots left the safe range or grew.

One program takes a whole matrix, and works on a row-major float64 copy in the workspace. Rows and
columns are scaled by powers of two, which takes care of the range, and complete pivoting bounds
growth.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from dynops.ops.linalg.det.cuda.determinant import (
    BIAS,
    MANTISSA_BITS,
    PivotProduct,
    empty_product,
    multiplier,
    outcome_of,
    power_of_two,
    reciprocal,
    store_results,
    times_pivot,
)
from dynops.ops.linalg.det.cuda.resident import SIZES
from dynops.ops.linalg.lu.cuda.pivoting import minus_product, size_of
from dynops.runtime.cuda.tuples import Number, load_number, scaled, select, store_number

NO_ENTRY = tl.constexpr(-(1 << 20))  # the exponent of a row or column of zeros


class MatrixSource(NamedTuple):
    """One of the caller's matrices, and how to read it."""

    entries: tl.tensor
    row_stride: tl.tensor
    column_stride: tl.tensor
    n: tl.tensor
    is_triangular: tl.tensor  # then only the diagonal is read, because pivots would mix the rest in


@triton.jit
def _read(a: MatrixSource, i: tl.tensor, j: tl.tensor, PARTS: tl.constexpr) -> "Number":
    """Load the entries in rows i and columns j as float64, with zeros outside the matrix."""
    is_read = (i < a.n) & (j < a.n) & ((i == j) | ~a.is_triangular)
    number = load_number(a.entries, i * a.row_stride + j * a.column_stride, PARTS, is_read)
    return [part.to(tl.float64) for part in number]


@triton.jit
def _exponent(size: tl.tensor) -> tl.tensor:
    """The binary exponent of a size, limited to what `power_of_two` can undo, or NO_ENTRY for 0."""
    biased = size.to(tl.int64, bitcast=True) >> MANTISSA_BITS & (2 * BIAS + 1)
    exponent = biased.to(tl.int32) - BIAS
    return tl.where(size == 0, NO_ENTRY, tl.minimum(tl.maximum(exponent, 1 - BIAS), BIAS - 1))


@triton.jit
def _survey(
    a: MatrixSource, TILE: tl.constexpr, PARTS: tl.constexpr
) -> "tuple[tl.tensor, tl.tensor]":
    """Whether the matrix holds a NaN, and whether it is triangular."""
    none = tl.zeros((TILE, TILE), tl.int32)
    nans, above, below = none, none, none
    for top in range(0, a.n, TILE):
        for left in range(0, a.n, TILE):
            i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
            size = size_of(_read(a, i, j, PARTS))
            nans |= (size != size).to(tl.int32)
            above |= ((size != 0) & (i < j)).to(tl.int32)
            below |= ((size != 0) & (i > j)).to(tl.int32)
    return tl.max(nans) != 0, (tl.max(above) & tl.max(below)) == 0


@triton.jit
def _find_exponents(
    a: MatrixSource,
    across: "tl.tensor | None",
    found: tl.tensor,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> "tuple[tl.tensor, tl.tensor]":
    """Store the exponent of each row's largest entry. Return their sum and the least of them.

    `across` has exponents that the columns are divided by first.
    """
    total, least = 0, 0
    for top in range(0, a.n, TILE):
        i, best = top + tl.arange(0, TILE)[:, None], tl.full((TILE, TILE), NO_ENTRY, tl.int32)
        for left in range(0, a.n, TILE):
            j = left + tl.arange(0, TILE)[None, :]
            exponent = _exponent(size_of(_read(a, i, j, PARTS)))
            if across is not None:
                relative = exponent - tl.load(across + j, j < a.n, 0)
                exponent = tl.where(exponent == NO_ENTRY, NO_ENTRY, relative)
            best = tl.maximum(best, exponent)
        own = tl.where(i < a.n, tl.max(best, 1, keep_dims=True), 0)
        tl.store(found + i, own, i < a.n)
        total, least = total + tl.sum(own), tl.minimum(least, tl.min(own))
    tl.debug_barrier()
    return total, least


@triton.jit
def _better(
    best: tl.tensor, place: tl.tensor, entry: "Number", at: tl.tensor
) -> "tuple[tl.tensor, tl.tensor]":
    """Keep the larger of the best size so far and an entry's, with its index.

    Sizes are compared as bits, so that a NaN wins and is seen.
    """
    bits = size_of(entry).to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF
    return tl.maximum(best, bits), tl.where(bits > best, at, place)


@triton.jit
def _factor(
    a: MatrixSource, w: tl.tensor, exponents: tl.tensor, TILE: tl.constexpr, PARTS: tl.constexpr
) -> "tuple[Number, tl.tensor, tl.tensor]":
    """Scale and factor one matrix. Return its determinant's sign, logarithm and modulus.

    `w` has room for the matrix, the pivot's row and its multipliers.
    """
    n, line = a.n, tl.arange(0, TILE)
    top_row, ratios = w + n * n * PARTS, w + (n + 1) * n * PARTS
    rows, columns = exponents, exponents + n  # and later, which of them are used
    row_sum, row_least = _find_exponents(a, None, rows, TILE, PARTS)
    transposed = MatrixSource(a.entries, a.column_stride, a.row_stride, n, a.is_triangular)
    column_sum, column_least = _find_exponents(transposed, rows, columns, TILE, PARTS)
    is_singular = tl.minimum(row_least, column_least) == NO_ENTRY

    best, place = tl.zeros((TILE, TILE), tl.int64), tl.zeros((TILE, TILE), tl.int32)
    for top in range(0, n, TILE):
        for left in range(0, n, TILE):
            i, j = top + line[:, None], left + line[None, :]
            shift = tl.load(rows + i, i < n, 0) + tl.load(columns + j, j < n, 0)
            entry = scaled(_read(a, i, j, PARTS), power_of_two(-shift))
            store_number(w, i * n + j, entry, (i < n) & (j < n))
            best, place = _better(best, place, entry, i * n + j)

    zero = tl.zeros((1,), tl.float64)
    det, not_finite, exchanges, k = empty_product(zero, PARTS), zero, 0, 0
    while (k < n) & ~is_singular:
        tl.debug_barrier()
        greatest = tl.max(best)
        is_singular = greatest == 0
        at = tl.min(tl.where(best == greatest, place, n * n - 1))
        pivot = load_number(w, at + tl.zeros((1,), tl.int32), PARTS)
        size = size_of(pivot)
        not_finite += tl.where(size < float("inf"), 0, size)
        exponent = tl.where(size == 0, 0, _exponent(size))
        pivot = scaled(pivot, power_of_two(-exponent))  # even a subnormal one can then be squared
        det = times_pivot(det, pivot)
        det = PivotProduct(det.phase, det.mantissa, det.exponent + exponent)
        p, q, inverse = at // n, at % n, reciprocal(pivot)
        for start in range(0, n, TILE):
            i = start + line
            store_number(top_row, i, load_number(w, p * n + i, PARTS, i < n), i < n)
            below = scaled(load_number(w, i * n + q, PARTS, i < n), power_of_two(-exponent))
            store_number(ratios, i, multiplier(below, pivot, inverse), i < n)
            exchanges += tl.sum((tl.load(rows + i, i < p, NO_ENTRY) != NO_ENTRY).to(tl.int32))
            exchanges += tl.sum((tl.load(columns + i, i < q, NO_ENTRY) != NO_ENTRY).to(tl.int32))
        tl.debug_barrier()
        tl.store(rows + p, NO_ENTRY)
        tl.store(columns + q, NO_ENTRY)
        best = tl.zeros_like(best)
        for top in range(0, n, TILE):
            for left in range(0, n, TILE):
                r, c = top + line[:, None], left + line[None, :]
                is_entry = (r < n) & (c < n)
                old = load_number(w, r * n + c, PARTS, is_entry)
                ratio = load_number(ratios, r, PARTS, r < n)
                above = load_number(top_row, c, PARTS, c < n)
                new = minus_product(old, ratio, above)
                new = select(is_entry & (r != p) & (c != q), new, [tl.zeros_like(x) for x in new])
                store_number(w, r * n + c, new, is_entry)
                best, place = _better(best, place, new, r * n + c)
        k += 1

    det = PivotProduct(det.phase, det.mantissa, det.exponent + row_sum + column_sum)
    sign, log, modulus = outcome_of(det, exchanges)
    sign = [tl.where(is_singular, 0, part) for part in sign]
    return sign, tl.where(is_singular, float("-inf"), log) + not_finite, modulus + not_finite


@triton.jit(do_not_specialize=(*SIZES, "signs", "logs"))
def logdet_fallback(
    a: tl.tensor,
    signs: "tl.tensor | None",
    logs: "tl.tensor | None",
    fallback_flags: tl.tensor,
    buffers: tl.tensor,
    exponents: tl.tensor,
    matrix_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    count: tl.int64,
    n: tl.int32,
    SCAN: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Replace the results of the flagged matrices. Programs take the batch's items in turn."""
    program, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    w, own = buffers + program * (n + 2) * n * PARTS, exponents + program * 2 * n
    for start in range(program, count, programs * SCAN):
        items = start + programs * tl.arange(0, SCAN)
        items = tl.where(tl.load(fallback_flags + items, items < count, 0) != 0, items, count)
        matrix = tl.min(items)
        while matrix < count:
            entries = a + matrix * matrix_stride * PARTS
            full = MatrixSource(entries, row_stride, column_stride, n, n < 0)
            has_nan, is_triangular = _survey(full, TILE, PARTS)
            source = MatrixSource(entries, row_stride, column_stride, n, is_triangular)
            sign, log, modulus = _factor(source, w, own, TILE, PARTS)
            is_nan = has_nan | (log != log)
            sign = [tl.where(is_nan, float("nan"), part) for part in sign]
            at = matrix + tl.zeros((1,), tl.int64)
            log = tl.where(is_nan, float("nan"), log)
            store_results(signs, logs, at, sign, log, modulus, at >= 0)
            tl.debug_barrier()
            matrix = tl.min(tl.where(items > matrix, items, count))
