"""The LU of small matrices: a bundle of them, one in each lane, stored row by row.

It is right-looking elimination with row exchanges, as in LAPACK. Every lane has its own pivot, so
rows are exchanged by selects, inside the elimination's own pass. A line is a column.
"""

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import local_bytes
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.linalg.logdet.cpu.copying import Runs, Side, lane_places, read, reader
from dynops.ops.linalg.logdet.cpu.determinant import (
    SLOGDET,
    Batch,
    Determinant,
    batch_fields,
    find_item,
    has_grown,
    is_out_of_range,
    negated_if,
    of_pivot,
    outcome_of,
    product,
    write_results,
)
from dynops.ops.linalg.logdet.cpu.field import Field, Number, Numbers
from dynops.ops.linalg.logdet.cpu.rook_pivoting import result_fields
from dynops.ops.linalg.logdet.cpu.tiling import LuTiling
from dynops.ops.linalg.logdet.cpu.weights import weigh_bundle, weighted
from dynops.ops.linalg.logdet.settings import SquareBatch
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling

GROUP = 4  # lines that share a pass, where a number takes one register

Lines = tuple[Bytes, ...]


class Bundles(Batch):
    reader: Runs
    bundle_stride: int  # in the caller's array
    prefetch_step: int  # spreads the fetch of the next bundle over this one's passes
    bundle: int  # in the scratch


class Factoring(Bundles):
    weights: int  # in the scratch: a vector for each row


class Determinants(Factoring):
    operator: int
    rook_fallback: int
    results_are_dense: int


@inline
def find_lower(field: Field, bundle: Bytes, n: int) -> Value:
    """The lanes that hold lower triangular matrices. Pivoting would only spoil those."""
    above = field.integers.splat(0)
    for column in range(1, n):
        for row in range(column):
            above |= field.magnitude(field.load(bundle + (row * n + column) * field.nbytes))
        if not simd.lane_bits(above == 0):
            break
    is_lower: Value = above == 0
    return is_lower


def size_of(field: Field, number: Number, weights: Bytes | None, row: int) -> Value:
    """The magnitude by which a candidate for the pivot is compared."""
    size: Value = field.magnitude(number)
    if weights is None:
        return size
    return weighted(field, size, field.vector.load(weights + row * field.vector.nbytes))


@inline
def exchange_weights(field: Field, weights: Bytes, count: int, where: Value) -> None:
    """Move each lane's first weight to the place of its pivot's."""
    top, index = field.vector.load(weights), field.integers.splat(0)
    for row in range(1, count):
        at, index = weights + row * field.vector.nbytes, index + 1
        simd.store(at, simd.amend(where == index, top, field.vector.load(at)))


@inline
def find_pivot(
    field: Field, corner: Bytes, pitch: int, count: int, stays: Value, weights: Bytes | None
) -> tuple[Number, Value, Value]:
    """The first largest number from the corner down, its index, and its weighted magnitude."""
    pivot, index, at = field.load(corner), field.integers.splat(0), corner
    best, where = simd.select(stays, field.infinity, size_of(field, pivot, weights, 0)), index
    for row in range(1, count):
        at, index = at + pitch, index + 1
        number = field.load(at)
        size = size_of(field, number, weights, row)
        pivot = field.select(size > best, number, pivot)
        where = simd.select(size > best, index, where)
        best = simd.maximum(size, best)
    if weights is not None:
        exchange_weights(field, weights, count, where)
    return pivot, where, best


@inline
def make_multipliers(
    field: Field, corner: Bytes, pitch: int, count: int, pivot: Number, where: Value
) -> None:
    """Exchange the pivot with the corner, and divide what lies below by it."""
    top, index, at = field.load(corner), field.integers.splat(0), corner
    for _ in range(1, count):
        at, index = at + pitch, index + 1
        field.store(at, field.quotient(field.select(where == index, top, field.load(at)), pivot))


def group_size(field: Field) -> int:
    return GROUP // (field.parts * field.registers)


