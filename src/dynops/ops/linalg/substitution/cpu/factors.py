"""Solving with one matrix's LU, a panel at a time: that of the blocks, or of the rook fallback."""

from typing import NamedTuple

from dynops.compiler import Bytes, Mutable, Offset, Pointer, Value, inline, kernel, simd
from dynops.compiler.pointers import WORD, address_of, as_int64, fields, record_at
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.items import Batch, find_item
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.lu.cpu import rook_pivoting as rook
from dynops.ops.linalg.substitution.cpu.sides import (
    Sides,
    copy_columns,
    diagonal_of,
    fill,
    find_part,
)
from dynops.ops.linalg.substitution.cpu.sweep import Triangle, substitute
from dynops.ops.linalg.substitution.settings import GIVEN

# PLAIN factors are of the rows in their own order, with no column scaled. ROOK ones are in float64.
PLAIN, RETRIED, ROOK, UNSOLVABLE = range(4)


class Header(Mutable):
    kind: int
    entries: Bytes


class Factors(NamedTuple):
    """Unit L below U. The tables have an entry for each of their rows or columns."""

    header: Header
    rows: Pointer[int]  # offsets, as in a `Triangle`
    columns: Pointer[int]
    sources: Pointer[int]  # the caller's row
    targets: Pointer[int]  # the caller's column
    row_exponents: Pointer[int]  # of the powers of two that they were divided by
    column_exponents: Pointer[int]


def factors_bytes(n: int) -> int:
    return WORD * (len(fields(Header)) + n * (len(Factors._fields) - 1))


def factors_at(place: Bytes, n: int) -> Factors:
    first = as_int64(place) + len(fields(Header))
    tables = (first + table * n for table in range(len(Factors._fields) - 1))
    return Factors(record_at(Header, address_of(place)), *tables)


class Solver(Sides):
    """For one field. It runs as `routine(solver, factors, b, x, first, stop, scratch, abandon)`."""

    routine: int
    sweeps: Pointer[int]
    staged: Offset  # a second panel, whose rows are in the caller's order


@inline
def largest_exponent(field: Field, f: Factors, s: Sides, staged: Bytes) -> Value:
    """Of each column, once its rows are scaled."""
    largest = field.integers.splat(rook.NO_ENTRY)
    for row in range(s.n):
        size = field.magnitude(field.load(staged + f.sources[row] * s.pitch))
        own = simd.select(size == 0, rook.NO_ENTRY, field.exponent(size) - f.row_exponents[row])
        largest = simd.maximum(own, largest)
    return largest


@inline
def take_in(field: Field, f: Factors, s: Sides, staged: Bytes, x: Bytes, vectors: int) -> None:
    """Where the matrix is of an extreme range, each column gets a scale too, in one more row."""
    if f.header.kind == PLAIN:
        for row in range(s.n):
            factor = field.power(field.integers.splat(-f.row_exponents[row]))
            for at in range(row * s.pitch, row * s.pitch + vectors * field.nbytes, field.nbytes):
                field.store(x + at, field.scaled(field.load(staged + at), factor))
        return
    for at in range(0, vectors * field.nbytes, field.nbytes):
        shift = largest_exponent(field, f, s, staged + at)
        simd.store(x + (s.n * s.pitch + at), shift)
        for row in range(s.n):
            number = field.load(staged + (f.sources[row] * s.pitch + at))
            number = field.shifted(number, -shift - f.row_exponents[row])
            field.store(x + (row * s.pitch + at), number)


@inline
def give_out(field: Field, f: Factors, s: Sides, x: Bytes, staged: Bytes, vectors: int) -> None:
    is_plain = f.header.kind == PLAIN
    for row in range(s.n):
        target = staged + f.targets[row] * s.pitch
        for at in range(0, vectors * field.nbytes, field.nbytes):
            number = field.load(x + (row * s.pitch + at))
            if not is_plain:
                shift = field.integers.load(x + (s.n * s.pitch + at))
                number = field.shifted(number, shift - f.column_exponents[row])
            field.store(target + at, number)


@kernel
def solve_panels(
    s: Solver,
    factors: Bytes,
    b: Bytes,
    x: Bytes,
    first: int,
    stop: int,
    scratch: Bytes,
    abandon: int,
    *,
    field: Field,
    stored: Stored,
) -> None:
    panel, staged, one = scratch + s.panel, scratch + s.staged, field.single
    f = factors_at(factors, s.n)
    t, kind = Triangle(f.header.entries, f.rows, f.columns, 1, s.n), f.header.kind
    for start in range(first, stop, s.width):
        count = min(s.width, stop - start)
        vectors = (count + field.lanes - 1) // field.lanes
        if rook.is_abandoned(abandon):
            return
        if one.magnitude(diagonal_of(s.kind, one, stored, b))[0] == 0:
            fill(field, s, staged, vectors, field.constant(0))
        elif kind == UNSOLVABLE:
            fill(field, s, staged, vectors, field.not_a_number())
        else:
            copy_columns(s.b, b, start, count, staged)
            take_in(field, f, s, staged, panel, vectors)
            zeros = start if s.kind != GIVEN and kind == PLAIN else 0
            substitute(s.sweeps[vectors - 1], t, False, True, panel, s.pitch, zeros)
            substitute(s.sweeps[vectors - 1], t, True, False, panel, s.pitch, 0)
            give_out(field, f, s, panel, staged, vectors)
        copy_columns(s.x, x, start, count, staged)


@kernel
def rook_factors(
    g: Batch,
    operands: Pointer[Bytes],
    item: int,
    buffer: Bytes,
    factors: Bytes,
    *,
    field: Field,
    stored: Stored,
) -> None:
    """A matrix fails exactly where `det` would find it singular."""
    one, n, matrix = field.single, g.n, find_item(g, operands, item)[0]
    r, f = rook.rook_at(field, buffer, n), factors_at(factors, n)
    abandon = rook.abandon_counter(g, operands)
    f.header.kind, f.header.entries = UNSOLVABLE, r.entries
    if rook.is_abandoned(abandon):
        return
    has_nan, is_singular = rook.survey(g, one, stored, matrix, r)
    if not (has_nan or is_singular):
        is_triangular = rook.is_triangular(g, one, stored, matrix)
        if not is_triangular:
            rook.prefer_columns(g, one, stored, matrix, r)
        rook.copy_scaled(g, field, stored, matrix, r)
        whole = rook.eliminate(field, r, n, is_triangular, abandon)
        is_singular, has_nan = whole.least[0] == 0, whole.greatest[0] > rook.INFINITY
    if is_singular and not has_nan:
        note_failure(g, operands, item)
    if is_singular or has_nan:
        return
    f.header.kind = ROOK
    for k in range(n):
        f.rows[k], f.columns[k] = k * r.pitch, one.offset(k)
        f.sources[k], f.targets[k] = r.order[k], r.order[n + k]
        f.row_exponents[k] = r.exponents[r.order[k]]
        f.column_exponents[k] = r.exponents[n + r.order[n + k]]


@inline
def solve_part(
    g: Batch,
    s: Solver,
    operands: Pointer[Bytes],
    item: int,
    part: int,
    factors: Bytes,
    scratch: Bytes,
) -> None:
    (_, b, x), (in_b, in_x, first, stop) = find_item(g, operands, item), find_part(s, part)
    abandon = rook.abandon_counter(g, operands)
    call(s.routine, s, factors, b + in_b, x + in_x, first, stop, scratch, abandon)
