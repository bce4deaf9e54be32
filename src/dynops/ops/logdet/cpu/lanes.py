"""The strategy for small matrices: a bundle of them, one in each lane.

Every lane has its own pivot, so rows are exchanged by selects, inside the elimination's own pass.
"""

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import local_pointers
from dynops.compiler.system import CACHE_LINE, call, prefetch
from dynops.ops.logdet.cpu.determinant import (
    Batch,
    Determinant,
    find_item,
    is_at_risk,
    negated_if,
    of_pivot,
    product,
    sign_and_log,
    write_results,
)
from dynops.ops.logdet.cpu.field import Field, Number
from dynops.ops.logdet.cpu.reading import Reader, reader
from dynops.ops.logdet.cpu.rook_pivoting import batch_fields
from dynops.ops.logdet.cpu.tiling import LogdetTiling
from dynops.ops.logdet.settings import LogdetSettings
from dynops.runtime.cpu.steps import Launch

GROUP = 4  # lines that share a pass, where a number takes one register

Lines = tuple[Bytes, ...]
Numbers = tuple[Number, ...]


class LanesLu(Batch):
    reader: Reader
    results_are_dense: int
    bundle_stride: int  # in the caller's array
    prefetch_step: int  # spreads the fetch of the next bundle over this one's passes
    bundle: int
    staging: int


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


def divide_all(field: Field, numbers: Numbers, pivot: Number) -> Numbers:
    return tuple(field.quotient(number, pivot) for number in numbers)


def store_reduced(
    field: Field, lines: Lines, offset: int, numbers: Numbers, left: Number, multipliers: Numbers
) -> None:
    for line, number, multiplier in zip(lines, numbers, multipliers, strict=True):
        field.store(line + offset, field.minus_product(number, left, multiplier))


def keep_multipliers(field: Field, swaps: Bytes | None, lines: Lines, multipliers: Numbers) -> None:
    for line, multiplier in zip(() if swaps is None else lines, multipliers, strict=False):
        field.store(line, multiplier)


def keep_pivot(
    field: Field, swaps: Bytes | None, k: int, corner: Bytes, pivot: Number, where: Value
) -> None:
    if swaps is not None:
        field.store(corner, pivot)
        simd.store(swaps + k * field.vector.nbytes, where)


@inline
def reduce_lines(
    g: LanesLu,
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
    multipliers, index = divide_all(field, chosen, pivot), field.integers.splat(0)
    keep_multipliers(field, swaps, lines, multipliers)
    for offset in range(field.nbytes, count * field.nbytes, field.nbytes):
        index += 1
        numbers = select_all(field, where == index, tops, load_all(field, lines, offset))
        store_reduced(field, lines, offset, numbers, field.load(pivot_line + offset), multipliers)
        prefetch(ahead)
        ahead += g.prefetch_step
    return ahead


@inline
def factor(
    g: LanesLu, field: Field, bundle: Bytes, ahead: Bytes, swaps: Bytes | None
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
def read_bundle(
    g: LanesLu, field: Field, operands: Pointer[Bytes], start: int, count: int, scratch: Bytes
) -> None:
    sources, matrix = local_pointers(field.lanes), find_item(g, operands, start)[0]
    for lane in range(field.lanes):  # spare lanes repeat the last matrix
        if g.reader.lane_stride:
            sources[lane] = matrix + min(lane, count - 1) * g.reader.lane_stride
        else:
            sources[lane] = find_item(g, operands, start + min(lane, count - 1))[0]
    call(g.reader.routine, g.reader, sources, scratch + g.bundle, scratch + g.staging)


@kernel
def lanes(
    g: LanesLu, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, field: Field
) -> None:
    bundle, staging, real = scratch + g.bundle, scratch + g.staging, field.vector.dtype
    for number in range(first, stop):
        start = number * field.lanes
        count = min(field.lanes, g.count - start)
        matrix, signs, logs = find_item(g, operands, start)
        read_bundle(g, field, operands, start, count, scratch)
        largest = field.integers.load(staging)
        whole = factor(g, field, bundle, matrix + g.bundle_stride, None)

        sign, log = sign_and_log(field, whole)
        is_direct = g.results_are_dense and count == field.lanes
        if not is_direct:
            signs, logs = staging, staging + field.nbytes
        write_results(g.is_signed, real, sign, log, signs, logs)
        risks = simd.lane_bits(is_at_risk(field, whole, largest, g.n))
        for lane in range(0 if is_direct and not risks else count):
            matrix, sign_place, log_place = find_item(g, operands, start + lane)
            if risks >> lane & 1:
                call(g.rook_fallback, g, operands, matrix, sign_place, log_place, bundle, 1)
            elif not is_direct:
                copy_result(field, field.parts, signs, lane, sign_place)
                copy_result(field, g.is_signed, logs, lane, log_place)


def _passes(n: int, size: int) -> int:
    """How often `reduce_lines` prefetches for one bundle."""
    return sum(rest * sum(divmod(rest, size)) for rest in range(n))


def reading_fields(p: LogdetSettings, field: Field, is_watched: bool = False) -> dict[str, object]:
    rows, columns = (p.n, p.row_stride, p.n * field.nbytes), (p.n, p.column_stride, field.nbytes)
    stride, passes = p.axes[-1].strides[0] if p.axes else 0, _passes(p.n, group_size(field))
    return batch_fields(p, is_watched) | {
        "reader": reader(p, field, rows, columns, stride if len(p.axes) == 1 else 0),
        "bundle_stride": field.lanes * stride,
        "prefetch_step": min(CACHE_LINE, abs(field.lanes * stride) // max(passes, 1) + 1),
    }


def launch(tiling: LogdetTiling) -> Launch:
    p, field = tiling.settings, tiling.field
    dense_strides = (field.parts * p.real.itemsize, p.real.itemsize)[: 1 + p.is_signed]
    arguments = pack_record(
        LanesLu,
        **reading_fields(p, field, tiling.is_watched),
        results_are_dense=int(len(p.axes) == 1 and p.axes[0].strides[1:] == dense_strides),
        bundle=tiling.offset("bundle"),
        staging=tiling.offset("staging"),
    )
    return Launch(lanes.compile(field=field), arguments)
