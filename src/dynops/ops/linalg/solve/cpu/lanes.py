"""The strategy for small matrices: a bundle of them is factored, one in each lane.

A few columns are solved for in the same lanes. Many are laid across the lanes instead, for one
matrix at a time, whose entries are broadcast. The arithmetic is the same.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Pointer, inline, kernel, simd
from dynops.compiler.system import call
from dynops.ops.linalg.logdet.cpu.copying import Runs, read, write
from dynops.ops.linalg.logdet.cpu.determinant import find_item
from dynops.ops.linalg.logdet.cpu.field import Field, Number, Numbers, conjugate
from dynops.ops.linalg.logdet.cpu.lanes import (
    Factoring,
    Lines,
    bundle_places,
    factor,
    group,
    group_size,
    load_all,
    read_bundle,
    reduce_lines,
    store_all,
)
from dynops.ops.linalg.solve.cpu.columns import Columns
from dynops.ops.linalg.solve.cpu.factors import Parts, Solver, fill, find_part, solve_part
from dynops.ops.linalg.solve.cpu.failures import note_failure
from dynops.ops.linalg.solve.settings import GIVEN, SCALED_IDENTITY


class BundleSystems(Factoring):
    shares: Parts
    columns: Columns  # its pitch is that of the panel, in either arrangement
    is_across: int
    b_reader: Runs  # for columns in the matrices' own lanes
    x_writer: Runs
    panel: int  # places in the scratch
    swaps: int
    is_upper: int  # these two are for triangular systems
    is_unit: int
    rook_solver: Solver  # and these for the others
    rook_factors: int
    rook: int
    factors: int
    failure: int


class Factored(NamedTuple):
    """A bundle, or the one lane of it that the addresses point to."""

    entries: Bytes
    swaps: Bytes | None
    is_one_lane: bool = False

    def load(self, field: Field, address: Bytes) -> Number:
        return field.broadcast(address) if self.is_one_lane else field.load(address)


@inline
def substitute(
    g: BundleSystems, field: Field, f: Factored, columns: Lines, is_upper: int, is_unit: int
) -> None:
    """Solve with a lower triangle, or with an upper one from its end."""
    n, step, pitch, corner, top = g.n, field.nbytes, g.columns.pitch, f.entries, 0
    if is_upper:
        corner, top, step, pitch = corner + (n * n - 1) * step, (n - 1) * pitch, -step, -pitch
    for k in range(n):
        totals, row = load_all(field, columns, top + k * pitch), corner + k * n * step
        for j in range(k):
            known = load_all(field, columns, top + j * pitch)
            totals = field.minus_products(totals, f.load(field, row + j * step), known)
        if not is_unit:
            totals = field.quotients(totals, f.load(field, row + k * step))
        store_all(field, columns, top + k * pitch, totals)


@inline
def eliminate(g: BundleSystems, field: Field, f: Factored, swaps: Bytes, columns: Lines) -> None:
    """Repeat the factorisation's exchanges and eliminations on each lane's right-hand sides."""
    step, pitch = g.columns.pitch, g.n * field.nbytes
    for k in range(g.n - 1):
        lines, corner = tuple(c + k * step for c in columns), f.entries + k * (pitch + field.nbytes)
        where = field.integers.load(swaps + k * field.vector.nbytes)
        reduce_lines(field, lines, step, corner, pitch, g.n - k, where, keeps_top=True)


@inline
def eliminate_across(
    g: BundleSystems, field: Field, f: Factored, swaps: Bytes, columns: Lines
) -> None:
    """Do what `eliminate` does for one matrix, two steps in each pass, which halves the stores."""
    step, pitch = g.columns.pitch, g.n * field.nbytes

    def pivot_row(k: int) -> int:
        return k + simd.first_integer(field.single.integers.load(swaps + k * field.vector.nbytes))

    def reduced(numbers: Numbers, row: int, k: int, top: Numbers) -> Numbers:
        multiplier = field.broadcast(f.entries + (row * pitch + k * field.nbytes))
        return field.minus_products(numbers, multiplier, top)

    for k in range(0, g.n - 1, 2):
        first = load_all(field, columns, pivot_row(k) * step)
        store_all(field, columns, pivot_row(k) * step, load_all(field, columns, k * step))
        # The second exchange falls between the two steps, so its two rows are done apart.
        other = pivot_row(k + 1)
        second = reduced(load_all(field, columns, other * step), other, k, first)
        displaced = reduced(load_all(field, columns, (k + 1) * step), k + 1, k, first)
        for row in range(k + 2, g.n):
            numbers = reduced(load_all(field, columns, row * step), row, k, first)
            store_all(field, columns, row * step, reduced(numbers, row, k + 1, second))
        store_all(field, columns, other * step, reduced(displaced, other, k + 1, second))
        store_all(field, columns, k * step, first)
        store_all(field, columns, (k + 1) * step, second)


@inline
def solve_vectors(g: BundleSystems, field: Field, f: Factored, panel: Bytes, vectors: int) -> None:
    """Solve for a panel's vectors in place, a group at a time."""
    v, whole = 0, group(field, panel, field.nbytes)
    for lines in [whole[:size] for size in (4, 2, 1) if size <= len(whole)]:
        while v + len(lines) <= vectors:
            columns = tuple(line + v * field.nbytes for line in lines)
            if f.swaps is None:
                substitute(g, field, f, columns, g.is_upper, g.is_unit)
            else:
                (eliminate_across if f.is_one_lane else eliminate)(g, field, f, f.swaps, columns)
                substitute(g, field, f, columns, True, False)
            v += len(lines)


