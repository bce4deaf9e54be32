"""The right-hand sides of one matrix and their solutions, which are worked on a panel at a time.

A panel is a buffer of n rows, with some of the columns across the lanes of a few vectors. A part
is one or more panels, and is what a thread takes at once.
"""

from dynops.compiler import Bytes, Offset, Pointer, Record, inline, kernel
from dynops.compiler.system import call
from dynops.ops.linalg.batch.cpu.copying import Copier, Runs
from dynops.ops.linalg.batch.cpu.field import Field, Number, conjugate
from dynops.ops.linalg.batch.settings import Stored
from dynops.ops.linalg.substitution.settings import SCALED_IDENTITY
from dynops.runtime.cpu.batches import Axis, locate


class Sides(Record):
    """How one matrix's columns are cut into parts and panels, and copied.

    A matrix that is broadcast against `b` has several sets of right-hand sides, which are called
    its repeats.
    """

    b: Runs  # reads the right-hand sides into a panel
    x: Runs  # writes the solutions from a panel
    kind: int  # of the right-hand sides: GIVEN, IDENTITY or SCALED_IDENTITY
    n: int
    panel: Offset  # in the scratch
    pitch: int  # bytes between the panel's rows
    width: int  # of a panel, in columns
    columns: int  # how many one repeat has
    repeats: Pointer[Axis]
    parts: int  # how many there are, over all the repeats
    parts_per_repeat: int
    part_width: int  # in columns


@inline
def find_part(s: Sides, part: int) -> tuple[int, int, int, int]:
    """Return a part's offsets in b and x, its first column and the end of its columns."""
    repeat, own = divmod(part, s.parts_per_repeat) if part else (0, 0)
    in_b, in_x, _ = locate(s.repeats, repeat)
    return in_b, in_x, own * s.part_width, min((own + 1) * s.part_width, s.columns)


def copy_columns(r: Runs, matrix: Bytes, first: int, count: int, panel: Bytes) -> None:
    """Fill a panel from b, or write it to x."""
    call(r.panel_routine, r, matrix, first, count, panel)


@inline
def fill(field: Field, s: Sides, panel: Bytes, vectors: int, number: Number) -> None:
    """Set the first vectors of every row of a panel to one number."""
    for row in range(s.n):
        for v in range(vectors):
            field.store(panel + (row * s.pitch + v * field.nbytes), number)


@inline
def diagonal_of(kind: int, scalar: Field, stored: Stored, scale: Bytes) -> Number:
    """The diagonal entry of a right-hand side that is made instead of read, and else 1."""
    return conjugate(scalar.read(scale, stored)) if kind == SCALED_IDENTITY else scalar.constant(1)


@kernel
def identity_panel(
    r: Runs, scale: Bytes, first: int, count: int, panel: Bytes, *, c: Copier, kind: int
) -> None:
    """Stand in for `copy_panel` where b is an identity, which is made instead of read."""
    field = c.field
    diagonal = field.spread(diagonal_of(kind, field.single, c.stored, scale))
    for row in range(r.length):
        for v in range((count + field.lanes - 1) // field.lanes):
            is_diagonal = field.integers.counting() == row - first - v * field.lanes
            number = field.select(is_diagonal, diagonal, field.constant(0))
            field.store(panel + (row * r.pitch + v * field.nbytes), number)
