"""A second attempt at a blocked matrix that needs the fallback: far cheaper than rook pivoting.

The caller's columns are scaled by powers of two as well as the rows, which takes care of the range.
A column's exponent is called its shift. Unless a pivot was tiny, the rows are shuffled too, since
exponential growth needs them in a very particular order.
"""

from dynops.compiler import Bytes, Pointer, inline, kernel, simd
from dynops.ops.linalg.batch.cpu.copying import copy, lane_addresses
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import Matrix, find_item, is_triangular
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.lu.cpu.pivot_product import has_tiny_pivot
from dynops.ops.linalg.lu.cpu.resident import BlockLu, determinant_of, needs_fallback, retry_of
from dynops.ops.linalg.lu.thresholds import HASH_FACTOR, NO_ENTRY


@inline
def find_shifts(
    g: BlockLu, field: Field, matrix: Bytes, buffer: Bytes, shifts: Pointer[int]
) -> int:
    """Store each column's largest exponent once the rows are scaled, and return their sum."""
    pitch, tops, total = g.factoring.pitch, buffer + field.nbytes, 0
    for column in range(g.n):
        simd.store(tops + column * pitch, field.integers.splat(NO_ENTRY))
    for top in range(0, g.n, field.lanes):
        sources = lane_addresses(field, matrix + top * g.row_stride, g.row_stride, g.n - top)
        own = field.exponent(copy(g.reader, field, sources, buffer))
        for at in range(0, g.n * pitch, pitch):
            size = field.magnitude(field.load(buffer + at))
            relative = simd.select(size == 0, NO_ENTRY, field.exponent(size) - own)
            simd.store(tops + at, simd.maximum(relative, field.integers.load(tops + at)))
    for column in range(g.n):
        shift = simd.greatest(field.integers.load(tops + column * pitch)).astype("i8")
        shifts[column] = shift
        total += shift
    return total


@inline
def shuffle(rows: Pointer[int], n: int) -> bool:
    """Shuffle the rows with a fixed seed, and return whether that is an odd permutation."""
    is_odd, seed = False, 1
    for line in range(n):
        seed = seed * HASH_FACTOR + 1
        other = line + (seed >> 32 & 0x7FFF_FFFF) % (n - line)  # the high bits are the random ones
        rows[line], rows[other] = rows[other], rows[line]
        is_odd ^= other != line
    return is_odd


@kernel
def prepare_retry(
    g: BlockLu, operands: Pointer[Bytes], item: int, state: Bytes, *, field: Field, stored: Stored
) -> None:
    """Decide whether a matrix gets a second attempt, and if so choose its shifts and order.

    A triangular matrix gets none, because the last fallback needs no pivoting for it.
    """
    scalar, det = field.single, determinant_of(g, field, state)
    matrix, (retry, rows, shifts) = find_item(g, operands, item)[0], retry_of(g, state)
    retry.is_on, a = 0, Matrix(g, scalar, stored, matrix)
    if not needs_fallback(g, field, det, state) or is_triangular(a):
        return
    retry.is_on, retry.is_odd = 1, 0
    retry.exponent = find_shifts(g, field, matrix, state + g.matrix, shifts)
    for line in range(g.n):
        rows[line] = line
    if not simd.lane_bits(has_tiny_pivot(scalar, det)):
        retry.is_odd = shuffle(rows, g.n)
