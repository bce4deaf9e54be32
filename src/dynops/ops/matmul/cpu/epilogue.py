"""The epilogue of a product: add the bias to the finished sums, round them, and store them.

The sums arrive in a buffer of plain rows. The result and the bias have any strides.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.floats import encode
from dynops.compiler.kernel import Kernel
from dynops.compiler.microkernel import Microkernel
from dynops.compiler.pointers import address_of
from dynops.compiler.strided_loads import SQUARE_SIDE, Entries
from dynops.compiler.system import call, prefetch
from dynops.core.dtypes import DType, part_dtype
from dynops.ops.matmul.cpu.packing import Copier, pack_copier
from dynops.ops.matmul.settings import Matrix


class Results(NamedTuple):
    """The addresses of the same element in the result and in the bias."""

    c: Bytes
    bias: Bytes


class Epilogue(Record):
    store: Copier  # rounds the sums into the result
    add_bias: Copier  # null if there is no bias


@inline
def results_at(e: Epilogue, results: Results, row: int, column: int) -> Results:
    """The addresses that lie `row` rows and `column` columns further on."""
    c, bias = results
    if address_of(e.add_bias):
        bias += row * e.add_bias.row_stride + column * e.add_bias.column_stride
    return Results(c + (row * e.store.row_stride + column * e.store.column_stride), bias)


@inline
def write_results(e: Epilogue, sums: Bytes, results: Results, rows: int, columns: int) -> None:
    """Finish a block of sums, which the bias is added to in place."""
    if address_of(e.add_bias):
        call(e.add_bias.routine, e.add_bias, sums, results.bias, rows, columns)
    call(e.store.routine, e.store, sums, results.c, rows, columns)


@kernel
def add_bias(
    copier: Copier, buffer: Bytes, bias: Bytes, rows: int, columns: int, *, entries: Entries
) -> None:
    """Add the bias to a buffer's rows, by vectors if its own rows are dense or constant."""
    single, stride = entries.with_count(1), copier.column_stride
    is_vector = stride == 0 or stride == entries.stored.itemsize
    whole = columns - columns % entries.count if is_vector else 0
    for row in range(rows):
        sums, source = buffer + row * copier.row_pitch, bias + row * copier.row_stride
        for column in range(0, whole, entries.count):
            at = sums + column * entries.itemsize
            more = entries.load(source + column * stride) if stride else entries.broadcast(source)
            simd.store(at, entries.vector.load(at) + more)
        for column in range(whole, columns):
            at = sums + column * entries.itemsize
            simd.store(at, single.vector.load(at) + single.load(source + column * stride))


def rounded(sums: Value, stored: DType) -> Value:
    """Round sums to the result's dtype.

    Every NaN becomes the same one, since which of two survives depends on the operands' order.
    """
    return encode(sums, part_dtype(stored), one_nan=True)


def store_square(copier: Copier, square: Entries, at: Bytes, source: Bytes) -> None:
    rows = [square.vector.load(source + row * copier.row_pitch) for row in range(square.count)]
    for index, column in enumerate(simd.transpose(rows, square.parts)):
        simd.store(at + index * copier.column_stride, rounded(column, square.stored))


@inline
def store_by_squares(
    copier: Copier, square: Entries, buffer: Bytes, matrix: Bytes, rows: int, columns: int
) -> None:
    """Store into dense columns."""
    for next_column in range(0, columns, square.count):
        column = min(next_column, columns - square.count)  # a ragged end overlaps
        for next_row in range(0, rows, square.count):
            row = min(next_row, rows - square.count)
            source = buffer + (row * copier.row_pitch + column * square.itemsize)
            target = matrix + (row * copier.row_stride + column * copier.column_stride)
            store_square(copier, square, target, source)


@inline
def store_by_rows(
    copier: Copier, entries: Entries, buffer: Bytes, matrix: Bytes, rows: int, columns: int
) -> None:
    """Store into dense rows that fill a vector."""
    for row in range(rows):
        source, target = buffer + row * copier.row_pitch, matrix + row * copier.row_stride
        for next_column in range(0, columns, entries.count):
            column = min(next_column, columns - entries.count)  # a ragged end overlaps
            at = target + column * entries.stored.itemsize
            prefetch(at + rows * copier.row_stride, for_writing=True)  # the next call's rows
            sums = entries.vector.load(source + column * entries.itemsize)
            simd.store(at, rounded(sums, entries.stored))


@kernel
def copy_out(
    copier: Copier, buffer: Bytes, matrix: Bytes, rows: int, columns: int, *, entries: Entries
) -> None:
    """Round a buffer's rows into the result, with the widest vectors that fit it."""
    size, widths = entries.stored.itemsize, [entries, *entries.halvings][:-1]
    for each in widths:
        if copier.column_stride == size and columns >= each.count:
            store_by_rows(copier, each, buffer, matrix, rows, columns)
            return
    for each in [square for square in widths if square.count <= SQUARE_SIDE]:
        if copier.row_stride == size and min(rows, columns) >= each.count:
            store_by_squares(copier, each, buffer, matrix, rows, columns)
            return
    single = entries.with_count(1)
    for row in range(rows):
        source, target = buffer + row * copier.row_pitch, matrix + row * copier.row_stride
        for column in range(columns):
            sums = single.vector.load(source + column * single.itemsize)
            simd.store(target + column * copier.column_stride, rounded(sums, single.stored))


def epilogue(c: Matrix, bias: Matrix | None, tile: Microkernel, pitch: int) -> Packed:
    """The epilogue's record, for sums in plain rows that are `pitch` bytes apart."""

    def copier(function: Kernel, matrix: Matrix) -> Packed:
        routine = function.compile(entries=Entries(tile.vector, matrix.dtype, tile.parts))
        return pack_copier(routine, matrix, pitch, panel_pitch=0)

    adder = bias and copier(add_bias, bias)
    return pack_record(Epilogue, store=copier(copy_out, c), add_bias=adder)