def group(field: Field, first: Bytes, pitch: int) -> Lines:
    return tuple(first + line * pitch for line in range(group_size(field)))


def load_all(field: Field, lines: Lines, offset: int) -> Numbers:
    return tuple(field.load(line + offset) for line in lines)


def select_all(field: Field, mask: Value, if_true: Numbers, if_false: Numbers) -> Numbers:
    return tuple(field.select(mask, *pair) for pair in zip(if_true, if_false, strict=True))


def store_all(field: Field, lines: Lines, offset: int, numbers: Numbers) -> None:
    for line, number in zip(lines, numbers, strict=True):
        field.store(line + offset, number)


def keep_pivot(
    field: Field, swaps: Bytes | None, k: int, corner: Bytes, pivot: Number, where: Value
) -> None:
    if swaps is not None:
        field.store(corner, pivot)
        simd.store(swaps + k * field.vector.nbytes, where)


@inline
def reduce_lines(
    field: Field,
    lines: Lines,
    step: int,
    corner: Bytes,
    pitch: int,
    count: int,
    where: Value,
    keeps_top: bool,
    ahead: Bytes | None = None,
    prefetch_step: int = 0,
) -> None:
    """Exchange rows and eliminate below the pivot, in columns whose entries are `step` apart.

    The multipliers lie below the corner. A determinant need not keep the pivot's row at the top.
    """
    tops, index, offset = load_all(field, lines, 0), field.integers.splat(0), 0
    chosen = tops
    for _ in range(1, count):
        offset, index = offset + step, index + 1
        chosen = select_all(field, where == index, load_all(field, lines, offset), chosen)
    if keeps_top:
        store_all(field, lines, 0, chosen)
    index, offset = field.integers.splat(0), 0
    for _ in range(1, count):
        offset, corner, index = offset + step, corner + pitch, index + 1
        numbers = select_all(field, where == index, tops, load_all(field, lines, offset))
        store_all(field, lines, offset, field.minus_products(numbers, field.load(corner), chosen))
        if ahead is not None:
            prefetch(ahead)
            ahead += prefetch_step


@inline
def factor(
    g: Factoring, field: Field, scratch: Bytes, ahead: Bytes, swaps: Bytes | None
) -> tuple[Determinant, int]:
    """Factor the bundle. Returns the determinants, and a bit for each lane that needs the fallback.

    Given a place for the swaps, it also leaves the factors in the bundle.
    """
    n, pitch, bundle, weights = g.n, g.n * field.nbytes, scratch + g.bundle, scratch + g.weights
    (largest, is_weighted), greatest = (
        weigh_bundle(field, bundle, n, weights),
        field.integers.splat(0),
    )
    whole, is_lower = of_pivot(field, field.constant(1), 0), find_lower(field, bundle, n)
    for k in range(n):
        corner, count = bundle + k * (pitch + field.nbytes), n - k
        if is_weighted:
            own = weights + k * field.vector.nbytes
            pivot, where, size = find_pivot(field, corner, pitch, count, is_lower, own)
        else:
            pivot, where, size = find_pivot(field, corner, pitch, count, is_lower, None)
        make_multipliers(field, corner, pitch, count, pivot, where)
        keep_pivot(field, swaps, k, corner, pivot, where)
        greatest = simd.maximum(size, greatest)
        whole = product(field, whole, negated_if(field, where != 0, of_pivot(field, pivot, 0)))
        column = 1
        for together in (group_size(field), 1)[: group_size(field)]:
            while column + together <= count:
                lines = group(field, corner + column * field.nbytes, field.nbytes)[:together]
                step = corner, pitch, count, where, swaps is not None
                reduce_lines(field, lines, pitch, *step, ahead, g.prefetch_step)
                column, ahead = column + together, ahead + (count - 1) * g.prefetch_step
    is_unstable = has_grown(field, simd.select(is_lower, 0, greatest), largest, n)
    return whole, simd.lane_bits(is_out_of_range(field, whole) | is_unstable)


