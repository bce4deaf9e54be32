"""The panels strategy: blocked substitution through a large triangle, which is read where it lies.

Only the right-hand sides are copied, into a panel whose columns lie along the vectors.
"""

from dynops.compiler import Bytes, Offset, Pointer, inline, kernel
from dynops.compiler.pointers import as_int64
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.failures import note_failure
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.batch.cpu.matrices import Batch, Matrix, find_item
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.substitution.cpu.sides import Sides, copy_columns, fill, find_part
from dynops.ops.linalg.substitution.cpu.sweep import Triangle, substitute


class Triangles(Batch):
    sides: Sides
    sweeps: Pointer[int]  # a `sweep` for each width of panel
    substitute_few: int  # the routine of few_columns.py, or null unless that pays
    sums: Offset  # its buffer
    tables: Offset  # in the scratch: the offsets of the caller's rows, then those of its columns
    is_upper: int
    is_unit: int  # whether the diagonal is taken to be ones


@inline
def has_zero_diagonal(g: Triangles, a: Matrix) -> bool:
    has_zero = False
    for k in range(0 if g.is_unit else g.n):  # a unit diagonal is not read
        has_zero |= a.size(k, k) == 0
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
    """Solve triangular systems. A unit of work is one part of an item's columns."""
    s, rows, is_singular = g.sides, as_int64(scratch + g.tables), False
    panel = scratch + s.panel
    for k in range(g.n):
        rows[k], rows[g.n + k] = k * g.row_stride, k * g.column_stride
    for number in range(first, stop):
        item, part = divmod(number, s.parts)
        a, b, x = find_item(g, operands, item)
        in_b, in_x, begin, end = find_part(s, part)
        if number == first or part == 0:
            is_singular = has_zero_diagonal(g, Matrix(g, field.single, stored, a))
        for start in range(begin, end, s.width):
            count = min(s.width, end - start)
            vectors = (count + field.lanes - 1) // field.lanes
            if is_singular:
                note_failure(g, operands, item)
                fill(field, s, panel, vectors, field.not_a_number())
            else:
                copy_columns(s.b, b + in_b, start, count, panel)
                sweep, is_upper, is_unit = g.sweeps[vectors - 1], g.is_upper, g.is_unit
                pitch = s.pitch
                if g.substitute_few:
                    call(g.substitute_few, g, a, is_upper, is_unit, panel, pitch, scratch + g.sums)
                else:
                    t = Triangle(a, rows, rows + g.n, 1, g.n)
                    substitute(sweep, t, panel, pitch, zeros=0, is_upper=is_upper, is_unit=is_unit)
            copy_columns(s.x, x + in_x, start, count, panel)
