"""The strategy for large triangular systems: the caller's matrix is read where it lies."""

from dynops.compiler import Bytes, Pointer, inline, kernel
from dynops.compiler.pointers import address_of, as_int64
from dynops.compiler.system import call
from dynops.ops.linalg.logdet.cpu.determinant import Batch, find_item
from dynops.ops.linalg.logdet.cpu.field import Field
from dynops.ops.linalg.logdet.cpu.rook_pivoting import size_of
from dynops.ops.linalg.logdet.settings import Stored
from dynops.ops.linalg.solve.cpu.columns import Columns
from dynops.ops.linalg.solve.cpu.factors import Parts, fill, find_part
from dynops.ops.linalg.solve.cpu.failures import note_failure
from dynops.ops.linalg.solve.cpu.few_columns import FewColumns
from dynops.ops.linalg.solve.cpu.substitution import Triangle, substitute


class Triangles(Batch):
    shares: Parts
    columns: Columns
    sweeps: Pointer[int]
    few: FewColumns  # null unless that pays
    width: int  # of a panel, in columns
    panel: int  # places in the scratch
    tables: int
    is_upper: int
    is_unit: int
    failure: int


@inline
def has_zero_diagonal(g: Triangles, one: Field, stored: Stored, matrix: Bytes) -> bool:
    has_zero = False
    for k in range(0 if g.is_unit else g.n):
        has_zero |= size_of(one, stored, matrix + k * (g.row_stride + g.column_stride)) == 0
    return has_zero


@kernel
def solve_triangles(
    g: Triangles,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    field: Field,
    stored: Stored,
) -> None:
    """A tile is one part of an item."""
    c, panel, rows, is_singular = g.columns, scratch + g.panel, as_int64(scratch + g.tables), False
    for k in range(g.n):
        rows[k], rows[g.n + k] = k * g.row_stride, k * g.column_stride
    for number in range(first, stop):
        item, part = divmod(number, g.shares.count)
        (a, b, x), (in_b, in_x, begin, end) = (
            find_item(g, operands, item),
            find_part(g.shares, part),
        )
        if number == first or part == 0:
            is_singular = has_zero_diagonal(g, field.single, stored, a)
        for start in range(begin, end, g.width):
            count = min(g.width, end - start)
            vectors = (count + field.lanes - 1) // field.lanes
            if is_singular:
                note_failure(g, operands, g.failure, item)
                fill(field, c, panel, vectors, field.not_a_number())
            else:
                call(c.read, c, b + in_b, start, count, panel)
                sweep, options = g.sweeps[vectors - 1], (g.is_upper, g.is_unit, panel, c.pitch)
                if address_of(g.few):
                    call(g.few.routine, g.few, sweep, a, rows, *options, count)
                else:
                    substitute(sweep, Triangle(a, rows, rows + g.n, 1, g.n), *options, 0)
            call(c.write, c, x + in_x, start, count, panel)
