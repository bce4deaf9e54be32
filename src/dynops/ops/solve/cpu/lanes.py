"""The strategy for small matrices: a bundle of them is factored, one in each lane.

A few columns are solved for in the same lanes. Many are laid across the lanes instead, for one
matrix at a time, whose entries are broadcast. The arithmetic is the same.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, simd
from dynops.compiler.system import call
from dynops.ops.logdet.cpu.copying import Runs, read, write
from dynops.ops.logdet.cpu.determinant import find_item, is_at_risk
from dynops.ops.logdet.cpu.field import Field, Number, Numbers, conjugate
from dynops.ops.logdet.cpu.lanes import (
    Bundles,
    Lines,
    bundle_places,
    factor,
    group,
    group_size,
    load_all,
    read_bundle,
    select_all,
    store_all,
)
from dynops.ops.solve.cpu.columns import Columns
from dynops.ops.solve.cpu.factors import Parts, Solver, fill, find_part, solve_part
from dynops.ops.solve.cpu.failures import note_failure
from dynops.ops.solve.settings import GIVEN, SCALED_IDENTITY


class BundleSystems(Bundles):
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


def amend_all(field: Field, mask: Value, new: Numbers, old: Numbers) -> Numbers:
    return tuple(field.amend(mask, *pair) for pair in zip(new, old, strict=True))


@inline
def forward(g: BundleSystems, field: Field, f: Factored, columns: Lines, zeros: int) -> None:
    """Through a lower triangle, or an upper one from its end. The columns start with zeros."""
    n, step, pitch, corner, top = g.n, field.nbytes, g.columns.pitch, f.entries, 0
    if f.swaps is None and g.is_upper:
        corner, top, step, pitch = corner + (n * n - 1) * step, (n - 1) * pitch, -step, -pitch
    for k in range(zeros, n):
        totals, row = load_all(field, columns, top + k * pitch), corner + k * n * step
        for j in range(zeros, k):
            known = load_all(field, columns, top + j * pitch)
            totals = field.minus_products(totals, f.load(field, row + j * step), known)
        if f.swaps is None and not g.is_unit:
            totals = field.quotients(totals, f.load(field, row + k * step))
        store_all(field, columns, top + k * pitch, totals)


@inline
def exchange(
    field: Field, columns: Lines, pitch: int, k: int, n: int, where: Value, found: Numbers
) -> None:
    """In each lane, `found` goes so far below row k, and what was there comes up."""
    chosen, index = found, field.integers.splat(0)
    for j in range(k + 1, n):
        index += 1
        others = load_all(field, columns, j * pitch)
        chosen = select_all(field, where == index, others, chosen)
        store_all(field, columns, j * pitch, amend_all(field, where == index, found, others))
    store_all(field, columns, k * pitch, chosen)


@inline
def backward(g: BundleSystems, field: Field, f: Factored, swaps: Bytes, columns: Lines) -> None:
    """Through U. Its rows lack the later steps' exchanges, so each is undone on the way."""
    n, size, pitch = g.n, field.nbytes, g.columns.pitch
    for k in range(n - 1, -1, -1):
        totals, row = load_all(field, columns, k * pitch), f.entries + k * n * size
        for j in range(n - 1, k, -1):
            known = load_all(field, columns, j * pitch)
            totals = field.minus_products(totals, f.load(field, row + j * size), known)
        found = field.quotients(totals, f.load(field, row + k * size))
        if f.is_one_lane:
            other = k + simd.first_integer(
                field.single.integers.load(swaps + k * field.vector.nbytes)
            )
            store_all(field, columns, k * pitch, load_all(field, columns, other * pitch))
            store_all(field, columns, other * pitch, found)
        else:
            where = field.integers.load(swaps + k * field.vector.nbytes)
            exchange(field, columns, pitch, k, n, where, found)


@inline
def solve_group(g: BundleSystems, field: Field, f: Factored, columns: Lines, first: int) -> None:
    forward(g, field, f, columns, 0 if g.columns.kind == GIVEN else first)
    if f.swaps is not None:
        backward(g, field, f, f.swaps, columns)


@inline
def solve_vectors(
    g: BundleSystems, field: Field, f: Factored, panel: Bytes, vectors: int, first: int, each: int
) -> None:
    """The panel starts with column `first`, and has `each` columns in a vector."""
    v, whole = 0, group(field, panel, field.nbytes)
    for lines in [whole[:size] for size in (4, 2, 1) if size <= len(whole)]:
        while v + len(lines) <= vectors:
            columns = tuple(line + v * field.nbytes for line in lines)
            solve_group(g, field, f, columns, first + v * each)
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
    solve_vectors(g, field, f, panel, count, 0, 1)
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
        solve_vectors(g, field, f, panel, vectors, start, field.lanes)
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
            largest = read_bundle(g, field, operands, start, bundle)
            if is_triangular:
                risks = spoil_singular(g, field, bundle)
            else:
                ahead = find_item(g, operands, start)[0] + g.bundle_stride
                whole = factor(g, field, bundle, ahead, swaps)
                risks = simd.lane_bits(is_at_risk(field, whole, largest, g.n))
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
