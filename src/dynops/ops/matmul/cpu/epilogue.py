"""The epilogue of a product: add the bias to the finished sums, round them, and store them.

The sums arrive in a buffer of plain rows. The result and the bias have any strides.
"""

import math
from typing import NamedTuple

from dynops.compiler import Bytes, Packed, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call, prefetch
from dynops.core.dtypes import DType
from dynops.ops.matmul.cpu.packing import Copier, new_copier
from dynops.ops.matmul.settings import Matrix

SQUARE_SIDE = 8  # of a transpose. A few columns would not fill a larger square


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
    if address_of(e.add_bias):
        call(e.add_bias.routine, e.add_bias, sums, results.bias, rows, columns)
    call(e.store.routine, e.store, sums, results.c, rows, columns)


@kernel
def add_bias(
    copier: Copier,
    buffer: Bytes,
    bias: Bytes,
    rows: int,
    columns: int,
    *,
    vector: VectorType,
    stored: DType,
) -> None:
    single, stride = vector.with_lanes(1), copier.column_stride
    whole = columns - columns % vector.lanes if stride == 0 or stride == stored.itemsize else 0
    for row in range(rows):
        sums, source = buffer + row * copier.row_pitch, bias + row * copier.row_stride
        for column in range(0, whole, vector.lanes):
            at = sums + column * vector.itemsize
            if stride:
                more = vector.load_from(source + column * stored.itemsize, stored)
            else:
                more = vector.broadcast_from(source, stored)
            simd.store(at, vector.load(at) + more)
        for column in range(whole, columns):
            at = sums + column * vector.itemsize
            simd.store(at, single.load(at) + single.load_from(source + column * stride, stored))


def canonical_nan(sums: Value) -> Value:
    """Make every NaN the same one, since which of two survives depends on the operands' order."""
    return simd.select(sums != sums, math.nan, sums)


def store_result(address: Bytes, sums: Value, stored: DType) -> None:
    simd.store_as(address, canonical_nan(sums), stored)


def store_transposed(
    copier: Copier, vector: VectorType, stored: DType, at: Bytes, source: Bytes
) -> None:
    rows = [vector.load(source + row * copier.row_pitch) for row in range(vector.lanes)]
    for index, column in enumerate(simd.transpose(rows)):
        store_result(at + index * copier.column_stride, column, stored)


@kernel
def copy_out(
    copier: Copier,
    buffer: Bytes,
    matrix: Bytes,
    rows: int,
    columns: int,
    *,
    vector: VectorType,
    stored: DType,
) -> None:
    """Round a buffer's rows into the result: by squares if its columns are dense, else by rows."""
    single, stride = vector.with_lanes(1), copier.column_stride
    square, size = vector.with_lanes(min(vector.lanes, SQUARE_SIDE)), stored.itemsize
    if copier.row_stride == size != stride and min(rows, columns) >= square.lanes:
        for next_column in range(0, columns, square.lanes):
            column = min(next_column, columns - square.lanes)  # a ragged end overlaps
            for next_row in range(0, rows, square.lanes):
                row = min(next_row, rows - square.lanes)
                source = buffer + (row * copier.row_pitch + column * vector.itemsize)
                target = matrix + (row * size + column * stride)
                store_transposed(copier, square, stored, target, source)
        return
    whole = columns - columns % vector.lanes if stride == stored.itemsize else 0
    for row in range(rows):
        source, target = buffer + row * copier.row_pitch, matrix + row * copier.row_stride
        for column in range(0, whole, vector.lanes):
            at = target + column * stored.itemsize
            prefetch(at + rows * copier.row_stride, True)  # the next call usually takes those rows
            store_result(at, vector.load(source + column * vector.itemsize), stored)
        for column in range(whole, columns):
            value = single.load(source + column * vector.itemsize)
            store_result(target + column * stride, value, stored)


def epilogue(c: Matrix, bias: Matrix | None, vector: VectorType, pitch: int) -> Packed:
    """The epilogue's record, for sums in plain rows that are `pitch` bytes apart."""
    store = new_copier(copy_out.compile(vector=vector, stored=c.dtype), c, pitch, 0)
    # Both copiers get a panel pitch of 0, which they never read.
    add = bias and new_copier(add_bias.compile(vector=vector, stored=bias.dtype), bias, pitch, 0)
    return pack_record(Epilogue, store=store, add_bias=add)
