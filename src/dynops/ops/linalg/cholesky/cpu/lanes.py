"""The lanes strategy: the Cholesky-Crout algorithm on a bundle, with one matrix in each lane.

The bundle is stored row by row, and is overwritten by the factor a column at a time. Each entry is
reduced by the dot product of two rows that are finished up to that column.
"""

import math

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, maths, simd
from dynops.ops.linalg.batch.cpu.bundles import (
    Bundles,
    bundle_reader,
    copy_items,
    group,
    group_size,
    pack_bundle,
)
from dynops.ops.linalg.batch.cpu.copying import Copier, Runs
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import Field, Lines, Numbers
from dynops.ops.linalg.batch.settings import IN_A, IN_OUT
from dynops.ops.linalg.cholesky.cpu.tiling import CholeskyTiling
from dynops.runtime.cpu.steps import Launch


class CholeskyBundles(Bundles):
    writer: Runs  # copies the bundle's factors to the result


def root_of(square: Value) -> Value:
    """The square root of a positive number, and else NaN, which then reaches every later root."""
    return maths.sqrt(simd.select(square > 0, square, math.nan))


def over_root(numbers: Numbers, root: Value) -> Numbers:
    """Divide real or complex numbers by a real root."""
    return tuple(tuple(part / root for part in number) for number in numbers)


@inline
def reduced(field: Field, rows: Lines, pivot_row: Bytes, end: int) -> Numbers:
    """The rows' entries at offset `end`, less their dot products with the pivot's row before it."""
    totals = field.load_all(rows, end)
    for at in range(0, end, field.nbytes):
        left, rights = field.load(pivot_row + at), field.load_all(rows, at)
        totals = field.minus_products(totals, left, rights, conjugates_left=True)
    return totals


@inline
def squared_length(field: Field, row: Bytes, end: int) -> Value:
    """Sum the squares of a row's entries before offset `end`.

    The sum starts from zero: beside a large diagonal, each term would be rounded coarsely.
    """
    total = field.vector.splat(0)
    for at in range(0, end, field.nbytes):
        for part in field.load(row + at):
            total = simd.fma(part, part, total)
    return total


@inline
def factor(field: Field, bundle: Bytes, n: int) -> Value:
    """Factor the bundle in place. Return the last root, which is NaN in the lanes that failed."""
    pitch, root, size = n * field.nbytes, field.vector.splat(1), group_size(field)
    for k in range(n):
        pivot_row, at = bundle + k * pitch, k * field.nbytes
        root = root_of(field.load(pivot_row + at)[0] - squared_length(field, pivot_row, at))
        field.store(pivot_row + at, field.widened(root))
        grouped = n - (n - k - 1) % size
        for row in range(k + 1, grouped, size):
            rows = group(field, bundle + row * pitch, pitch)
            field.store_all(rows, at, over_root(reduced(field, rows, pivot_row, at), root))
        for row in range(grouped, n):
            alone = (bundle + row * pitch,)
            field.store_all(alone, at, over_root(reduced(field, alone, pivot_row, at), root))
        for right in range(at + field.nbytes, pitch, field.nbytes):
            field.store(pivot_row + right, field.constant(0))
    return root


@kernel
def factor_bundles(
    g: CholeskyBundles,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
) -> None:
    """Compute the factors, or NaNs for a matrix that fails. A tile is one bundle."""
    bundle = scratch + g.bundle
    for start in range(first * field.lanes, stop * field.lanes, field.lanes):
        copy_items(g, field, g.reader, operands, IN_A, start, bundle)
        root = factor(field, bundle, g.n)
        failed = simd.lane_bits(root != root)
        # Both ranges are empty unless some lane failed.
        for at in range(0, g.n * g.n * field.nbytes if failed else 0, field.nbytes):
            number = field.load(bundle + at)
            field.store(bundle + at, field.select(root != root, field.not_a_number(), number))
        for lane in range(min(field.lanes, g.count - start) if failed else 0):
            if failed >> lane & 1:
                note_failure(g, operands, start + lane)
        copy_items(g, field, g.writer, operands, IN_OUT, start, bundle)


def launch(t: CholeskyTiling) -> Launch:
    writer = pack_bundle(t.a, Copier(t.field, t.a.computed, writes=True), IN_OUT, *t.out_strides)
    routine = factor_bundles.compile(field=t.field)
    return t.launch(routine, CholeskyBundles, reader=bundle_reader(t), writer=writer)