@inline
def copy_result(field: Field, parts: int, staged: Bytes, lane: int, target: Bytes) -> None:
    one = field.single.vector
    for part in range(parts):
        value = one.load(staged + (lane * parts + part) * one.itemsize)
        simd.store(target + part * one.itemsize, value)


@inline
def bundle_places(
    g: Batch,
    field: Field,
    r: Runs,
    operands: Pointer[Bytes],
    operand: int,
    start: int,
    offset: int = 0,
) -> Pointer[Bytes]:
    """Of each lane's item, in one of `find_item`'s operands. Spare lanes repeat the last item."""
    count = min(field.lanes, g.count - start)
    first = find_item(g, operands, start)[operand] + offset
    places = lane_places(field, first, r.lane_stride, count)
    if not r.is_evenly_spaced:
        for lane in range(1, count):
            places[lane] = find_item(g, operands, start + lane)[operand] + offset
        for lane in range(count, field.lanes):
            places[lane] = places[count - 1]
    return places


@inline
def read_bundle(
    g: Bundles, field: Field, operands: Pointer[Bytes], start: int, bundle: Bytes
) -> None:
    read(g.reader, field, bundle_places(g, field, g.reader, operands, 0, start), bundle)


@kernel
def lanes(
    g: Determinants,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
) -> None:
    bundle, staging, real = scratch + g.bundle, local_bytes(2 * field.nbytes), field.vector.dtype
    for number in range(first, stop):
        start = number * field.lanes
        count = min(field.lanes, g.count - start)
        matrix, signs, logs = find_item(g, operands, start)
        read_bundle(g, field, operands, start, bundle)
        whole, risks = factor(g, field, scratch, matrix + g.bundle_stride, None)

        is_direct = g.results_are_dense and count == field.lanes
        if not is_direct:
            signs, logs = staging, staging + field.nbytes
        write_results(g.operator, field, real, outcome_of(field, whole), signs, logs)
        for lane in range(0 if is_direct and not risks else count):
            if risks >> lane & 1:
                call(g.rook_fallback, g, operands, start + lane, g.operator, bundle, 1)
            elif not is_direct:
                _, sign_place, log_place = find_item(g, operands, start + lane)
                copy_result(field, field.parts, signs, lane, sign_place)
                copy_result(field, 1 if g.operator == SLOGDET else 0, logs, lane, log_place)


def _passes(n: int, size: int) -> int:
    """How often `reduce_lines` prefetches for one bundle."""
    return sum(rest * sum(divmod(rest, size)) for rest in range(n))


def lane_stride(p: SquareBatch, operand: int) -> int | None:
    """The stride from one item of an operand to the next, or None if it varies."""
    return p.axes[0].strides[operand] if len(p.axes) == 1 else None


def bundle_sides(field: Field, n: int, row_stride: int, column_stride: int) -> tuple[Side, Side]:
    return (n, row_stride, n * field.nbytes), (n, column_stride, field.nbytes)


def bundle_fields(p: SquareBatch, field: Field, tiling: CpuTiling) -> dict[str, object]:
    sides = bundle_sides(field, p.n, p.row_stride, p.column_stride)
    stride, passes = p.axes[-1].strides[0] if p.axes else 0, _passes(p.n, group_size(field))
    return batch_fields(p, tiling.is_watched) | {
        "reader": reader(field, p.stored, *sides, lane_stride(p, 0)),
        "bundle_stride": field.lanes * stride,
        "prefetch_step": min(CACHE_LINE, abs(field.lanes * stride) // max(passes, 1) + 1),
        "bundle": tiling.offset("bundle"),
    }


def launch(tiling: LuTiling) -> Launch:
    p, field = tiling.settings, tiling.field
    dense_strides = (field.parts * p.real.itemsize, p.real.itemsize)[: p.workspace - 1]
    arguments = pack_record(
        Determinants,
        **bundle_fields(p, field, tiling),
        **result_fields(p),
        weights=tiling.offset("weights"),
        results_are_dense=int(len(p.axes) == 1 and p.axes[0].strides[1:] == dense_strides),
    )
    return Launch(lanes.compile(field=field), arguments)
