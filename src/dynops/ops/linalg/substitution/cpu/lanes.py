"""The lanes strategy: a bundle of small matrices is factored, one in each lane, and solved with.

A few columns are solved for in their matrices' own lanes. Many are laid across the lanes instead,
for one matrix at a time, whose entries are broadcast. The arithmetic is the same. Triangular
matrices skip the LU.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Offset, Pointer, inline, kernel, simd
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.bundles import copy_items, group, group_size
from dynops.ops.linalg.batch.cpu.copying import Runs
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import (
    Field,
    Lines,
    Number,
    Numbers,
    conjugate,
    negated,
    plus,
)
from dynops.ops.linalg.batch.cpu.matrices import find_item
from dynops.ops.linalg.batch.settings import IN_A, IN_B, IN_OUT
from dynops.ops.linalg.lu.cpu.lanes import LuBundles, factor_bundle, reduce_lines
from dynops.ops.linalg.substitution.cpu.factors import Solver, solve_part
from dynops.ops.linalg.substitution.cpu.sides import Sides, copy_columns, fill, find_part
from dynops.ops.linalg.substitution.settings import GIVEN, IDENTITY, SCALED_IDENTITY


class BundleSystems(LuBundles):
    """The kernel's arguments. Its offsets are in the scratch."""

    sides: Sides  # its pitch is that of the panel, in either arrangement
    is_across: int  # whether the columns lie across the lanes
    b_reader: Runs  # these two copy columns that stay in their matrices' lanes
    x_writer: Runs
    is_upper: int  # these two are for triangular systems, and the rest for the others
    is_unit: int
    swaps: Offset  # for each step, how far below the diagonal each lane's pivot lay
    rook_solver: Solver  # solves with the fallback's factors
    rook_factors: int  # the routine of that name in `factors.py`
    rook: Offset  # the fallback's buffer
    factors: Offset  # the fallback's `Factors`


class Factored(NamedTuple):
    """The factors of a bundle, or of the one lane of it that the addresses point to."""

    entries: Bytes
    swaps: Bytes | None  # None for triangular matrices, which have no LU
    is_one_lane: bool = False

    def load(self, field: Field, address: Bytes) -> Number:
        return field.broadcast(address) if self.is_one_lane else field.load(address)


@inline
def substitute_small(
    g: BundleSystems, field: Field, f: Factored, columns: Lines, is_upper: int, is_unit: int
) -> None:
    """Solve with a lower triangle from its top, or with an upper one from its end."""
    n, step, pitch, corner, top = g.n, field.nbytes, g.sides.pitch, f.entries, 0
    if is_upper:
        corner, top, step, pitch = corner + (n * n - 1) * step, (n - 1) * pitch, -step, -pitch
    for k in range(n):
        # The right-hand side comes last: in the running sum, it would enlarge every rounding.
        totals, row = (negated(field.constant(0)),) * len(columns), corner + k * n * step
        for j in range(k):
            known = field.load_all(columns, top + j * pitch)
            totals = field.minus_products(totals, f.load(field, row + j * step), known)
        totals = tuple(map(plus, totals, field.load_all(columns, top + k * pitch)))
        if not is_unit:
            totals = field.quotients(totals, f.load(field, row + k * step))
        field.store_all(columns, top + k * pitch, totals)


@inline
def eliminate_in_lanes(
    g: BundleSystems, field: Field, f: Factored, swaps: Bytes, columns: Lines
) -> None:
    """Repeat the factorisation's exchanges and eliminations on each lane's right-hand sides."""
    step, pitch = g.sides.pitch, g.n * field.nbytes
    for k in range(g.n - 1):
        lines = tuple(column + k * step for column in columns)
        corner = f.entries + k * (pitch + field.nbytes)
        where = field.integers.load(swaps + k * field.vector.nbytes)
        reduce_lines(field, lines, step, corner, pitch, g.n - k, where, keeps_top=True)


@inline
def eliminate_across(
    g: BundleSystems, field: Field, f: Factored, swaps: Bytes, columns: Lines
) -> None:
    """Repeat one matrix's exchanges and eliminations on columns that lie across the lanes.

    Each pass does two steps, which halves the stores.
    """
    step, pitch = g.sides.pitch, g.n * field.nbytes

    def pivot_row(k: int) -> int:
        return k + simd.first_integer(field.single.integers.load(swaps + k * field.vector.nbytes))

    def reduced(numbers: Numbers, row: int, k: int, top: Numbers) -> Numbers:
        multiplier = field.broadcast(f.entries + (row * pitch + k * field.nbytes))
        return field.minus_products(numbers, multiplier, top)

    for k in range(0, g.n - 1, 2):
        first = field.load_all(columns, pivot_row(k) * step)
        field.store_all(columns, pivot_row(k) * step, field.load_all(columns, k * step))
        # The second exchange falls between the two steps, so its two rows are done apart.
        other = pivot_row(k + 1)
        second = reduced(field.load_all(columns, other * step), other, k, first)
        displaced = reduced(field.load_all(columns, (k + 1) * step), k + 1, k, first)
        for row in range(k + 2, g.n):
            numbers = reduced(field.load_all(columns, row * step), row, k, first)
            field.store_all(columns, row * step, reduced(numbers, row, k + 1, second))
        field.store_all(columns, other * step, reduced(displaced, other, k + 1, second))
        field.store_all(columns, k * step, first)
        field.store_all(columns, (k + 1) * step, second)