@inline
def solve_in_lanes(
    g: BundleSystems,
    field: Field,
    f: Factored,
    operands: Pointer[Bytes],
    start: int,
    part: int,
    panel: Bytes,
) -> None:
    c, (in_b, in_x, _, count) = g.columns, find_part(g.shares, part)
    if c.kind == GIVEN:
        read(
            g.b_reader, field, bundle_places(g, field, g.b_reader, operands, 1, start, in_b), panel
        )
    else:
        diagonal = field.constant(1)
        if c.kind == SCALED_IDENTITY:
            read(g.b_reader, field, bundle_places(g, field, g.b_reader, operands, 1, start), panel)
            diagonal = conjugate(field.load(panel))
        fill(field, c, panel, count, field.constant(0))
        for k in range(g.n):
            field.store(panel + k * (c.pitch + field.nbytes), diagonal)
    solve_vectors(g, field, f, panel, count)
    write(g.x_writer, bundle_places(g, field, g.x_writer, operands, 2, start, in_x), panel)


@inline
def solve_across(
    g: BundleSystems,
    field: Field,
    f: Factored,
    operands: Pointer[Bytes],
    item: int,
    part: int,
    panel: Bytes,
) -> None:
    c, width = g.columns, group_size(field) * field.lanes
    (_, b, x), (in_b, in_x, first, stop) = find_item(g, operands, item), find_part(g.shares, part)
    for start in range(first, stop, width):
        count = min(width, stop - start)
        call(c.read, c, b + in_b, start, count, panel)
        vectors = (count + field.lanes - 1) // field.lanes
        solve_vectors(g, field, f, panel, vectors)
        call(c.write, c, x + in_x, start, count, panel)


def lane_of(field: Field, f: Factored, lane: int) -> Factored:
    offset = lane * field.vector.itemsize
    swaps = f.swaps and f.swaps + offset
    return Factored(f.entries + offset, swaps, is_one_lane=True)


@inline
def spoil_singular(g: BundleSystems, field: Field, bundle: Bytes) -> int:
    """Gives the lanes with a zero on the diagonal. A NaN as the first divisor reaches every row."""
    pitch, least = (g.n + 1) * field.nbytes, field.integers.splat(1)
    for k in range(0 if g.is_unit else g.n):
        least = simd.minimum(field.magnitude(field.load(bundle + k * pitch)), least)
    first = bundle + g.is_upper * (g.n - 1) * pitch
    field.store(first, field.select(least == 0, field.not_a_number(), field.load(first)))
    return simd.lane_bits(least == 0)


@kernel
def solve_bundles(
    g: BundleSystems,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
    is_triangular: bool,
) -> None:
    """A tile is one part of a bundle. Threads that share a bundle each factor it."""
    bundle, panel, risks = scratch + g.bundle, scratch + g.panel, 0
    swaps = None if is_triangular else scratch + g.swaps
    f = Factored(bundle, swaps)
    for number in range(first, stop):
        index, part = divmod(number, g.shares.count) if g.shares.count > 1 else (number, 0)
        start = index * field.lanes
        count = min(field.lanes, g.count - start)
        if number == first or part == 0:
            read_bundle(g, field, operands, start, bundle)
            if is_triangular:
                risks = spoil_singular(g, field, bundle)
            else:
                ahead = find_item(g, operands, start)[0] + g.bundle_stride
                risks = factor(g, field, scratch, ahead, swaps)[1]
        if g.is_across:
            for lane in range(count):
                solve_across(g, field, lane_of(field, f, lane), operands, start + lane, part, panel)
        else:
            solve_in_lanes(g, field, f, operands, start, part, panel)
        for lane in range(count if risks else 0):
            if risks >> lane & 1 and is_triangular:
                note_failure(g, operands, g.failure, start + lane)
            elif risks >> lane & 1:
                item, factors = start + lane, scratch + g.factors
                call(g.rook_factors, g, operands, item, scratch + g.rook, factors, g.failure)
                solve_part(g, g.rook_solver, g.shares, operands, item, part, factors, scratch)
