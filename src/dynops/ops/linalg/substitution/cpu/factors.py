"""Solving with one matrix's LU, a panel at a time. It comes from the blocks or from the fallback.

The factors are those of the matrix with its rows and columns permuted and scaled by powers of two.
A panel is permuted and scaled like the rows, substituted through L and then U, and permuted and
scaled back like the columns. `sides.py` says what panels and parts are.
"""

from typing import NamedTuple

from dynops.compiler import Bytes, Mutable, Offset, Pointer, Value, inline, kernel, simd
from dynops.compiler.pointers import WORD, address_of, as_int64, fields, record_at
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import Batch, Matrix, find_item, is_triangular
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.lu.cpu import rook_pivoting as rook
from dynops.ops.linalg.lu.thresholds import NO_ENTRY, ROOM_ABOVE, ROOM_BELOW
from dynops.ops.linalg.substitution.cpu.sides import (
    Sides,
    copy_columns,
    diagonal_of,
    fill,
    find_part,
)
from dynops.ops.linalg.substitution.cpu.sweep import Triangle, substitute
from dynops.ops.linalg.substitution.settings import GIVEN

# The kinds of factors. PLAIN ones have the rows in their own order, and no column scaled. SCALED
# ones come from the second attempt of `lu/cpu/retry.py`, or from a matrix so tiny that its
# right-hand sides could overflow. ROOK ones come from the fallback, in float64. A matrix that is
# singular or holds a NaN is UNSOLVABLE.
PLAIN, SCALED, ROOK, UNSOLVABLE = range(4)


class Header(Mutable):
    """What kind of factors a matrix has, and where their entries are."""

    kind: int
    entries: Bytes


class Factors(NamedTuple):
    """A matrix's unit L and its U, with tables that have an entry for each row or column."""

    header: Header
    rows: Pointer[int]  # offsets, as in a `Triangle`
    columns: Pointer[int]
    sources: Pointer[int]  # the caller's row, for each row
    targets: Pointer[int]  # the caller's column, for each column
    row_exponents: Pointer[int]  # of the powers of two that the rows were divided by
    column_exponents: Pointer[int]


def factors_bytes(n: int) -> int:
    return WORD * (len(fields(Header)) + n * (len(Factors._fields) - 1))


def factors_at(address: Bytes, n: int) -> Factors:
    first = as_int64(address) + len(fields(Header))
    tables = (first + table * n for table in range(len(Factors._fields) - 1))
    return Factors(record_at(Header, address_of(address)), *tables)


class Solver(Sides):
    """Solves in one field, as `routine(solver, factors, b, x, first, stop, scratch, abandon)`."""

    routine: int
    sweeps: Pointer[int]  # a `sweep` for each width of panel, from one vector up
    staged: Offset  # a second panel in the scratch, whose rows are in the caller's order


@inline
def column_shifts(field: Field, f: Factors, s: Sides, staged: Bytes) -> Value:
    """The exponent that each column of a panel is scaled down by, after its rows are scaled."""
    largest, least = field.integers.splat(NO_ENTRY), field.integers.splat(-NO_ENTRY)
    for row in range(s.n):
        size = field.magnitude(field.load(staged + f.sources[row] * s.pitch))
        own = field.exponent(size) - f.row_exponents[row]
        largest = simd.select(size == 0, largest, simd.maximum(own, largest))
        least = simd.select(size == 0, least, simd.minimum(own, least))
    bias = field.layout.bias
    shift: Value = simd.clip(least + (bias - ROOM_BELOW), largest - (bias - ROOM_ABOVE), largest)
    return shift


@inline
def scale_sides(field: Field, f: Factors, s: Sides, staged: Bytes, x: Bytes, vectors: int) -> None:
    """Copy the staged right-hand sides to `x`, with their rows ordered and scaled as the factors'.

    Unless the factors are plain, each column gets a scale too, kept in one more row of `x`.
    """
    if f.header.kind == PLAIN:
        for row in range(s.n):
            factor = field.power(field.integers.splat(-f.row_exponents[row]))
            for at in range(row * s.pitch, row * s.pitch + vectors * field.nbytes, field.nbytes):
                field.store(x + at, field.scaled(field.load(staged + at), factor))
        return
    for at in range(0, vectors * field.nbytes, field.nbytes):
        shift = column_shifts(field, f, s, staged + at)
        simd.store(x + (s.n * s.pitch + at), shift)
        for row in range(s.n):
            number = field.load(staged + (f.sources[row] * s.pitch + at))
            number = field.shifted(number, -shift - f.row_exponents[row])
            field.store(x + (row * s.pitch + at), number)


@inline
def unscale_solutions(
    field: Field, f: Factors, s: Sides, x: Bytes, staged: Bytes, vectors: int
) -> None:
    """Copy the solutions back to the staged panel, in the caller's order and scale."""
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
    """Solve for the columns from `first` to `stop`.

    If `b` is an identity scaled by zero, the solution is zeros for any matrix.
    """
    panel, staged, scalar = scratch + s.panel, scratch + s.staged, field.single
    f = factors_at(factors, s.n)
    t, kind = Triangle(f.header.entries, f.rows, f.columns, 1, s.n), f.header.kind
    for start in range(first, stop, s.width):
        count = min(s.width, stop - start)
        vectors = (count + field.lanes - 1) // field.lanes
        if rook.is_abandoned(abandon):
            return
        if scalar.size(diagonal_of(s.kind, scalar, stored, b)) == 0:
            fill(field, s, staged, vectors, field.constant(0))
        elif kind == UNSOLVABLE:
            fill(field, s, staged, vectors, field.not_a_number())
        else:
            copy_columns(s.b, b, start, count, staged)
            scale_sides(field, f, s, staged, panel, vectors)
            # An identity's columns from `start` on begin with that many rows of zeros.
            zeros = start if s.kind != GIVEN and kind == PLAIN else 0
            substitute(s.sweeps[vectors - 1], t, panel, s.pitch, zeros, is_upper=0, is_unit=1)
            substitute(s.sweeps[vectors - 1], t, panel, s.pitch, zeros=0, is_upper=1, is_unit=0)
            unscale_solutions(field, f, s, panel, staged, vectors)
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
    """Factor a matrix by rook pivoting, and fill in its `Factors`.

    A matrix fails exactly where `det` would find it singular.
    """
    a, n = Matrix(g, field.single, stored, find_item(g, operands, item)[0]), g.n
    r, f = rook.rook_at(field, buffer, n), factors_at(factors, n)
    abandon = rook.abandon_counter(g, operands)
    f.header.kind, f.header.entries = UNSOLVABLE, r.entries
    if rook.is_abandoned(abandon):
        return
    has_nan, is_singular = rook.survey(a, r)
    if not (has_nan or is_singular):
        keeps_order = is_triangular(a)
        if not keeps_order:
            rook.prefer_columns(a, r)
        rook.copy_scaled(a, field, r)
        det = rook.eliminate(field, r, n, abandon, keeps_order)
        is_singular, has_nan = det.least[0] == 0, det.greatest[0] > rook.INFINITY
    if is_singular and not has_nan:
        note_failure(g, operands, item)
    if is_singular or has_nan:
        return
    f.header.kind = ROOK
    for k in range(n):
        f.rows[k], f.columns[k] = k * r.pitch, field.offset(k)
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
    """Run a solver on one part of an item's columns."""
    (_, b, x), (in_b, in_x, first, stop) = find_item(g, operands, item), find_part(s, part)
    abandon = rook.abandon_counter(g, operands)
    call(s.routine, s, factors, b + in_b, x + in_x, first, stop, scratch, abandon)
