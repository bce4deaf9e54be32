"""Substitution for too few columns to fill a vector: the triangle's rows go across the lanes.

The unknowns are found a chunk of rows at a time, by the `sweep` of `substitution/cpu/sweep.py`. The
later rows then get the sums that it would have given them, in the same order, so the bits are the
same.
"""

from collections.abc import Sequence

from dynops.compiler import Bytes, Pointer, Routine, Value, inline, kernel, simd
from dynops.compiler.microkernel import store_vectors, zeros
from dynops.compiler.pointers import local_bytes
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import load_transposed, transposed_steps
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.core.dtypes import DType
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.items import Batch
from dynops.ops.linalg.batch.settings import SquareBatch
from dynops.ops.linalg.substitution.cpu.sweep import CHUNK

VECTORS = 2  # of rows, worked on at once
LANES_PER_COLUMN = 4  # with more columns than that allows, `sweep` alone is as fast


def minus_products(
    vector: VectorType, sums: Sequence[Value], entries: Sequence[Value], known: Bytes
) -> tuple[Value, ...]:
    """Subtract from the sums a column's entries, times one known number of the solution."""
    right = -vector.broadcast(known)
    return tuple(simd.fma(each, right, total) for each, total in zip(entries, sums, strict=True))


def minus_columns(
    g: Batch,
    vector: VectorType,
    stored: DType,
    sums: Sequence[Value],
    entries: Bytes,
    x: Bytes,
    pitch: int,
    order: int,
) -> Sequence[Value]:
    """Subtract the products of a few adjacent columns, which are transposed from dense rows.

    They are taken from the left if `order` is 1, and from the right if it is -1.
    """
    rows = (entries + v * vector.lanes * g.row_stride for v in range(VECTORS))
    squares = [load_transposed(vector, stored, each, g.row_stride) for each in rows]
    for column, each in [*enumerate(zip(*squares, strict=True))][::order]:
        sums = minus_products(vector, sums, each, x + column * pitch)
    return sums


@inline
def chunk_sums(
    g: Batch,
    vector: VectorType,
    stored: DType,
    entries: Bytes,
    x: Bytes,
    pitch: int,
    is_upper: int,
) -> Sequence[Value]:
    """Return minus the product of a block of the triangle and one chunk of the solution.

    `entries` is the block's top left entry. An upper triangle's columns are taken from the right.
    """
    sums: Sequence[Value] = zeros(vector, VECTORS)
    rows, steps = VECTORS * vector.lanes, transposed_steps(vector, stored)
    ahead = entries + rows * g.row_stride
    if g.row_stride == stored.itemsize:
        for turn in range(CHUNK):
            column = CHUNK - 1 - turn if is_upper else turn
            for line in range(0, rows * stored.itemsize, CACHE_LINE):
                prefetch(ahead + (column * g.column_stride + line), to_l1=False)
            own = load_rows(vector, stored, entries + column * g.column_stride)
            sums = minus_products(vector, sums, own, x + column * pitch)
        return sums
    for turn in range(CHUNK // steps):
        prefetch_rows(g, vector, stored, ahead, turn)
        if is_upper:
            column = CHUNK - (turn + 1) * steps
            at, known = entries + column * stored.itemsize, x + column * pitch
            sums = minus_columns(g, vector, stored, sums, at, known, pitch, -1)
        else:
            at, known = entries + turn * steps * stored.itemsize, x + turn * steps * pitch
            sums = minus_columns(g, vector, stored, sums, at, known, pitch, 1)
    return sums


def load_rows(vector: VectorType, stored: DType, at: Bytes) -> list[Value]:
    """Load the block's rows in one dense column."""
    return [
        vector.load_from(at + v * vector.lanes * stored.itemsize, stored) for v in range(VECTORS)
    ]


def prefetch_rows(g: Batch, vector: VectorType, stored: DType, block: Bytes, turn: int) -> None:
    """Prefetch this turn's share of a block's dense rows."""
    count = ceil_div(VECTORS * vector.lanes * transposed_steps(vector, stored), CHUNK)
    for row in range(count):
        for line in range(0, CHUNK * stored.itemsize + 1, CACHE_LINE):
            prefetch(block + ((turn * count + row) * g.row_stride + line), to_l1=False)


@kernel
def substitute_few(
    g: Batch,
    sweep: int,
    entries: Bytes,
    tables: Pointer[int],
    is_upper: int,
    is_unit: int,
    x: Bytes,
    pitch: int,
    columns: int,
    *,
    vector: VectorType,
    stored: DType,
) -> None:
    """Solve for the first few columns of the panel `x`, in place."""
    n, rows, scalar, size = g.n, VECTORS * vector.lanes, vector.with_lanes(1), vector.itemsize
    start, step = (n - 1, -1) if is_upper else (0, 1)
    buffer = local_bytes(VECTORS * vector.nbytes)
    for first in range(0, n, CHUNK):
        stop = min(first + CHUNK, n)
        offsets = tables + start, tables + (n + start)
        # Giving `stop` as the triangle's order keeps the sweep within this chunk.
        call(sweep, entries, *offsets, step, stop, is_unit, x + start * pitch, step * pitch, first)
        left, low, high = (n - stop, 0, n - stop) if is_upper else (first, stop, n)
        for next_row in range(low, high, rows):
            # `few_columns` guarantees that n exceeds a chunk, so `top` is never negative.
            top = min(next_row, n - rows)  # a ragged end overlaps other rows, which are left out
            block = entries + (top * g.row_stride + left * g.column_stride)
            for column in range(0, columns * size, size):
                known = x + (left * pitch + column)
                sums = chunk_sums(g, vector, stored, block, known, pitch, is_upper)
                store_vectors(vector, buffer, sums)
                for row in range(next_row, min(next_row + rows, high)):
                    at = x + (row * pitch + column)
                    simd.store(at, scalar.load(at) + scalar.load(buffer + (row - top) * size))


def few_columns(a: SquareBatch, columns: int, vector: VectorType) -> Routine | None:
    """Return the routine if it suits the matrices and pays for so few columns, and else None.

    It is compiled for any count of columns, so that no other count needs a new kernel.
    """
    if a.parts == 2 or a.n <= CHUNK or a.stored.nbytes not in (a.row_stride, a.column_stride):
        return None
    routine = substitute_few.compile(vector=vector, stored=a.stored.dtype)
    return routine if columns <= max(1, vector.lanes // LANES_PER_COLUMN) else None