@inline
def solve_vectors(g: BundleSystems, field: Field, f: Factored, panel: Bytes, vectors: int) -> None:
    """Solve for a panel's vectors in place, a group at a time."""
    v, widest = 0, group(field, panel, field.nbytes)
    eliminate = eliminate_across if f.is_one_lane else eliminate_in_lanes
    for lines in [widest[:size] for size in (4, 2, 1) if size <= len(widest)]:
        while v + len(lines) <= vectors:
            columns = tuple(line + v * field.nbytes for line in lines)
            if f.swaps is None:
                substitute_small(g, field, f, columns, g.is_upper, g.is_unit)
            else:
                eliminate(g, field, f, f.swaps, columns)
                substitute_small(g, field, f, columns, is_upper=True, is_unit=False)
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
    """Solve one part for the whole bundle, with each matrix's columns in its own lane."""
    s, (in_b, in_x, _, count) = g.sides, find_part(g.sides, part)
    if s.kind != IDENTITY:
        copy_items(g, field, g.b_reader, operands, IN_B, start, panel, in_b)
    if s.kind != GIVEN:
        diagonal = field.constant(1)
        if s.kind == SCALED_IDENTITY:
            diagonal = conjugate(field.load(panel))
        fill(field, s, panel, count, field.constant(0))
        for k in range(g.n):
            field.store(panel + k * (s.pitch + field.nbytes), diagonal)
    solve_vectors(g, field, f, panel, count)
    copy_items(g, field, g.x_writer, operands, IN_OUT, start, panel, in_x)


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
    """Solve one part for one matrix, with its columns across the lanes."""
    s, width = g.sides, group_size(field) * field.lanes
    (_, b, x), (in_b, in_x, first, stop) = find_item(g, operands, item), find_part(g.sides, part)
    for start in range(first, stop, width):
        count = min(width, stop - start)
        copy_columns(s.b, b + in_b, start, count, panel)
        vectors = (count + field.lanes - 1) // field.lanes
        solve_vectors(g, field, f, panel, vectors)
        copy_columns(s.x, x + in_x, start, count, panel)


def lane_of(field: Field, f: Factored, lane: int) -> Factored:
    offset = lane * field.vector.itemsize
    swaps = f.swaps and f.swaps + offset
    return Factored(f.entries + offset, swaps, is_one_lane=True)


@inline
def mark_singular(g: BundleSystems, field: Field, bundle: Bytes) -> int:
    """Return a bit for each triangle with a zero on its diagonal, and make its solution NaN.

    A NaN is stored as the first divisor, from where it reaches every row.
    """
    pitch, least = (g.n + 1) * field.nbytes, field.integers.splat(1)
    for k in range(0 if g.is_unit else g.n):  # a unit diagonal is not read
        least = simd.minimum(field.magnitude(field.load(bundle + k * pitch)), least)
    first = bundle + g.is_upper * (g.n - 1) * pitch  # the last corner if upper, else the first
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
    """Solve the systems of bundles, and then again those that need the fallback.

    A unit of work is one part of a bundle's columns. Threads that get parts of the same bundle each
    factor it. `rook_lanes` has a bit for each matrix that needs the fallback, or for each singular
    triangle.
    """
    bundle, panel, rook_lanes = scratch + g.bundle, scratch + g.sides.panel, 0
    swaps = None if is_triangular else scratch + g.swaps
    f = Factored(bundle, swaps)
    for number in range(first, stop):
        index, part = divmod(number, g.sides.parts) if g.sides.parts > 1 else (number, 0)
        start = index * field.lanes
        count = min(field.lanes, g.count - start)
        if number == first or part == 0:
            copy_items(g, field, g.reader, operands, IN_A, start, bundle)
            if is_triangular:
                rook_lanes = mark_singular(g, field, bundle)
            else:
                ahead = find_item(g, operands, start)[0] + g.bundle_stride
                rook_lanes = factor_bundle(g, field, scratch, ahead, swaps)[1]
        if g.is_across:
            for lane in range(count):
                solve_across(g, field, lane_of(field, f, lane), operands, start + lane, part, panel)
        else:
            solve_in_lanes(g, field, f, operands, start, part, panel)
        for lane in range(count if rook_lanes else 0):
            if rook_lanes >> lane & 1 and is_triangular:
                note_failure(g, operands, start + lane)
            elif rook_lanes >> lane & 1:
                item, factors = start + lane, scratch + g.factors
                call(g.rook_factors, g, operands, item, scratch + g.rook, factors)
                solve_part(g, g.rook_solver, operands, item, part, factors, scratch)
