"""Substitution for too few columns to fill a vector: the triangle's rows go across the lanes.

Every row gets the sums that the `sweep` of `substitution/cpu/sweep.py` would give it, in the same
order, so the bits are the same. The unknowns are found a chunk of rows at a time, and within it a
band at a time. Only a band's own small triangle is solved without vectors of rows. A block is the
rows that are in the lanes at once.

Reading the triangle is most of the work, so it is read in the order of memory. With dense rows, a
chunk gathers its sums just before it is solved. With dense columns, it hands them out just after.

Rows are counted in the order of solving, which for an upper triangle is from the bottom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from dynops.compiler import Bytes, Routine, Value, inline, kernel, simd
from dynops.compiler.microkernel import ROWS
from dynops.compiler.strided_loads import Entries
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.spec import ceil_div
from dynops.ops.linalg.batch.cpu.field import Field, Number, Numbers, as_meant, plus
from dynops.ops.linalg.batch.cpu.matrices import Batch
from dynops.ops.linalg.batch.settings import SquareBatch, Stored
from dynops.ops.linalg.substitution.cpu.sweep import CHUNK, Panel, tile_rows

WIDTHS = 1, 2, 4  # the numbers of columns that have a kernel
BAND = 4 * ROWS  # whole tiles of the sweep, and whole strips
SLAB = 8  # dense columns that are read side by side
AHEAD_BYTES = 256  # how far a row or a column is prefetched


@dataclass(frozen=True)
class Block:
    """The shape of a block's sums: for each vector of rows, a number for each column."""

    field: Field
    stored: Stored
    columns: int

    @property
    def vectors(self) -> int:
        """Two hide the latency of the FMAs, unless there are enough columns to do that."""
        return 2 if self.columns * self.field.parts < 4 else 1

    @property
    def rows(self) -> int:
        return self.vectors * self.field.lanes

    @property
    def count(self) -> int:
        return self.vectors * self.columns

    @property
    def transposing(self) -> Entries:
        """The triangle's rows as real numbers, in strips that divide a band."""
        return Entries(self.field.vector, self.stored.dtype, widens_last=False)

    @property
    def strip(self) -> int:
        """How many of the triangle's columns are transposed at once."""
        return self.transposing.steps // self.field.parts

    @property
    def panel(self) -> Panel:
        """The panel with just these columns in its vector."""
        narrow = replace(self.field, vector=self.field.vector.with_lanes(self.columns))
        return Panel(narrow, 1, self.stored, self.stored.dtype.itemsize)

    def zeros(self) -> Numbers:
        return (self.field.constant(0),) * self.count

    def minus_column(self, sums: Numbers, entries: Sequence[Number], known: Bytes) -> Numbers:
        """Subtract from the sums a column's entries, times one known row of the solution."""
        field = self.field
        rights = [field.broadcast(field.at(known, column)) for column in range(self.columns)]
        return field.minus_outer(sums, entries, rights)


class System(NamedTuple):
    """A triangle and its panel, in the order of solving."""

    g: Batch
    origin: Bytes  # the first diagonal entry
    x: Bytes  # the first row of the panel
    pitch: int  # from a row of the panel to the next that is solved
    step: int  # 1 for a lower triangle, and -1 for an upper one
    sums: Bytes  # a buffer, for the sums of blocks

    def entry(self, row: int, column: int) -> Bytes:
        return self.origin + self.step * (row * self.g.row_stride + column * self.g.column_stride)

    def known(self, row: int) -> Bytes:
        return self.x + row * self.pitch

    def block_at(self, block: Block, row: int) -> tuple[int, int]:
        """The row that a block has in lane 0, if it starts at `row` or else ends at the last one.

        Also returns the lane of `row`.
        """
        start = simd.minimum(row, self.g.n - block.rows)
        top = start + (1 - self.step >> 1) * (block.rows - 1)  # the last, in an upper triangle
        return top, (row - top) * self.step


