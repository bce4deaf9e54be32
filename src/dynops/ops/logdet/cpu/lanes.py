"""The strategy for small matrices: a bundle of them, one in each lane.

Every lane has its own pivot, so rows are exchanged by selects, inside the elimination's own pass.
"""

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import local_bytes
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.logdet.cpu.copying import Runs, Side, lane_places, read, reader
from dynops.ops.logdet.cpu.determinant import (
    SLOGDET,
    Batch,
    Determinant,
    batch_fields,
    find_item,
    is_at_risk,
    negated_if,
    of_pivot,
    outcome_of,
    product,
    write_results,
)
from dynops.ops.logdet.cpu.field import Field, Number, Numbers
from dynops.ops.logdet.cpu.rook_pivoting import result_fields
from dynops.ops.logdet.cpu.tiling import LuTiling
from dynops.ops.logdet.settings import SquareBatch
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling

GROUP = 4  # lines that share a pass, where a number takes one register

Lines = tuple[Bytes, ...]


class Bundles(Batch):
    reader: Runs
    bundle_stride: int  # in the caller's array
    prefetch_step: int  # spreads the fetch of the next bundle over this one's passes
    bundle: int  # in the scratch


class Determinants(Bundles):
    operator: int
    rook_fallback: int
    results_are_dense: int


@inline
def find_upper(field: Field, bundle: Bytes, n: int) -> Value:
    """The lanes that hold upper triangular matrices. Pivoting would only spoil those."""
    below = field.integers.splat(0)
    for row in range(1, n):
        for column in range(row):
            below |= field.magnitude(field.load(bundle + (row * n + column) * field.nbytes))
        if not simd.lane_bits(below == 0):
            break
    is_upper: Value = below == 0
    return is_upper


@inline
def find_pivot(field: Field, line: Bytes, count: int, stays: Value) -> tuple[Number, Value]:
    """The first largest number and its index. The line's first number takes its place."""
    top, index = field.load(line), field.integers.splat(0)
    pivot, where = top, index
    best = simd.select(stays, field.infinity, field.magnitude(top))
    for offset in range(field.nbytes, count * field.nbytes, field.nbytes):
        number, index = field.load(line + offset), index + 1
        size = field.magnitude(number)
        pivot = field.select(size > best, number, pivot)
        where = simd.select(size > best, index, where)
        best = simd.maximum(size, best)
    index = field.integers.splat(0)
    for offset in range(field.nbytes, count * field.nbytes, field.nbytes):
        index += 1
        field.store(line + offset, field.amend(where == index, top, field.load(line + offset)))
    return pivot, where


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
    g: Bundles,
    field: Field,
    lines: Lines,
    pivot_line: Bytes,
    count: int,
    pivot: Number,
    where: Value,
    ahead: Bytes,
    swaps: Bytes | None,
) -> Bytes:
    tops, index = load_all(field, lines, 0), field.integers.splat(0)
    chosen = tops
    for offset in range(field.nbytes, count * field.nbytes, field.nbytes):
        index += 1
        chosen = select_all(field, where == index, load_all(field, lines, offset), chosen)
    multipliers, index = field.quotients(chosen, pivot), field.integers.splat(0)
    if swaps is not None:
        store_all(field, lines, 0, multipliers)
    for offset in range(field.nbytes, count * field.nbytes, field.nbytes):
        index += 1
        numbers = select_all(field, where == index, tops, load_all(field, lines, offset))
        numbers = field.minus_products(numbers, field.load(pivot_line + offset), multipliers)
        store_all(field, lines, offset, numbers)
        prefetch(ahead)
        ahead += g.prefetch_step
    return ahead


@inline
def factor(
    g: Bundles, field: Field, bundle: Bytes, ahead: Bytes, swaps: Bytes | None
) -> Determinant:
    """Given a place for the swaps, it also leaves the factors in the bundle."""
    n, pitch = g.n, g.n * field.nbytes
    whole, is_upper = of_pivot(field, field.constant(1), 0), find_upper(field, bundle, n)
    for k in range(n):
        corner, count = bundle + k * (pitch + field.nbytes), n - k
        pivot, where = find_pivot(field, corner, count, is_upper)
        keep_pivot(field, swaps, k, corner, pivot, where)
        whole = product(field, whole, negated_if(field, where != 0, of_pivot(field, pivot, 0)))
        line = 1
        while line + group_size(field) <= count:
            lines = group(field, corner + line * pitch, pitch)
            ahead = reduce_lines(g, field, lines, corner, count, pivot, where, ahead, swaps)
            line += group_size(field)
        for rest in range(line, count):
            alone = (corner + rest * pitch,)
            ahead = reduce_lines(g, field, alone, corner, count, pivot, where, ahead, swaps)
    return whole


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
    if not r.lane_stride:
        for lane in range(1, count):
            places[lane] = find_item(g, operands, start + lane)[operand] + offset
        for lane in range(count, field.lanes):
            places[lane] = places[count - 1]
    return places


@inline
def read_bundle(
    g: Bundles, field: Field, operands: Pointer[Bytes], start: int, bundle: Bytes
) -> Value:
    return read(g.reader, field, bundle_places(g, field, g.reader, operands, 0, start), bundle)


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
        largest = read_bundle(g, field, operands, start, bundle)
        whole = factor(g, field, bundle, matrix + g.bundle_stride, None)

        is_direct = g.results_are_dense and count == field.lanes
        if not is_direct:
            signs, logs = staging, staging + field.nbytes
        write_results(g.operator, field, real, outcome_of(field, whole), signs, logs)
        risks = simd.lane_bits(is_at_risk(field, whole, largest, g.n))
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


def lane_stride(p: SquareBatch, operand: int) -> int:
    return p.axes[0].strides[operand] if len(p.axes) == 1 else 0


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
        results_are_dense=int(len(p.axes) == 1 and p.axes[0].strides[1:] == dense_strides),
    )
    return Launch(lanes.compile(field=field), arguments)