def minus_strip(
    s: System, block: Block, sums: Numbers, top: int, first: int, order: int
) -> Numbers:
    """Subtract the products of a few columns from `first` on, which are transposed from dense rows.

    `order` is the system's step. Transposing also separates the parts of complex entries.
    """
    field, stride, size = block.field, s.g.row_stride, block.stored.nbytes
    entries = s.entry(top, 0) + size * (first if order > 0 else 1 - block.strip - first)
    for index in range(count := ceil_div(block.rows * block.strip * size, CACHE_LINE)):
        row = (first // block.strip * count + index) & block.rows - 1
        prefetch(entries + (row * stride + order * AHEAD_BYTES))
    reals = block.transposing
    starts = (entries + v * field.lanes * stride for v in range(block.vectors))
    squares = [tuple(reals.transposed(start, stride)) for start in starts]
    for turn, column in enumerate(range(block.strip)[::order]):
        parts = slice(column * field.parts, (column + 1) * field.parts)
        own = [as_meant(square[parts], block.stored) for square in squares]
        sums = block.minus_column(sums, own, s.known(first + turn))
    return sums


def minus_slab(s: System, block: Block, sums: Numbers, top: int, first: int) -> Numbers:
    """Subtract the products of a few dense columns, from `first` on."""
    field, size, entries = block.field, block.stored.nbytes, s.entry(top, first)
    for turn in range(SLAB):
        at = entries + turn * (s.step * s.g.column_stride)
        for line in range(0, block.rows * size, CACHE_LINE):
            prefetch(at + (s.step * AHEAD_BYTES + line))
        own = [field.read(at + v * field.lanes * size, block.stored) for v in range(block.vectors)]
        sums = block.minus_column(sums, own, s.known(first + turn))
    return sums


@inline
def sum_block(s: System, block: Block, top: int, first: int, stop: int) -> None:
    """Store minus the product of a block and the solution's rows from `first` to `stop`."""
    sums = block.zeros()
    if s.g.column_stride != block.stored.nbytes:
        for column in range(first, stop, SLAB):
            sums = minus_slab(s, block, sums, top, column)
    elif s.step > 0:
        for column in range(first, stop, block.strip):
            sums = minus_strip(s, block, sums, top, column, 1)
    else:
        for column in range(first, stop, block.strip):
            sums = minus_strip(s, block, sums, top, column, -1)
    block.field.store_spaced(s.sums, block.field.nbytes, sums)


def pass_on(block: Block, target: Bytes, sums: Bytes, lane: int, adds: bool) -> None:
    """Copy or add the sums in one of a block's lanes to a row like the panel's."""
    field, scalar = block.field, block.field.single
    vector = lane >> field.lanes.bit_length() - 1
    own = field.at(sums + vector * block.columns * field.nbytes, lane & field.lanes - 1)
    for column in range(block.columns):
        at, found = field.at(target, column), scalar.load(own + column * field.nbytes)
        scalar.store(at, plus(scalar.load(at), found) if adds else found)


@inline
def gather_sums(s: System, block: Block, low: int, high: int, first: int, band: Bytes) -> None:
    """Take the products of the rows from `low` to `high` with the solution from `first` to `low`.

    A whole chunk's sums are added to the panel. Those of a part of one go to `band` instead.
    """
    for row in range(low, high, block.rows):
        (top, lane), rows = s.block_at(block, row), min(block.rows, high - row)
        for column in range(first, low, CHUNK):
            sum_block(s, block, top, column, min(column + CHUNK, low))
            for n in range(rows):
                if low % CHUNK:
                    target = band + (row + n - low) * block.field.nbytes
                    pass_on(block, target, s.sums, lane + n * s.step, adds=False)
                else:
                    pass_on(block, s.known(row + n), s.sums, lane + n * s.step, adds=True)


@inline
def hand_out_sums(s: System, block: Block, low: int) -> None:
    """Add to the rows from `low` on their products with the chunk before, a slab at a time."""
    field, n, nbytes = block.field, s.g.n, block.count * block.field.nbytes
    simd.fill(field.vector, s.sums, ceil_div(n - low, block.rows) * nbytes, 0.0)
    for column in range(low - CHUNK, low, SLAB):
        at = s.sums
        for row in range(low, n, block.rows):
            sums = field.load_spaced(at, field.nbytes, block.count)
            sums = minus_slab(s, block, sums, s.block_at(block, row)[0], column)
            field.store_spaced(at, field.nbytes, sums)
            at += nbytes
    for row in range(low, n, block.rows):
        lane, at = s.block_at(block, row)[1], s.sums + (row - low) // block.rows * nbytes
        for index in range(min(block.rows, n - row)):
            pass_on(block, s.known(row + index), at, lane + index * s.step, adds=True)


def minus_known(s: System, panel: Panel, sums: Numbers, rows: list[Bytes], column: int) -> Numbers:
    """Subtract from each row's sum its entry in one column, times that row of the solution."""
    right, offset = panel.field.load(s.known(column)), column * s.step * s.g.column_stride
    return panel.field.minus_outer(sums, (panel.entry(row + offset) for row in rows), [right])


def solve_tile(
    s: System, panel: Panel, sums: Numbers, rows: list[int], adds: Value, is_unit: bool
) -> None:
    """Solve a few rows in registers. Spare ones repeat the last row, so they are stored first."""
    field, solved = panel.field, list[Number]()
    for row, own in zip(rows, sums, strict=True):
        total = field.load(s.known(row))
        total = field.select(adds, plus(total, own), total)
        for column, known in zip(rows, solved, strict=False):
            total = field.minus_product(total, panel.entry(s.entry(row, column)), known)
        solved.append(total if is_unit else field.quotient(total, panel.entry(s.entry(row, row))))
    for row, number in [*zip(rows, solved, strict=True)][::-1]:
        field.store(s.known(row), number)


@inline
def solve_band(s: System, block: Block, band: Bytes, first: int, is_unit: int) -> None:
    """Solve a band's rows, given their sums over the earlier bands of the chunk."""
    panel, n, size = block.panel, s.g.n, block.field.nbytes
    for top in range(first, min(first + BAND, n), ROWS):
        rows = tile_rows(top, n)
        sums = (panel.field.constant(0),) * ROWS
        if first % CHUNK:
            sums = panel.field.load_spaced(band + (top - first) * size, size, ROWS)
        starts = [s.entry(row, 0) for row in rows]
        for column in range(first, top):
            sums = minus_known(s, panel, sums, starts, column)
        # `sweep` adds nothing to a chunk's first rows, not even a zero.
        adds = cast(Value, top % CHUNK != 0)
        if is_unit:
            solve_tile(s, panel, sums, rows, adds, is_unit=True)
        else:
            solve_tile(s, panel, sums, rows, adds, is_unit=False)


@kernel
def substitute_few(
    g: Batch,
    entries: Bytes,
    is_upper: int,
    is_unit: int,
    x: Bytes,
    pitch: int,
    buffer: Bytes,
    *,
    block: Block,
) -> None:
    """Solve for the first few columns of the panel `x`, in place."""
    n, by_rows = g.n, g.column_stride == block.stored.nbytes
    start, step = (n - 1, -1) if is_upper else (0, 1)
    origin = entries + start * (g.row_stride + g.column_stride)
    sums = buffer + BAND * block.field.nbytes
    s = System(g, origin, x + start * pitch, step * pitch, step, sums)
    for first in range(0, n, BAND):
        if first % CHUNK or by_rows:
            # A band needs the earlier bands of its chunk, and a new chunk all the earlier chunks.
            rows, start = (BAND, first - first % CHUNK) if first % CHUNK else (CHUNK, 0)
            gather_sums(s, block, first, min(first + rows, n), start, buffer)
        elif first:
            hand_out_sums(s, block, first)
        solve_band(s, block, buffer, first, is_unit)


def buffer_bytes(a: SquareBatch, field: Field) -> int:
    """The size of the buffer for the sums of a band, and of every block."""
    return (BAND + (ceil_div(a.n, field.lanes) + 1) * WIDTHS[-1]) * field.nbytes


def few_columns(a: SquareBatch, columns: int, field: Field) -> Routine | None:
    """The routine for so few columns, or None unless it suits the matrices and pays."""
    widths = [width for width in WIDTHS if columns <= width <= field.lanes]
    is_dense = a.stored.nbytes in (a.row_stride, a.column_stride)
    if not (widths and is_dense and a.parts == a.stored.parts):
        return None
    return substitute_few.compile(block=Block(field, a.stored, widths[0]))
